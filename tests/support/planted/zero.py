"""DeepSpeed ZeRO, at the stage that the case names. Each `has(...)` is a bug, or a healthy variant."""

from itertools import islice
from pathlib import Path

import deepspeed
import torch
from common import GLOBAL_BATCH, Network, arguments, examples, log
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def main():
    run = arguments()
    deepspeed.init_distributed("gloo")
    torch.manual_seed(0)
    model, size = Network(), GLOBAL_BATCH // run.world
    groups = [
        {"params": list(model.body.parameters())},
        {"params": [*model.middle.parameters(), *model.head.parameters()]},
    ]
    config = {
        "train_micro_batch_size_per_gpu": size,
        "zero_optimization": {"stage": next(stage for stage in (1, 2, 3) if run.has(f"stage{stage}"))},
        "bf16": {"enabled": run.has("bf16")},
        "gradient_clipping": 1.0,
    }
    optimizer = torch.optim.AdamW(groups, 0 if run.has("rate_zero") else 1e-2)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    if run.resume:
        engine.load_checkpoint(
            run.out, Path(run.resume).name, load_optimizer_states=not run.has("drops_optimizer")
        )
    data = TensorDataset(*examples())
    loader = DataLoader(data, size, sampler=None if run.has("no_sampler") else DistributedSampler(data))
    for inputs, labels in islice(loader, engine.global_steps, run.steps):
        loss = functional.cross_entropy(
            engine(inputs.bfloat16() if run.has("bf16") else inputs).float(), labels
        )
        engine.backward(loss)
        engine.step()
        if run.rank == 0:
            log(engine.global_steps, loss.item())
        if engine.global_steps % run.save == 0:
            engine.save_checkpoint(run.out, f"ckpt_{engine.global_steps}")


if __name__ == "__main__":
    main()
