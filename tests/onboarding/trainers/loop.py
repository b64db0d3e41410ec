"""A training loop without torch, for tests to put their own command lines in front of."""

import os
import pickle
import time
from pathlib import Path


def run(a, b, c=0, d=1, e=None, line="step {step} loss {loss:.4f}", name="state_{step}.pkl"):
    """Write into `a`, for `b` steps, saving every `c` and logging every `d`, from the checkpoint `e`."""
    first = pickle.loads(Path(e).read_bytes()) if e else 0
    is_first_rank = os.environ.get("RANK", "0") == "0"
    for step in range(first + 1, b + 1):
        time.sleep(0.002)
        if is_first_rank and step % d == 0:
            print(line.format(step=step, loss=3 / step**0.3 + step % 3 / 50))
        if is_first_rank and a and (step == b or (c and step % c == 0)):
            Path(a).mkdir(parents=True, exist_ok=True)
            Path(a, name.format(step=step)).write_bytes(pickle.dumps(step))
