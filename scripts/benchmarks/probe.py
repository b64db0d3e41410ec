"""What the probe costs a model of a billion parameters, compiled and eager. Needs a GPU, and its torch.

SEATRIAL_TEST_PYTHON names the interpreter. Without a GPU the model is a small one.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

from seatrial.probe import HOOK, schema
from seatrial.runs.probe import read_ranks, save_options
from tests.support.caches import torch_environment

STEPS, ROUNDS = 40, 2
TRAINER = Path(__file__).with_name("probe_load.py")


def train(python: str, folder: Path, mode: str, probed: bool) -> dict[str, list[float]]:
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(folder.parent / "compiled")}
    save_options(folder, schema.Options(training=True, stop=STEPS, saves=True))
    if probed:
        variables |= {"PYTHONPATH": str(HOOK), "SEATRIAL_PROBE": str(folder)}
    command = [python, "-P", str(TRAINER), str(STEPS), str(folder), mode]
    printed = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout
    assert not probed or read_ranks(folder)[0].updates == STEPS
    return json.loads(printed.splitlines()[-1])


def measure(python: str, mode: str) -> None:
    with tempfile.TemporaryDirectory() as root:
        train(python, Path(root, "warm-up"), mode, probed=False)
        runs = [train(python, Path(root, str(turn)), mode, bool(turn % 2)) for turn in range(2 * ROUNDS)]
        size = sum(path.stat().st_size for path in Path(root, "1").iterdir())
    off, on = runs[::2], runs[1::2]
    # The probe reads values in some steps. They are counted in the total, and those from 10 on here too.
    steady = [fmean(fmean(run["steps"][9:-5]) for run in side) for side in (off, on)]
    totals = [fmean(run["seconds"][0] for run in side) for side in (off, on)]
    print(f"{mode}, parameters: {runs[0]['parameters'][0]:,.0f}; a step takes {steady[0]:.4f} s")
    print(f"step time with the probe: {steady[1] / steady[0]:.4f}x (target: at most 1.01x)")
    print(f"seconds added to a run of {totals[0]:.1f} s: {totals[1] - totals[0]:.1f} (target: at most 10)")
    print(f"records: {size / 1e6:.2f} MB (target: at most 5)")
    print(f"losses bit-identical: {len({tuple(run['losses']) for run in runs}) == 1}")


def main() -> None:
    for mode in ("compiled", "eager"):
        measure(os.environ.get("SEATRIAL_TEST_PYTHON") or str(torch_environment()), mode)


if __name__ == "__main__":
    main()
