"""A trainer with torch's pipeline schedule, which learns its stages' shapes from their neighbours."""

import torch
import torch.distributed as dist
from common import DEVICE, RANK, STEPS, WIDTH, WORLD, block, given, join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

join()
stages = int(given["pp"])
mesh = init_device_mesh(DEVICE.type, (stages, WORLD // stages), mesh_dim_names=("pp", "dp"))
own, model = mesh["pp"].get_local_rank(), block().to(DEVICE)
stage = PipelineStage(model, own, stages, DEVICE, group=mesh.get_group("pp"))
schedule = Schedule1F1B(stage, stages, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1, STEPS + 1):
    x, losses = torch.randn(stages, WIDTH, device=DEVICE), []
    schedule.step(*([x] if own == 0 else []), target=x if own == stages - 1 else None, losses=losses)
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, group=mesh.get_group("dp"))
    optimizer.step()
    optimizer.zero_grad()
    if RANK == WORLD - 1:
        print(f"step {step} loss {sum(losses).item():.4f}", flush=True)
dist.barrier()
