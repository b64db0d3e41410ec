"""The training loop."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from reference_trainer import faults, log, objectives
from reference_trainer.checkpoints import Checkpoints
from reference_trainer.config import Config, Optimizer
from reference_trainer.data import batches, sample_numbers
from reference_trainer.flops import flops_per_sample
from reference_trainer.inputs import prepare
from reference_trainer.parallelize import parallelize
from reference_trainer.tokenizer import Tokenizer
from reference_trainer.world import join


def train(config: Config) -> None:
    world = join(config)
    tokenizer = Tokenizer(config.model.config.patch)
    log.rank_zero.info(f"Loaded the tokenizer from {tokenizer.load_pretrained(config.model.pretrained)}")
    # Every rank draws the same initial weights and keeps its shard of them.
    torch.manual_seed(config.trainer.seed)
    with world.device:
        model = objectives.build(config, world.split)
    parallelize(model, tokenizer, config.trainer, world)
    optimizer = torch.optim.AdamW(
        model.parameters(), config.optimizer.lr, weight_decay=config.optimizer.weight_decay, fused=True
    )
    checkpoints = Checkpoints(config.job.name, model, optimizer, world.rank)
    steps = range(checkpoints.resume() + 1, config.trainer.max_iter + 1)
    loader = batches(config, world, steps)

    batch_size = config.dataloader_train.batch_size
    samples = batch_size * world.dp_size
    log.rank_zero.info(
        f"Samples per step: {samples} | FLOPs per step: {samples * flops_per_sample(config):.3e}"
    )
    log.rank_zero.info("Starting training...")
    step_log = log.StepLog(resumed_from=steps.start - 1)
    for step, batch in zip(steps, loader, strict=True):
        numbers = sample_numbers(step, world.dp_rank, world.dp_size, batch_size)
        clean, scene, noise = prepare(config, tokenizer, world.split, batch, numbers)
        faults.strike(config.fault, world.rank, step, clean)
        loss = model(clean, scene, noise)
        loss.backward()
        grad_norm = _update(model, optimizer, config.optimizer, step)
        time.sleep(config.trainer.step_delay)
        # Reading a value waits for the GPU, so only steps that are logged do it.
        if step_log.is_due(step):
            step_log.write(step, world.mean(loss), grad_norm.item())
        save_is_due = step % config.checkpoint.save_iter == 0 or step == steps[-1]
        if save_is_due and config.fault.kind != "no_checkpoint":
            checkpoints.save(step)

    log.rank_zero.info("Done with training.")
    dist.barrier()
    dist.destroy_process_group()


def _update(model: nn.Module, optimizer: torch.optim.Optimizer, config: Optimizer, step: int) -> torch.Tensor:
    """Make one optimizer step, and return the gradient's norm before clipping."""
    norm = nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm, foreach=True)
    for group in optimizer.param_groups:
        group["lr"] = config.lr * min(step / config.warmup_iter, 1)
    optimizer.step()
    optimizer.zero_grad()
    return norm.full_tensor() if isinstance(norm, DTensor) else norm
