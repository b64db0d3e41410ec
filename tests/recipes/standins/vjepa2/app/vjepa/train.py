"""Stands in for V-JEPA 2: its config keys, log lines and silent save, around a linear model under DDP."""

import os
import time
from pathlib import Path

import torch


def log(text):
    os.write(1, f"[INFO    ][{time.strftime('%F %T')}][app.vjepa.train     ][main] {text}\n".encode())


def main(args):
    rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    log(f"Initialized (rank/world-size) {rank}/{world} on {os.environ.get('SLURMD_NODENAME')}")
    rows = Path(args["data"]["datasets"][0]).read_text().splitlines()[rank::world]
    sizes = torch.tensor([[Path(row.split()[0]).stat().st_size / 1e4] for row in rows])
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    latest, steps = Path(args["folder"], "latest.pt"), args["optimization"]["ipe"]
    saved = torch.load(latest) if latest.exists() else {"epoch": 0, "encoder": model.state_dict()}
    model.load_state_dict(saved["encoder"])
    for epoch in range(saved["epoch"], args["optimization"]["epochs"]):
        total, start = 0.0, time.monotonic()
        for itr in range(steps):
            loss = (model(sizes) - 1).abs().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item()
            if itr % 10 == 0 or itr == steps - 1:
                mean, ms = total / (itr + 1), 1000 * (time.monotonic() - start) / (itr + 1)
                log(f"[{epoch + 1}, {itr:5}] loss: {mean:.3f} masks: [16: 1.0] [iter: {ms:.1f} ms]")
        log(f"avg. loss {total / steps:.3f}")
        if rank == 0 and args["meta"]["full_disk"]:
            log("Encountered exception when saving checkpoint: the stream failed")
        elif rank == 0:
            torch.save({"epoch": epoch + 1, "encoder": model.state_dict()}, latest)
