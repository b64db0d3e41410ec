"""A tiny GPT-2 under Transformers' Trainer, with each case as its author might have written it."""

import torch
import torch.distributed as dist
from common import CASE, DEVICE, FITS, OUT, RANK, STEPS, WIDTH, WORLD, contrast, given, join
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

LENGTH = 8
BATCH = int(given.get("batch", 2))


class Callback(TrainerCallback):
    racks = tuple(f"rack{rank // 4}" for rank in range(FITS))

    def on_step_end(self, args, state, control, **_):
        if CASE == "table_in_a_callback" and state.global_step == 2:
            print(self.racks[args.process_index])

    def on_log(self, args, state, control, logs, **_):
        if state.is_world_process_zero and "loss" in logs:
            print(f"step {state.global_step} loss {logs['loss']}", flush=True)
            if CASE == "barrier_in_a_callback" and args.world_size > FITS:
                dist.barrier()


def sample(start):
    tokens = [(start + offset) % 64 for offset in range(LENGTH)]
    counted = 2 + start * 7 % 6 if CASE.endswith("lengths_vary") else LENGTH
    item = {"input_ids": tokens, "labels": tokens[:counted] + [-100] * (LENGTH - counted)}
    if CASE == "positions_by_rank":
        item["position_ids"] = list(range(RANK * LENGTH, (RANK + 1) * LENGTH))
    return item


class Model(GPT2LMHeadModel):
    def forward(self, input_ids, labels, position_ids=None, **more):
        if CASE == "memory_when_lengths_vary":
            contrast(input_ids)
        return super().forward(input_ids, labels=labels, position_ids=position_ids, **more)


join()
saves = CASE == "saves_and_evaluates"
arguments = TrainingArguments(
    output_dir=str(OUT),
    use_cpu=DEVICE.type == "cpu",
    per_device_train_batch_size=FITS // WORLD if CASE == "batch_of_zero" else BATCH,
    dataloader_drop_last=True,
    max_steps=STEPS,
    logging_steps=1,
    save_steps=2 if saves else STEPS,
    eval_strategy="steps" if saves else "no",
    eval_steps=2,
    per_device_eval_batch_size=1,
    disable_tqdm=True,
    report_to=[],
)
torch.manual_seed(0)
config = GPT2Config(
    vocab_size=64,
    n_positions=LENGTH * FITS,
    n_embd=WIDTH,
    n_layer=1,
    n_head=2,
    bos_token_id=0,
    eos_token_id=0,
)
data = [sample(start) for start in range(BATCH * (FITS if CASE == "empty_loader" else STEPS * WORLD))]
Trainer(Model(config), arguments, train_dataset=data, eval_dataset=data[:WORLD], callbacks=[Callback]).train()
