"""The training that the probe's benchmark times: DDP, bfloat16, clipping and two saves, compiled or not."""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path


def main(steps: int, folder: Path, compiled: bool) -> None:
    began = time.perf_counter()
    import torch

    gpu = torch.cuda.is_available()
    device, width, rows = ("cuda", 2048, 32768) if gpu else ("cpu", 128, 256)
    torch.distributed.init_process_group(
        "nccl" if gpu else "gloo", (folder / "store").as_uri(), rank=0, world_size=1
    )
    torch.manual_seed(0)

    class Block(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm = torch.nn.LayerNorm(width)
            self.up, self.down = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)

        def forward(self, inputs: torch.Tensor) -> torch.Tensor:
            return inputs + self.down(self.up(self.norm(inputs)).relu())

    with torch.device(device):
        model = torch.nn.Sequential(torch.nn.Embedding(1000, width), *(Block() for _ in range(30)))
    for number in range(1, len(model)) if compiled else ():
        model[number] = torch.compile(model[number], backend="inductor" if gpu else "aot_eager")
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    tokens = torch.utils.data.TensorDataset(torch.randint(1000, (steps * 32, rows // 32)))
    losses, clock = [], [time.perf_counter()]
    for step, (batch,) in enumerate(torch.utils.data.DataLoader(tokens, 32), 1):
        with torch.autocast(device, torch.bfloat16):
            loss = wrapped(batch.to(device)).float().square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if step in (steps - 3, steps):
            optimizer.state_dict()  # where the probe sees a save; writing it would only add noise
        clock.append(time.perf_counter())
    found = {
        "steps": [end - start for start, end in pairwise(clock)],
        "losses": losses,
        "seconds": [time.perf_counter() - began],
        "parameters": [sum(tensor.numel() for tensor in model.parameters())],
    }
    print(json.dumps(found))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "compiled")
