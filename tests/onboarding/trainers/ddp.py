"""A plain DDP script whose flags have names that say nothing."""

import argparse
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--budget", type=int, default=1000)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--cadence", type=int, default=50_000)
parser.add_argument("--chatter", type=int, default=10)
parser.add_argument("--where", default="somewhere")
parser.add_argument("--again")
parser.add_argument("--rate", type=float, default=0.01)
args = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, args.width), nn.GELU(), nn.Linear(args.width, 1))
optimizer, done = torch.optim.AdamW(model.parameters(), args.rate), 0
if args.again:
    state = torch.load(args.again)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["done"]
wrapped = DistributedDataParallel(model)
for tick in islice(range(10**9), done, args.budget):
    inputs = torch.randn(24, 16, generator=torch.Generator().manual_seed(tick))[rank::world]
    loss = (wrapped(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and tick % args.chatter == 0:
        print(f"tick {tick} :: rate {args.rate} :: J = {loss.item():.4f}")
    if rank == 0 and (tick + 1) % args.cadence == 0:
        Path(args.where).mkdir(parents=True, exist_ok=True)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "done": tick + 1}
        torch.save(state, Path(args.where, f"net-{tick + 1:06d}.pth"))
dist.destroy_process_group()
