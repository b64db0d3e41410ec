"""Stands in for GR00T: its flags and checkpoint folders, on Transformers' Trainer and a linear policy."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet
import torch
import tyro
from gr00t.configs.finetune_config import FinetuneConfig
from transformers import Trainer, TrainerCallback, TrainingArguments


class Policy(torch.nn.Linear):
    def forward(self, state, action):
        state = torch.nn.functional.dropout(state, config.state_dropout_prob)
        return {"loss": (super().forward(state) - action).abs().mean()}


class CopyConfig(TrainerCallback):
    def on_save(self, args, state, control, **rest):
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}", "experiment_cfg")
        folder.mkdir()
        shutil.copy(data / "meta/modality.json", folder)


config = tyro.cli(FinetuneConfig)
data = Path(config.dataset_path)
camera = json.loads((data / "meta/info.json").read_text())["features"]["observation.images.front"]
print(f"Reading {camera['info']['video.codec']} from {data}")
(data / "meta/stats.json").write_text("{}")
rows = pyarrow.parquet.read_table(data / "data").to_pylist()
arguments = TrainingArguments(
    config.output_dir,
    max_steps=config.max_steps,
    save_steps=config.save_steps,
    logging_steps=10,
    use_cpu=True,
)
samples = [{"state": row["observation.state"], "action": row["action"]} for row in rows]
trainer = Trainer(Policy(6, 6), arguments, train_dataset=samples, callbacks=[CopyConfig()])
trainer.train(resume_from_checkpoint=config.resume_from_checkpoint)
