"""Staging hub files against `hf download`, from a hub on loopback that limits each connection.

`python -m scripts.benchmarks.hub [PART...]` runs those of `PARTS` that are named, by default all.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

from tests.support.hub import Hub

BYTES_PER_SECOND = 50e6
LATENCY = 0.02
STAGE = """
from seatrial.config.load import resolve
from seatrial.config.recipe import Asset
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.plan.matrix import make_plan
from seatrial.workflow.staging_work import stage_assets

recipe = load_recipe("reference").model_copy(update={"assets": {"all": Asset(repo="some/files")}})
stage_assets(make_plan(resolve(Settings(), recipe), recipe))
"""
COMMANDS = {
    "ours": [sys.executable, "-c", STAGE],
    "hf": [Path(sys.executable).with_name("hf"), "download", "some/files"],
}


def seconds(name: str, hub: Hub, size: int) -> float:
    """Time one command, start-up included, with an empty cache and no token."""
    with tempfile.TemporaryDirectory() as work:
        env = {"PATH": os.environ["PATH"], "HOME": work, "HF_ENDPOINT": hub.url}
        env |= dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"), "1")
        start = time.perf_counter()
        subprocess.run(COMMANDS[name], env=env, cwd=work, check=True, capture_output=True)
        took = time.perf_counter() - start
        assert sum(file.stat().st_size for file in Path(work).glob("**/snapshots/*/*")) == size
    return took


def time_against_hf(title: str, files: dict[str, bytes], rounds: int, target: float) -> None:
    with closing(Hub()) as hub:
        hub.put("some/files", files)
        hub.bytes_per_second, hub.latency = BYTES_PER_SECOND, LATENCY
        with urlopen(f"{hub.url}/api/models/some/files/tree/main"):
            pass  # the server hashes each file once, which neither side should pay for
        size = sum(map(len, files.values()))
        times = [[seconds(name, hub, size) for name in COMMANDS] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(
        f"{title}: {theirs / ours:.2f}x `hf download` ({ours:.1f} s against {theirs:.1f}); target {target}x"
    )


def large() -> None:
    time_against_hf("one file of 4 GB", {"weights.bin": random.Random(0).randbytes(1_000_003) * 4000}, 1, 3)


def small() -> None:
    """Keep half of the files in git and half behind a redirect, like a dataset's captions and clips."""
    draw = random.Random(0)
    files = {f"{index}.bin": draw.randbytes(50_000 if index % 2 else 500) for index in range(2000)}
    time_against_hf("2,000 small files", files, 3, 1)


PARTS = {part.__name__: part for part in (large, small)}

if __name__ == "__main__":
    print(f"each connection: {BYTES_PER_SECOND / 1e6:.0f} MB/s, and {LATENCY * 1000:.0f} ms for each request")
    for name in [name for name in PARTS if name in sys.argv[1:]] or PARTS:
        PARTS[name]()
