"""`seatrial compare`: two refs, reports or configs, side by side."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from seatrial import owned
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.cli.tables import print_table
from seatrial.config.load import Sources
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan, load_plan
from seatrial.plan.variations import at_commit
from seatrial.releases.command_log import events
from seatrial.releases.commits import CommitTrainer, UnfitCommitError, training_commits
from seatrial.releases.configs import is_config, plan_with
from seatrial.report.collect import collect
from seatrial.report.comparison import side_by_side
from seatrial.report.files import COMPARISON_PAGE, comparison_folder, keep_for_history
from seatrial.report.history import read_history
from seatrial.report.page import comparison_page_text, write_history_page
from seatrial.report.text import one_line
from seatrial.runs.comparison import RunPair, SideBySide
from seatrial.runs.report import Report
from seatrial.runs.report_loading import load_report
from seatrial.text import counted
from seatrial.workflow.invocation import remember
from seatrial.workflow.pending import most_gpu_hours

_MOST_LINES = 20
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 24
HTML_HELP = "Where to write the page. With a ref, there is one in the results folder."


def compare(
    a: Annotated[str, typer.Argument(help="The baseline: a ref, a config, a report.json or a golden file.")],
    b: Annotated[str, typer.Argument(help="What to compare with it: a ref, a config or a report.json.")],
    html: Annotated[Path | None, typer.Option(help=HTML_HELP)] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Train what is missing of two refs or configs, and show what differs. Exit 1 if B's verdict is FAIL."""
    reports = {name: _read(name) for name in (a, b) if _is_file(name) and not is_config(name)}
    page = None
    if len(reports) < len({a, b}):
        sources = with_intended_backend(sources_from(configfile, config, profile))
        both, page = _train_and_compare(sources, (a, b), reports)
    else:
        # Two files need no config. One that is there gives the tolerances and the commits between them.
        try:
            plan = load_plan(sources_from(configfile, config, profile))
        except InputError:
            if configfile or config:
                raise
            plan = None
        both = _side_by_side(reports, (a, b), plan)
    if html:
        page = html
        owned.write(page, comparison_page_text(both), requested=True)
    if json:
        print(both.model_dump_json(indent=1))
    else:
        _show(both)
    if page:
        print(f"Page: {page}", file=sys.stderr if json else sys.stdout)
    raise typer.Exit(0 if both.b.verdict == "PASS" else 1)


def _is_file(name: str) -> bool:
    return name.lower().endswith((".json", ".yaml", ".yml")) or os.path.isfile(name)  # noqa: PTH113 (false, too, for a long ref)


def _read(name: str) -> Report:
    return load_report(Path(name).expanduser(), "Name a report.json, or a ref.")


def _side_by_side(reports: dict[str, Report], names: tuple[str, str], plan: Plan | None) -> SideBySide:
    tolerances = (plan and plan.settings.baseline) or Tolerances()
    return side_by_side(reports[names[0]], reports[names[1]], names, tolerances, plan.refs if plan else None)


def _train_and_compare(
    sources: Sources, names: tuple[str, str], from_files: dict[str, Report]
) -> tuple[SideBySide, Path]:
    """Validate the names that are refs or configs. Return the comparison, and its page in the results."""
    configs = [name for name in names if is_config(name)]
    refs = [name for name in names if name not in from_files and name not in configs]
    plan = load_plan(sources) if refs else plan_with(sources, configs[0], None)
    results = plan.settings.results_dir
    commits = {name: plan.refs.repository.resolve(name) for name in refs}
    plans = {name: at_commit(plan, commit) for name, commit in commits.items()}
    plans |= {name: plan_with(sources, name, results) for name in configs}
    with training_commits(plan, "compare", each_job=True) as trainer:
        if refs:
            remember(sources)
        trained = _validate(trainer, plan, plans, refs)
        reports = from_files | trained
        folder = comparison_folder(results, reports[names[0]].sha or "a", reports[names[1]].sha or "b")
        for name in refs:
            keep_for_history(trained[name], folder)
        write_history_page(read_history(results), results)
        both = _side_by_side(reports, names, plan)
        owned.write(folder / COMPARISON_PAGE, comparison_page_text(both))
    return both, folder / COMPARISON_PAGE


def _validate(
    trainer: CommitTrainer, plan: Plan, plans: dict[str, Plan], refs: list[str]
) -> dict[str, Report]:
    """Train what each name's plan lacks, and return each name's report."""
    stored = {}
    for name, each in plans.items():
        with _naming(name):
            stored[each.settings.model_dump_json()] = trainer.validation_of(each)
    due = sum(len(validation.pending) for validation in stored.values())
    hours = sum(map(most_gpu_hours, stored.values()))
    hours = min(hours, plan.settings.max_gpu_hours or hours)
    events.info(f"{counted(due, 'run')} to train: at most {hours:,.1f} GPU-hours.")
    for name, each in plans.items():
        with _naming(name):
            trainer.prepare(each)
    commits = {plans[ref].settings.release_ref: plans[ref] for ref in refs}
    trained = dict(zip(commits, trainer.train(*commits.values()), strict=True)) if commits else {}
    reports = {
        ref: collect(trained[plans[ref].settings.release_ref]).model_copy(update={"ref": ref}) for ref in refs
    }
    # One watcher tells runs apart by their commits, so configs take turns.
    return reports | {
        name: collect(trainer.train(each)[0]) for name, each in plans.items() if name not in refs
    }


@contextmanager
def _naming(ref: str) -> Iterator[None]:
    try:
        yield
    except UnfitCommitError as error:
        raise InputError(f"{ref} cannot be trained.", *error.problems) from None


def _show(both: SideBySide) -> None:
    print()
    print_table(
        [
            (letter, each.name, each.verdict, each.sha_tested)
            for letter, each in (("A", both.a), ("B", both.b))
        ]
    )
    for pair in both.runs:
        print()
        rows = [(f"  {title}", a, b) for title, a, b in (*pair.rows, ("Loss curve", *_curves(pair)))]
        print_table([(pair.run, "A", "B"), *rows])
        print(*(f"  {one_line(line)}" for line in pair.findings), sep="\n")
    print()
    for kind, lines in both.changed.items():
        if (left_out := len(lines) - _MOST_LINES - 1) > 0:  # the last line stays, since it may be a total
            lines = [*lines[:_MOST_LINES], f"and {left_out} more; --json has them", lines[-1]]
        print(f"{kind}:" + ("".join(f"\n  {one_line(line)}" for line in lines) or " the same"))


def _curves(pair: RunPair) -> tuple[str, str]:
    """Draw both loss curves as bars, to one scale."""
    a, b = (list(side.loss_curve.values()) if side else [] for side in (pair.a, pair.b))
    low, high = min(a + b, default=0), max(a + b, default=0)

    def bars(losses: list[float]) -> str:
        if not losses:
            return "-"
        shown = losses[:: math.ceil(len(losses) / _CURVE_WIDTH)]
        heights = [(loss - low) / (high - low or 1) for loss in shown]
        return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)

    return bars(a), bars(b)
