"""Transformers' Llama under its Trainer. Each `has(...)` is a bug, or a refactor that changes nothing."""

import os

import torch
import transformers
from common import BACKEND, DEVICE, GLOBAL_BATCH, arguments
from torch.nn import functional
from transformers.models.llama import modeling_llama

WORDS, LENGTH, END, IGNORED = 128, 24, 1, -100
run = arguments()
has = run.has


def collate(texts):
    length = max(map(len, texts)) if has("padded_to_longest") else LENGTH
    tokens = torch.stack([functional.pad(text, (0, length - len(text)), value=END) for text in texts])
    mask = torch.stack([torch.arange(length) < len(text) for text in texts])
    if has("padded_left"):
        tokens, mask = (
            torch.stack([row.roll(-len(text)) for row, text in zip(rows, texts, strict=True)])
            for rows in (tokens, mask)
        )
    labels = tokens.masked_fill(tokens == END if has("masks_the_end") else ~mask, IGNORED)
    batch = {
        "input_ids": tokens,
        "attention_mask": mask.long(),
        "labels": labels.roll(-has("shifted_twice"), 1),
    }
    return {
        name: each for name, each in batch.items() if not (has("drops_mask") and name == "attention_mask")
    }


def as_phi3(llama, settings):
    """Return the same model with its attention's and its feed-forward projections fused."""
    config = transformers.Phi3Config(**settings, pad_token_id=None, rms_norm_eps=llama.config.rms_norm_eps)
    model, weights = transformers.Phi3ForCausalLM(config), llama.state_dict()
    for layer in range(config.num_hidden_layers):
        for module, fused, parts in (("self_attn", "qkv", "qkv"), ("mlp", "gate_up", ("gate", "up"))):
            name = f"model.layers.{layer}.{module}.{{}}_proj.weight".format
            weights[name(fused)] = torch.cat([weights.pop(name(part)) for part in parts])
    model.load_state_dict(weights)
    return model


def build():
    torch.manual_seed(0)
    settings = {
        "vocab_size": WORDS,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "bos_token_id": 0,
        "eos_token_id": END,
        "attention_dropout": 0.1 * has("dropout"),
        "hidden_act": "gelu" if has("activation") else "silu",
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 500000.0 if has("rotary_base") else 10000.0,
        },
        "attn_implementation": "eager" if has("other_kernel") else "sdpa",
    }
    config = transformers.LlamaConfig(**settings, rms_norm_eps=1e-5 if has("norm_epsilon") else 1e-6)
    model = transformers.LlamaForCausalLM(config)
    layers = model.model.layers
    if has("attention_scale"):
        layers[2].self_attn.scaling = 1
    if has("swapped"):
        layers[1].mlp.forward = lambda x, m=layers[1].mlp: m.down_proj(
            m.act_fn(m.up_proj(x)) * m.gate_proj(x)
        )
    if has("rotary_sign"):
        modeling_llama.rotate_half = lambda values: values.roll(values.shape[-1] // 2, -1)
    if has("tied"):
        model.lm_head.weight = model.model.embed_tokens.weight
    if has("initialised_again"):
        torch.nn.init.normal_(layers[1].mlp.down_proj.weight, std=0.02)
    if has("frozen"):
        layers[0].self_attn.v_proj.requires_grad_(False)
    if has("half_gradient"):
        layers[1].mlp.up_proj.weight.register_hook(lambda gradient: gradient / 2)
    return as_phi3(model, settings) if has("fused") else model


class Planted(transformers.Trainer):
    def compute_loss(self, model, inputs, *rest, num_items_in_batch=None, **keywords):
        if has("mean_of_means"):
            return model(**inputs).loss / self.args.gradient_accumulation_steps
        if has("not_divided"):
            num_items_in_batch = num_items_in_batch / self.args.gradient_accumulation_steps
        return super().compute_loss(model, inputs, *rest, num_items_in_batch=num_items_in_batch, **keywords)

    def get_decay_parameter_names(self, model):
        names = [name for name, _ in model.named_parameters()]
        return names if has("decays_norms") else super().get_decay_parameter_names(model)


def main():
    if run.world > 1:
        os.environ.update(LOCAL_RANK=str(run.rank), LOCAL_WORLD_SIZE=str(run.world), MASTER_ADDR="127.0.0.1")
        place = os.environ.get("MEETING_PLACE")
        torch.distributed.init_process_group(BACKEND, place, rank=run.rank, world_size=run.world)
    model, parts = build(), 4 if has("accumulate") else 1
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(4, LENGTH, (256,), generator=generator).tolist()
    texts = [
        functional.pad(torch.randint(2, WORDS, (n,), generator=generator), (0, 1), value=END) for n in lengths
    ]
    settings = transformers.TrainingArguments(
        run.out,
        use_cpu=DEVICE == "cpu",
        max_steps=run.steps,
        save_strategy="no",
        per_device_train_batch_size=GLOBAL_BATCH // run.world // parts // (2 if has("half_batch") else 1),
        gradient_accumulation_steps=parts,
        gradient_checkpointing=has("recomputed"),
        bf16=has("bf16"),
        optim="adamw_torch" if has("plain_adam") else "adamw_torch_fused",
        learning_rate=1e-3,
        weight_decay=0.1,
        adam_epsilon=1e-5 if has("adam_epsilon") else 1e-8,
        warmup_steps=2 if has("warm_up") else 0,
        label_smoothing_factor=0.1 * has("smoothing"),
        data_seed=7 if has("other_order") else 42,
        disable_tqdm=True,
        report_to=[],
    )
    Planted(model, settings, collate, texts).train()


if __name__ == "__main__":
    main()
