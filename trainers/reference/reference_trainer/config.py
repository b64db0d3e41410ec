"""The settings' types, and their composition from conf/ and Hydra overrides. Imports no torch."""

from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import cast

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

Objective = Enum("Objective", ["causal_student", "bidirectional_teacher", "self_forcing"])
Device = Enum("Device", ["cpu", "cuda"])
WandbMode = Enum("WandbMode", ["disabled"])
FAULT_KINDS = ("none", "nan", "crash", "killed", "hang", "oom", "no_checkpoint", "slow_loader")

TOKENIZER_STRIDE = 4


@dataclass
class Job:
    name: str
    wandb_mode: WandbMode


@dataclass
class Trainer:
    device: Device
    max_iter: int
    seed: int
    step_delay: float
    bf16: bool
    compile: bool


@dataclass
class Checkpoint:
    save_iter: int


@dataclass
class Optimizer:
    lr: float
    weight_decay: float
    warmup_iter: int
    max_grad_norm: float


@dataclass
class Pretrained:
    repo: str
    filename: str


@dataclass
class Network:
    fsdp_shard_size: int
    width: int
    depth: int
    heads: int
    patch: int
    chunks: int


@dataclass
class Model:
    objective: Objective
    pretrained: Pretrained
    config: Network


@dataclass
class ModelParallel:
    context_parallel_size: int


@dataclass
class Data:
    data_root: str
    camera: str | None
    repeat_factor: int
    batch_size: int
    num_workers: int
    frames: int
    height: int
    width: int


@dataclass
class Fault:
    kind: str
    """No enum, since Hydra reads `nan` as a number, which only a string field turns back."""
    rank: int
    at_iter: int
    seconds: float


@dataclass
class Config:
    job: Job
    trainer: Trainer
    checkpoint: Checkpoint
    optimizer: Optimizer
    model: Model
    model_parallel: ModelParallel
    dataloader_train: Data
    fault: Fault

    @property
    def frame_tokens(self) -> int:
        data, patch = self.dataloader_train, self.model.config.patch
        return (data.height // patch) * (data.width // patch)

    @property
    def chunk_tokens(self) -> int:
        return self.frame_tokens * self.dataloader_train.frames // self.model.config.chunks


_POSITIVE = [
    "trainer.max_iter",
    "checkpoint.save_iter",
    "optimizer.warmup_iter",
    "model_parallel.context_parallel_size",
    *(f"model.config.{key}" for key in ("fsdp_shard_size", "width", "depth", "heads", "patch", "chunks")),
    *(f"dataloader_train.{key}" for key in ("repeat_factor", "batch_size", "frames", "height", "width")),
]


def load(overrides: list[str]) -> Config:
    # The compose API, unlike @hydra.main, makes no output folder and leaves logging alone.
    ConfigStore.instance().store(name="schema", node=Config)
    with initialize_config_module("reference_trainer.conf", version_base="1.3"):
        config = cast(Config, OmegaConf.to_object(compose("config", overrides)))
    _check(config)
    return config


def require_divisible(name: str, value: int, divisor_name: str, divisor: int) -> None:
    if value % divisor:
        raise ValueError(f"{name} ({value}) is not divisible by {divisor_name} ({divisor})")


def _check(config: Config) -> None:
    if config.fault.kind not in FAULT_KINDS:
        raise ValueError(f"fault.kind is {config.fault.kind!r}; expected one of {', '.join(FAULT_KINDS)}")
    for key in _POSITIVE:
        if (value := cast(int, reduce(getattr, key.split("."), config))) < 1:
            raise ValueError(f"{key} must be at least 1, not {value}")
    net, data, cp = config.model.config, config.dataloader_train, config.model_parallel.context_parallel_size
    require_divisible("model.config.width", net.width, "twice model.config.heads", 2 * net.heads)
    require_divisible("model.config.patch", net.patch, "the tokenizer's stride", TOKENIZER_STRIDE)
    require_divisible("dataloader_train.height", data.height, "model.config.patch", net.patch)
    require_divisible("dataloader_train.width", data.width, "model.config.patch", net.patch)
    require_divisible("dataloader_train.frames", data.frames, "model.config.chunks", net.chunks)
    require_divisible("The number of tokens in a chunk", config.chunk_tokens, "context_parallel_size", cp)
