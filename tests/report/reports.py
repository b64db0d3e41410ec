"""Reports and results folders with made-up numbers, for tests and the benchmark."""

import json
import random

from seatrial.runs import telemetry
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import CheckOutcome, Provenance, Report, RunResult
from seatrial.runs.sanity import Sanity

H100 = "NVIDIA H100 80GB HBM3"
GIB = 2**30
SHA = "0123456789abcdef0123456789abcdef01234567"
SHAPES = (8, 16, 32, 64, 128, 256)
HOSTILE = '=1+1 ``` </pre><script>alert("&")</script> ]]> | @someone \x1b[31m\x00\r\n# title'
DETAILS = {
    "checkpoint": "Step 2,000 holds 412 tensors (4.8 GiB), all finite, and optimizer state for each.",
    "updates": "All 412 parameters moved between steps 1 and 10; the median change is 3.1e-4 of the weight.",
    "replicas": "The replicas hold the same weights at steps 1, 5 and 10.",
    "data": "No two data-parallel ranks read the same batch in 10 steps.",
    "gradients": "The first gradients agree with those at 8 GPUs within 0.4%.",
    "resume": "Weights and optimizer state were restored exactly from step 1,000, and the next rates agree.",
    "loss": "The loss went from 1.62 to 0.76, with a noise of 0.02.",
    "memory": "Host and GPU memory grew by under 1 MB a step over the last 20 steps.",
}
SUMMED = "The gradients of blocks.0.attn.qkv are 2.00 times those at 8 GPUs. Summed, not averaged?"
NO_TIME = "Too little time was left to start the trainer again. Raise `time` by 5 minutes."


def checks(**others):
    """Every check passes, but for those given as (status, detail)."""
    found = {name: ("pass", detail) for name, detail in DETAILS.items()} | others
    return [CheckOutcome(name=name, status=status, detail=detail) for name, (status, detail) in found.items()]


def run(experiment="E1", gpus=8, **changes):
    facts = {
        "experiment": experiment,
        "gpus": gpus,
        "nodes": max(gpus // 8, 1),
        "gpus_per_node": min(gpus, 8),
        "fsdp": min(gpus, 8),
        "cp": 1,
        "dp": gpus,
        "device": "GPU",
        "gpu_model": H100,
        "verdict": "PASS",
        "job_id": "4711",
        "floor": 10,
        "iters": 10,
        "loss_min": 1.0,
        "loss_max": 2.0,
        "first_loss": 2.0,
        "step_seconds": 1.0,
    }
    return RunResult(**facts | changes)


def failed(experiment="E1", gpus=8, text="CUDA out of memory.", **changes):
    facts = {"cause": "cuda_oom", "summary": text, "evidence": [text], "err_tail": [text], "rank": 0}
    return run(experiment, gpus, verdict="FAIL", **facts | changes)


def not_run(experiment="E1", gpus=16):
    nothing = dict.fromkeys(("job_id", "gpu_model", "loss_min", "loss_max", "first_loss", "step_seconds"))
    return run(experiment, gpus, verdict="NOT_RUN", summary="Its smaller shape failed.", iters=0, **nothing)


def report(*runs, **changes):
    facts = {
        "verdict": "PASS" if all(each.verdict == "PASS" for each in runs) else "FAIL",
        "release_grade": not changes.get("shortfalls"),
        "recipe": "reference",
        "tier": "fastrun",
        "sha": SHA,
        "dirty": False,
        "sha_tested": f"{SHA} (clean)",
        "created_at": "2026-01-02T03:04:05+00:00",
        "provenance": Provenance(seatrial="0.1.0"),
    }
    return Report(runs=list(runs), **facts | changes)


def with_steps(results, run, losses):
    """The run, with an attempt's folder that holds these losses."""
    folder = f"runs/{run.name}/001"
    (results / folder / "nodes").mkdir(parents=True, exist_ok=True)
    columns = {
        "step": list(range(1, len(losses) + 1)),
        "loss": losses,
        "grad_norm": [None] * len(losses),
        "seconds": [90.0] + [run.step_seconds] * (len(losses) - 1),
    }
    (results / folder / "steps.json").write_text(json.dumps({"format": 1, "columns": columns}))
    return run.model_copy(update={"folder": folder, "iters": len(losses)})


def matrix(results, experiments, steps):
    """A report of that many experiments at six shapes, with noisy losses, GPU samples and checks."""
    chance, runs = random.Random(0), []
    for gpus in SHAPES:
        sanity = Sanity(state="healthy", summary="", utilisation=92, peak_memory=61 * GIB, capacity=80 * GIB)
        figures = {"samples_per_step": gpus, "flops_per_step": gpus * 5e14, "step_seconds": 1 + gpus / 1000}
        figures["checks"] = checks(resume=("not_measured", NO_TIME)) if gpus == 256 else checks()
        for number in range(1, experiments + 1):
            losses = [
                round(2 / (step * gpus) ** 0.1 + chance.gauss(0, 0.02), 4) for step in range(1, steps + 1)
            ]
            made = run(f"E{number}", gpus, sanity=sanity, gpu_hours=gpus * steps / 3600, **figures)
            runs.append(with_steps(results, made, losses))
            _sample(Attempt(results / runs[-1].folder).node_file(0), chance)
    return report(*runs, gpu_hours=sum(each.gpu_hours for each in runs))


def _sample(path, chance):
    telemetry.append(path, node="node0", gpus=[telemetry.Gpu(H100, 80 * GIB, "9.0")] * 8)
    for second in range(200):
        busy = [min(second * 3, chance.randint(85, 99)) for _ in range(8)]
        telemetry.append(path, sample=telemetry.Sample(second, busy, [min(second * 2, 61) * GIB] * 8))
