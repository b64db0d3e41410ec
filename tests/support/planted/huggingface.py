"""A script around Transformers' Trainer. Each `has(...)` is a bug, or a healthy variant."""

import torch
from common import DEVICE, GLOBAL_BATCH, arguments, log
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

run = arguments()
has = run.has


class Log(TrainerCallback):
    def on_log(self, args, state, control, logs=None, **keywords):
        if "loss" in logs and state.is_world_process_zero:
            log(state.global_step, logs["loss"])

    def on_pre_optimizer_step(self, args, state, control, optimizer=None, **keywords):
        if has("cleared_early"):
            optimizer.zero_grad()


class Planted(Trainer):
    def get_train_dataloader(self):
        if has("no_sampler"):
            return torch.utils.data.DataLoader(self.train_dataset, self._train_batch_size)
        return super().get_train_dataloader()

    def compute_loss(self, model, inputs, *rest, **keywords):
        loss = super().compute_loss(model, inputs, *rest, **keywords)
        return loss * run.world if has("scaled_by_world") else loss


def main():
    torch.manual_seed(0)
    noise = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.1 * has("dropout"))
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=64,
            n_positions=16,
            n_embd=32,
            n_layer=2,
            n_head=2,
            bos_token_id=0,
            eos_token_id=0,
            **noise,
        )
    )
    if has("frozen"):
        model.transformer.h[0].requires_grad_(False)
    tokens = (torch.randint(64, (512, 1)) + torch.arange(16) * torch.randint(1, 9, (512, 1))) % 64
    parts = 2 if has("accumulate") else 1
    settings = TrainingArguments(
        run.out,
        use_cpu=DEVICE == "cpu",
        max_steps=run.steps,
        save_steps=run.save,
        save_only_model=has("saves_only_model"),
        per_device_train_batch_size=GLOBAL_BATCH // run.world // parts,
        gradient_accumulation_steps=parts,
        gradient_checkpointing=has("checkpointing"),
        bf16=has("autocast"),
        learning_rate=0 if has("rate_zero") else 3e-3,
        warmup_steps=3,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
    )
    optimizer = torch.optim.AdamW(model.transformer.h.parameters(), 3e-3) if has("missed_layer") else None
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = Planted(model, settings, train_dataset=rows, callbacks=[Log()], optimizers=(optimizer, None))
    trainer.train(resume_from_checkpoint=(not has("ignores_checkpoint") and run.resume) or None)


if __name__ == "__main__":
    main()
