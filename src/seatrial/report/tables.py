"""The facts that several formats show, as plain text."""

from collections import Counter
from collections.abc import Mapping

from seatrial.runs.report import Report, RunResult
from seatrial.text import counted

GIB = 2**30
_BLAME = {
    "release": "the release",
    "setup": "the set-up",
    "cluster": "the cluster",
    "seatrial": "Seatrial itself",
}


def tally(report: Report) -> str:
    counts = Counter(run.verdict for run in report.runs)
    parts = [f"{counts['PASS']} of {counted(len(report.runs), 'run')} passed"]
    if counts["FAIL"]:
        parts.append(f"{counts['FAIL']} failed")
    if counts["NOT_RUN"]:
        parts.append(f"{counts['NOT_RUN']} did not run")
    return ", ".join(parts) + "."


def shape_name(run: RunResult) -> str:
    return counted(run.gpus, "GPU" if run.device == "GPU" else "CPU rank")


def diagnosis(run: RunResult) -> dict[str, str]:
    """Return the labelled facts on why a run did not pass."""
    where = [run.rank is not None and f"rank {run.rank}", run.node and f"node {run.node}"]
    facts = {
        "What happened": run.summary,
        "Where": ", ".join(part for part in where if part),
        "To blame": _BLAME.get(run.blame or "", run.blame),
        "Remedy": run.remedy,
        "Canary": run.canary and f"{run.canary} (the reference trainer at this shape)",
        "sacct": run.sacct,
        "Trainer's exit code": run.trainer_exit_code is not None and str(run.trainer_exit_code),
        "Logs": run.folder,
    }
    return _with_text(facts)


def rehearsals(report: Report) -> list[str]:
    return [f"{run.name}: {run.rehearsal.line}" for run in report.runs if run.rehearsal]


def figures(runs: list[RunResult]) -> list[list[str]]:
    """Return a header and a row for each run that took a step, without the columns that no run has."""
    rows = [_figures(run) for run in runs if run.iters]
    if not rows:
        return []
    names = dict.fromkeys(name for row in rows for name in row)
    header = [name for name in names if any(row.get(name) for row in rows)]
    return [header, *([row.get(name) or "-" for name in header] for row in rows)]


def measurements(run: RunResult) -> dict[str, str]:
    """Return a run's shape, job and measured figures, by label."""
    layout = f"{run.nodes} x {run.gpus_per_node} (FSDP={run.fsdp}, CP={run.cp}, DP={run.dp})"
    facts = {
        "Shape": ", ".join(filter(None, [layout, run.gpu_model])),
        "Job": run.job_id,
        "Iterations": run.verdict != "NOT_RUN" and f"{run.iters:,} (floor {run.floor:,})",
        "Loss range": run.loss_min is not None and f"{run.loss_min:#.5g} to {run.loss_max:#.5g}",
    }
    return _with_text(facts | _figures(run) | {"Run": None})


def _figures(run: RunResult) -> dict[str, str]:
    peak, capacity = (run.sanity.peak_memory, run.sanity.capacity) if run.sanity else (None, None)
    busy = run.sanity.utilisation if run.sanity else None
    return {
        "Run": run.name,
        "First loss": _number(run.first_loss, ".4f"),
        **{name: f"{value:.5g}" for name, value in run.metrics.items()},
        "Step (s)": _number(run.step_seconds, ".3g"),
        "Samples/s": _number(run.samples_per_second, ",.2f"),
        "Scaling": _number(run.scaling_efficiency, ".0%"),
        "MFU": _number(run.mfu, ".1%"),
        "GPU busy": "" if busy is None else f"{busy:.0f}%",
        "Peak memory": f"{peak / GIB:.1f} of {capacity / GIB:.1f} GiB" if peak and capacity else "",
        "GPU-hours": _number(run.gpu_hours or None, ",.2f"),
        "Baseline": run.baseline.state.replace("_", " ") if run.baseline else "",
    }


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def provenance(report: Report) -> dict[str, str]:
    dataset, on_cpu = report.provenance.dataset, any(run.device == "CPU" for run in report.runs)
    models = sorted({run.gpu_model for run in report.runs if run.gpu_model})
    facts = {
        "Recipe": f"{report.recipe}, tier {report.tier}",
        "SHA tested": report.sha_tested,
        "Hardware": "CPU" if on_cpu else ", ".join(models),
        "GPU-hours spent": not on_cpu and f"{report.gpu_hours:,.2f}",
        **{f"Asset {name}": source for name, source in report.provenance.assets.items()},
        "Dataset": dataset
        and f"{dataset.clips:,} clips, {dataset.left_out_count:,} left out, "
        f"{'' if dataset.transcoded else 'not '}transcoded, digest {dataset.digest[:16]}",
        "Dataset audit": dataset and dataset.audit and dataset.audit.summary,
        "Written": f"{report.created_at} by Seatrial {report.provenance.seatrial}",
    }
    return _with_text(facts)


def against_the_release(report: Report) -> dict[str, list[str]]:
    return {
        "Departures from the release's defaults": report.provenance.departures,
        "Launch scripts not exercised": report.provenance.not_exercised,
    }


def _with_text(facts: Mapping[str, object]) -> dict[str, str]:
    """Drop the facts that are missing, which are given as None, False or empty text."""
    return {name: text for name, text in facts.items() if text and isinstance(text, str)}
