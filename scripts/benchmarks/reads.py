"""What the record of reads costs a trainer that imports torch and Transformers, and reads small files."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from seatrial.probe import HOOK, reads
from tests.support.caches import torch_environment

ROUNDS, CAPTIONS = 5, 10_000
TRAINER = """
from pathlib import Path
import torch._dynamo
from transformers import Trainer
for caption in Path("captions").iterdir():
    caption.read_text()
"""


def seconds(python: Path, folder: Path, recorded: bool) -> float:
    log = folder / "reads.log"
    log.write_bytes(b"")
    options = reads.Options(log=str(log), inside=["/"], left_out=[], release=[str(folder)], not_imported=[])
    recording = {"PYTHONPATH": str(HOOK), reads.VARIABLE: json.dumps(options)} if recorded else {}
    variables = os.environ | recording | {"PYTHONPYCACHEPREFIX": str(folder / f"bytecode-{recorded}")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    subprocess.run([python, "-c", TRAINER], cwd=folder, env=variables, check=True)
    took = time.perf_counter() - start
    assert bool(log.stat().st_size) == recorded
    return took


def main() -> None:
    python = torch_environment()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "captions").mkdir()
        for number in range(CAPTIONS):
            (folder / f"captions/{number}.txt").write_text("A street.")
        rounds = [[seconds(python, folder, recorded) for recorded in (False, True)] for _ in range(ROUNDS)]
    without, with_record = (min(side) for side in zip(*rounds, strict=True))
    print(f"start-up with the record: {with_record / without:.2f}x of {without:.1f} s")
    print(f"seconds added: {with_record - without:.2f} (target: under 1)")


if __name__ == "__main__":
    main()
