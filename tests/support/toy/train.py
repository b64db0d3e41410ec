"""A trainer that starts in a moment: it fits one number to its staged weights, or fails as told."""

import json
import multiprocessing.util
import os
import subprocess
import sys
import time
from pathlib import Path

import tinydep

DEFAULTS = {"experiment": "", "out": "", "data": "", "steps": "5", "save": "5", "delay": "0", "lr": "0.1"}
DEFAULTS |= {"fault": "", "fault_rank": "0", "fault_step": "2", "hold": "", "resume": ""}
given = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
if unknown := set(given) - set(DEFAULTS):
    sys.exit(f"Could not override {unknown.pop()!r}")
if "--check" in sys.argv:
    sys.exit()
config = DEFAULTS | {key: value.strip("'").replace("\\'", "'") for key, value in given.items()}
rank, world, out = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(config["out"])


def log(text):
    os.write(1, f"[{time.strftime('%m-%d %H:%M:%S')}|INFO|train.py:1:main] {text}\n".encode())


def wait_for_data():
    time.sleep(3600)


def wait_for_other_ranks():
    time.sleep(3600)


if rank == 0:
    with Path(os.environ["TOY_JOURNAL"]).open("a") as journal:
        print(f"{config['experiment']}-{world}gpu", file=journal)
storage = Path(os.environ["HF_HUB_CACHE"], "models--toy--weights")
snapshot = storage / "snapshots" / (storage / "refs/main").read_text()
target, weight, start = len((snapshot / "weights.bin").read_bytes()) / tinydep.SCALE, 0.0, 0
fault = config["fault"]
log(f"Rank {rank} of {1 if fault == 'alone' else world} on node {os.environ.get('SLURMD_NODENAME', 'here')}")
log(f"Triton cache {os.environ['TRITON_CACHE_DIR']}; {len(list(Path(config['data']).rglob('*.mp4')))} videos")
for saved in sorted(out.glob("iter_*/state.json"))[-1:] if rank == 0 and fault != "forgets" else []:
    start, weight = json.loads(saved.read_text())
    log(f"Resuming from iteration {start}")

if fault.startswith("last_save") and rank == 0:
    (out / "iter_000000000").mkdir()
    (out / "iter_000000000/state.json").write_text("[0, 0]")

for step in range(start + 1, int(config["steps"]) + 1):
    if fault == "jumps" and 1 < step < int(config["steps"]):
        continue
    time.sleep(float(config["delay"]))
    due = step == int(config["fault_step"])
    mine = due and rank == int(config["fault_rank"])
    while due and config["hold"] and Path(config["hold"]).exists():
        time.sleep(0.1)
    if due and fault == "hang":
        wait_for_data() if mine else wait_for_other_ranks()
    if mine and fault == "crash":
        raise ZeroDivisionError("a bug in the release")
    if mine and fault == "leaves":
        sys.exit()
    if mine and fault == "daemon":
        subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(3600)", str(out)], start_new_session=True
        )
    if mine and fault == "litter":
        Path("litter.txt").write_text("x")
    if mine and fault == "leak":
        log(f"token is {Path(os.environ['HF_HOME'], 'token').read_text()} {os.environ.get('HF_TOKEN')}")
    weight += float(config["lr"]) * (target - weight)
    loss = float("nan") if mine and fault == "nan" else (target - weight) ** 2
    if rank == 0:
        log(f"Iteration {step}: Hit counter: {step}/100 | Loss: {loss:.4f} | Time: 0.01s")
        if step % int(config["save"]) == 0 and fault == "last_save_raises":
            time.sleep(6)
            raise ZeroDivisionError("a bug in the save")
        if step % int(config["save"]) == 0 and fault != "last_save_missing":
            folder = out / f"iter_{step:09d}"
            folder.mkdir(exist_ok=True)
            (folder / "state.json").write_text(json.dumps([step, weight])[: 3 if fault == "torn" else None])
            log(f"Saved checkpoint to {folder}")


def _remove_temp_dir():
    raise OSError(16, "Device or resource busy", ".nfs00000000a41c77e2")


if fault == "nfs":
    multiprocessing.util.Finalize(None, _remove_temp_dir, exitpriority=0)
