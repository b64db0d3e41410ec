"""Every benchmark, or those named: `scripts/benchmark [NAME...]`."""

import subprocess
import sys

NAMES = (
    "rerun",
    "reads",
    "matrix",
    "report",
    "judge",
    "video",
    "lerobot",
    "hub",
    "supervisor",
    "queue",
    "remote",
    "bugs",
    "probe",
    "rehearsal",
    "divergence",
    "traces",
)

if unknown := [name for name in sys.argv[1:] if name not in NAMES]:
    sys.exit(f"There is no benchmark named {unknown[0]}. Choose from: {', '.join(NAMES)}.")
for name in sys.argv[1:] or NAMES:
    print(f"# {name}", flush=True)
    # Each in a new process: a child's peak memory counts that of the process it was forked from.
    subprocess.run([sys.executable, "-m", f"scripts.benchmarks.{name}"], check=True)
