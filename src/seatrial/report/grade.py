"""Whether a report can stand for a release, and how its runs differ from the release as it ships."""

from seatrial.config.settings import Settings
from seatrial.plan.command import Derived, command_for, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import values_of
from seatrial.plan.shapes import user_overrides
from seatrial.plan.templates import render_table, render_words
from seatrial.report.checks import unmeasured_names
from seatrial.runs.report import Report, RunResult, Shortfall


def shortfalls(plan: Plan, runs: list[RunResult]) -> list[Shortfall]:
    """Return each reason why the runs cannot stand for a release, whatever their verdicts."""
    settings, recipe = plan.settings, plan.recipe
    left_out = [name for name in recipe.experiments if name not in settings.experiments]
    small = [str(gpus) for gpus in settings.gpus if gpus < recipe.min_gpus]
    floors = {name: settings.floors.get(name, settings.floors.get("all")) for name in settings.experiments}
    lowered = [name for name, floor in floors.items() if floor and floor < recipe.experiments[name].floor]
    waived = sorted({name for run in runs for name in run.waived})
    unmeasured = unmeasured_names(runs)
    possible = [
        ("dryrun", settings.tier == "dryrun", "a dry run"),
        ("cpu", plan.device == "cpu", "trained on the CPU, not on GPUs"),
        ("shared_gpu", settings.share_gpu, "the ranks shared one GPU"),
        ("unsupported_shape", small, f"unsupported shape: {', '.join(small)} GPUs, below {recipe.min_gpus}"),
        ("subset", left_out, f"a subset of the experiments, without {', '.join(left_out)}"),
        ("lowered_floor", lowered, f"a lowered floor for {', '.join(lowered)}"),
        ("waiver", waived, f"a waiver for {', '.join(waived)}"),
        ("todo", recipe.todo, f"the recipe has an open `todo`: {' '.join(recipe.todo).rstrip('.')}"),
        ("unmeasured", unmeasured, f"checks that were not measured: {', '.join(unmeasured)}"),
    ]
    return [Shortfall(id=name, text=text) for name, found, text in possible if found]


def gate_problems(report: Report, settings: Settings) -> list[str]:
    """Return each reason why the gate stays shut."""
    problems = [f"{run.name} is {run.verdict}: {run.summary}" for run in report.runs if run.verdict != "PASS"]
    compared = any(run.baseline and run.baseline.state != "not_compared" for run in report.runs)
    if settings.baseline and settings.baseline.gate and not compared:
        problems.append(
            "No run could be compared with the baseline. "
            "Name a baseline with the same experiments, shapes and GPUs, or unset its `gate`."
        )
    problems += [
        f"Not release grade: {shortfall.text}. Add `{shortfall.id}` to `accept` in the config to allow it."
        for shortfall in report.shortfalls
        if shortfall.id not in (*settings.accept, "unmeasured")
    ]
    return problems + _unmeasured_problems(report, settings)


def _unmeasured_problems(report: Report, settings: Settings) -> list[str]:
    """Name each unmeasured check that is not accepted. A run that has not passed shuts the gate anyway."""
    passed = [run for run in report.runs if run.verdict == "PASS"]
    problems = []
    for name in unmeasured_names(passed):
        if {"unmeasured", f"unmeasured:{name}"}.isdisjoint(settings.accept):
            run = next(run for run in passed if name in run.unmeasured)
            reason = next(check.detail for check in run.checks if check.name == name)
            problems.append(
                f"Not release grade: the `{name}` check was not measured in {run.name}. {reason} "
                f"Add `unmeasured:{name}` to `accept` in the config to allow it."
            )
    return problems


def departures(plan: Plan) -> list[str]:
    """Say how the runs differ from the release's own defaults."""
    found = []
    for run in plan.runs:
        found += _recipes_departures(plan, run)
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
        f"Option {name} is {value}, not {plan.recipe.options[name]}."
        for name, value in settings.options.items()
        if value != plan.recipe.options[name]
    ]
    return list(dict.fromkeys(found))


def _recipes_departures(plan: Plan, run: Run) -> list[str]:
    """Return the recipe's own sentences, and each value that it passes in place of the release's default."""
    shipped, derived = plan.recipe.as_shipped, Derived.for_display(plan, run)
    context = run_context(plan, run, derived)
    context["site_environment"] = _has_site_environment(plan.settings)
    found = render_words(shipped.departures, context)
    passed = values_of(command_for(plan, run, derived).overrides)
    for key, default in render_table(shipped.defaults, context).items():
        if key not in context["given"] and passed.get(key, default) != default:
            found.append(f"{run.experiment}: {key} is {passed[key]}, not {default}.")
    return found


def _has_site_environment(settings: Settings) -> bool:
    container = settings.site.container
    return bool(settings.site.environment or (container and container.python))


def not_exercised(plan: Plan) -> list[str]:
    """Return the release's launch scripts that no run uses."""
    patterns, release = plan.recipe.as_shipped.launch_scripts, plan.release_dir
    scripts = sorted({path for pattern in patterns for path in release.glob(pattern)})
    commands = [command_for(plan, run, Derived(release=str(release))) for run in plan.runs] if scripts else []
    used = {
        (plan.workdir / word).resolve() for command in commands for word in command.launcher + command.program
    }
    return [str(path.relative_to(release)) for path in scripts if path.resolve() not in used]
