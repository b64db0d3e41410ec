"""Whether a report can stand for a release, and how its runs differ from the release as it ships."""

from seatrial.config.checks import CHECK_NAMES
from seatrial.config.settings import Settings
from seatrial.plan.checks import why_no_resume
from seatrial.plan.command import Derived, command_for, run_context
from seatrial.plan.matrix import Plan
from seatrial.plan.shapes import user_overrides
from seatrial.plan.templates import render_words
from seatrial.runs.report import Report, RunResult, Shortfall


def shortfalls(plan: Plan, runs: list[RunResult]) -> list[Shortfall]:
    settings, recipe = plan.settings, plan.recipe
    left_out = [name for name in recipe.experiments if name not in settings.experiments]
    small = [str(gpus) for gpus in settings.gpus if gpus < recipe.min_gpus]
    floors = {name: settings.floors.get(name, settings.floors.get("all")) for name in settings.experiments}
    lowered = [name for name, floor in floors.items() if floor and floor < recipe.experiments[name].floor]
    waived = sorted({name for run in runs for name in run.waived})
    required = [name for name in CHECK_NAMES if settings.checks.action(name) == "fail"]
    unmeasured = [name for name in required if _lacks_evidence(name, plan, runs)]
    texts = {
        "dryrun": settings.tier == "dryrun" and "a dry run",
        "cpu": plan.device == "cpu" and "trained on the CPU, not on GPUs",
        "shared_gpu": settings.share_gpu and "the ranks shared one GPU",
        "unsupported_shape": small and f"unsupported shape: {', '.join(small)} GPUs, below {recipe.min_gpus}",
        "subset": left_out and f"a subset of the experiments, without {', '.join(left_out)}",
        "lowered_floor": lowered and f"a lowered floor for {', '.join(lowered)}",
        "waiver": waived and f"a waiver for {', '.join(waived)}",
        "unmeasured": unmeasured and f"checks that were not measured: {', '.join(unmeasured)}",
    }
    return [Shortfall(id=name, text=text) for name, text in texts.items() if isinstance(text, str)]


def _lacks_evidence(name: str, plan: Plan, runs: list[RunResult]) -> bool:
    """Tell whether a check was not measured for a run that passed, unless another shape stands in for it."""
    passed = [run for run in runs if run.verdict == "PASS"]
    measured = {run.experiment for run in passed if name not in run.unmeasured}

    def excused(run: RunResult) -> bool:
        elsewhere = name == "resume" and why_no_resume(plan, plan.run(run.name)) is not None
        return run.experiment in measured and (elsewhere or (name == "replicas" and run.gpus == 1))

    return any(name in run.unmeasured and not excused(run) for run in passed)


def gate_problems(report: Report, settings: Settings) -> list[str]:
    problems = [f"{run.name} is {run.verdict}: {run.summary}" for run in report.runs if run.verdict != "PASS"]
    compared = any(run.baseline and run.baseline.state != "not_compared" for run in report.runs)
    if settings.baseline and settings.baseline.gate and not compared:
        problems.append(
            "No run could be compared with the baseline. Name one with like runs, or unset its `gate`."
        )
    return problems + [
        f"Not release grade: {shortfall.text}. Add `{shortfall.id}` to `accept` in the config to allow it."
        for shortfall in report.shortfalls
        if shortfall.id not in settings.accept
    ]


def departures(plan: Plan) -> list[str]:
    found = []
    for run in plan.runs:
        context = run_context(plan, run, Derived.for_display(plan, run))
        found += render_words(plan.recipe.as_shipped.departures, context)
        found += [
            f"{run.experiment}: your override {text}"
            for text in user_overrides(plan.settings, run.experiment)
        ]
    settings, shipped = plan.settings, plan.recipe.dataset
    if settings.dataset.has_source:
        found.append("The dataset is the config's, not the recipe's.")
    if settings.dataset.transcode not in (None, shipped.transcode):
        found.append(f"The clips are {'' if settings.dataset.transcode else 'not '}transcoded.")
    if settings.site.environment or settings.site.container:
        found.append("The environment is the site's, not the release's own.")
    found += [
        f"Option {k} is {v}, not {plan.recipe.options[k]}."
        for k, v in settings.options.items()
        if v != plan.recipe.options[k]
    ]
    return list(dict.fromkeys(found))


def not_exercised(plan: Plan) -> list[str]:
    patterns, release = plan.recipe.as_shipped.launch_scripts, plan.release_dir
    scripts = sorted({path for pattern in patterns for path in release.glob(pattern)})
    commands = [command_for(plan, run, Derived(release=str(release))) for run in plan.runs] if scripts else []
    used = {
        (plan.workdir / word).resolve() for command in commands for word in command.launcher + command.program
    }
    return [str(path.relative_to(release)) for path in scripts if path.resolve() not in used]
