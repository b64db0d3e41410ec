"""Golden files: what a baseline needs of a report, as a few kilobytes of YAML that a reviewer can read.

The same runs always give the same bytes: there is no date, path or job id, and order and rounding are fixed.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, FiniteFloat, PositiveInt

from seatrial.config.base import Strict
from seatrial.config.metrics import Direction
from seatrial.config.reading import read_yaml, validate
from seatrial.errors import InputError
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import MetricCurve, Provenance, Report, RunResult

FORMAT = 1
_HEADER = "# A Seatrial baseline. To accept a change, write it again with `seatrial golden` and commit it.\n"
_CPU = "CPU"
_CURVES = ("loss", "grad_norm", "lr", "probed_grad_norm", "probed_lr")
_SHAPE = ("gpus", "nodes", "gpus_per_node", "fsdp", "cp", "dp")
_DIGITS, _TIME_DIGITS, _NOISE_DIGITS = 6, 3, 2
"""Significant digits. Six are far below the tightest tolerance, and times and noise are rough."""
_FIRST_STEPS = 10
"""A curve keeps these, then 20, 30 and so on to 100, then 200, 300 and so on, and its last."""


class GoldenRun(RunResult):
    """A run that was read from a golden file, which may be compared on other hardware."""


class GoldenReport(Report):
    """A report that was read from a golden file, and so says nothing of packages, data or settings."""


class _Shape(Strict):
    gpus: PositiveInt
    nodes: PositiveInt
    gpus_per_node: PositiveInt
    fsdp: PositiveInt
    cp: PositiveInt
    dp: PositiveInt


class _Metric(Strict):
    value: FiniteFloat
    step: int
    better: Direction | None = None
    tolerance: FiniteFloat | None = None
    noise: FiniteFloat | None = None
    earlier: dict[int, FiniteFloat] = {}


class _Run(Strict):
    experiment: str
    hardware: str
    shape: _Shape
    floor: int
    step_seconds: FiniteFloat | None = None
    metrics: dict[str, _Metric] = {}
    noise: dict[str, FiniteFloat] = {}
    probed_tensors: str | None = None
    curves: dict[
        int, dict[Literal["loss", "grad_norm", "lr", "probed_grad_norm", "probed_lr"], FiniteFloat]
    ] = {}


class _Golden(Strict):
    format: int
    recipe: str
    tier: str
    commit: str | None = None
    uncommitted_changes: bool = False
    runs: dict[str, _Run] = Field(min_length=1)


def golden_text(report: Report) -> str:
    """Return a report as a golden file. The caller sees to it that its runs are fit to be a baseline."""
    runs = sorted(report.runs, key=lambda run: (run.experiment, run.gpus))
    content = {
        "format": FORMAT,
        "recipe": report.recipe,
        "tier": report.tier,
        "commit": report.sha,
        "uncommitted_changes": report.dirty,
        "runs": {run.name: _entry(run) for run in runs},
    }
    return _HEADER + yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120)


def _entry(run: RunResult) -> dict[str, Any]:
    known = run.repeatability or Repeatability(trainings=1)
    entry = {
        "experiment": run.experiment,
        "hardware": _CPU if run.device == _CPU else run.gpu_model or "GPU",
        "shape": {name: getattr(run, name) for name in _SHAPE},
        "floor": run.floor,
        "step_seconds": _rounded(run.step_seconds, _TIME_DIGITS),
        "metrics": {
            name: _metric_entry(curve, known.metric_noise.get(name))
            for name, curve in sorted(run.metric_curves.items())
        },
        "noise": {name: _rounded(noise, _NOISE_DIGITS) for name, noise in sorted(known.noise.items())},
        "probed_tensors": run.probed_tensors,
        "curves": _rows({name: getattr(run, f"{name}_curve") for name in _CURVES}),
    }
    return _without_empty(entry)


def _metric_entry(curve: MetricCurve, noise: float | None) -> dict[str, Any]:
    *earlier, last = _kept_steps(curve.values)
    entry = {
        "value": _rounded(curve.values[last]),
        "step": last,
        "better": curve.better,
        "tolerance": curve.tolerance,
        "noise": _rounded(noise, _NOISE_DIGITS),
        "earlier": {step: _rounded(curve.values[step]) for step in earlier},
    }
    return _without_empty(entry)


def _rows(curves: Mapping[str, Mapping[int, float]]) -> dict[int, dict[str, float | None]]:
    """Return a row for each step, so that a diff shows where two trainings part."""
    rows: dict[int, dict[str, float | None]] = {}
    for name, curve in curves.items():
        for step in _kept_steps(curve):
            rows.setdefault(step, {})[name] = _rounded(curve[step])
    return dict(sorted(rows.items()))


def _kept_steps(steps: Iterable[int]) -> list[int]:
    """Keep the first steps, the first of each later range such as 20 to 29 or 300 to 399, and the last."""
    ordered, kept = sorted(steps), dict[tuple[int, str], int]()
    for step in ordered:
        kept.setdefault((len(str(step)), str(step)[0]), step)
    return sorted({*ordered[:_FIRST_STEPS], *kept.values(), *ordered[-1:]})


def _rounded(value: float | None, digits: int = _DIGITS) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}")


def _without_empty(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value not in (None, {})}


def load_golden(path: Path) -> GoldenReport:
    data = read_yaml(path)
    found = str(data.get("format"))
    if not found.isdecimal() or "runs" not in data:
        raise InputError(f"{path} is neither a report nor a golden file.")
    if int(found) > FORMAT:
        raise InputError(f"{path} has format {found}; this Seatrial reads up to {FORMAT}. Upgrade it.")
    golden = validate(_Golden, data, str(path))
    state = "with uncommitted changes" if golden.uncommitted_changes else "clean"
    return GoldenReport(
        verdict="PASS",
        release_grade=False,
        recipe=golden.recipe,
        tier=golden.tier,
        sha=golden.commit,
        dirty=golden.uncommitted_changes,
        sha_tested=f"{golden.commit} ({state})" if golden.commit else "no commit",
        created_at="",
        runs=[_as_row(run) for run in golden.runs.values()],
        provenance=Provenance(seatrial=""),
    )


def _as_row(run: _Run) -> GoldenRun:
    curves: dict[str, Any] = {f"{name}_curve": {} for name in _CURVES}
    for step, row in run.curves.items():
        for name, value in row.items():
            curves[f"{name}_curve"][step] = value
    metric_noise = {name: each.noise for name, each in run.metrics.items() if each.noise is not None}
    noise = Repeatability(trainings=2, noise=run.noise, metric_noise=metric_noise)
    return GoldenRun(
        experiment=run.experiment,
        device="CPU" if run.hardware.upper() == _CPU else "GPU",
        gpu_model=None if run.hardware.upper() == _CPU else run.hardware,
        verdict="PASS",
        floor=run.floor,
        step_seconds=run.step_seconds,
        probed_tensors=run.probed_tensors,
        metrics={name: each.value for name, each in run.metrics.items()},
        metric_curves={
            name: MetricCurve(
                values=each.earlier | {each.step: each.value}, better=each.better, tolerance=each.tolerance
            )
            for name, each in run.metrics.items()
        },
        repeatability=noise if run.noise or metric_noise else None,
        **run.shape.model_dump(),
        **curves,
    )
