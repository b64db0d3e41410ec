"""`seatrial compare`: two refs or two reports, side by side."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from seatrial.checks.baseline import load_report
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.cli.tables import print_table
from seatrial.config.load import LAST_SOURCES, Sources
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan, load_plan
from seatrial.plan.variations import at_commit
from seatrial.releases.commits import UnfitCommitError, events, training_commits
from seatrial.report.collect import collect
from seatrial.report.comparison import side_by_side
from seatrial.report.files import COMPARISON_PAGE, comparison_folder, keep_for_history
from seatrial.report.history import read_history
from seatrial.report.page import write_comparison_page, write_history_page
from seatrial.report.text import one_line
from seatrial.runs.comparison import RunPair, SideBySide
from seatrial.runs.report import Report
from seatrial.workflow.pending import most_gpu_hours

_MOST_LINES = 20
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 24
HTML_HELP = "Where to write the page. With a ref, there is one in the results folder."


def compare(
    a: Annotated[str, typer.Argument(help="The baseline: a ref, or a report.json.")],
    b: Annotated[str, typer.Argument(help="What to compare with it: a ref, or a report.json.")],
    html: Annotated[Path | None, typer.Option(help=HTML_HELP)] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Train what is missing of two refs, and show what differs. Exit 1 if B's verdict is FAIL."""
    reports = {name: _read(name) for name in (a, b) if _is_file(name)}
    refs, plan = [name for name in dict.fromkeys((a, b)) if name not in reports], None
    pages = [html] if html else []
    if refs:
        sources = with_intended_backend(sources_from(configfile, config, profile))
        reports |= _validate(plan := load_plan(sources), refs, sources)
        folder = comparison_folder(plan.settings.results_dir, reports[a].sha or "a", reports[b].sha or "b")
        for ref in refs:
            keep_for_history(reports[ref], folder)
        write_history_page(read_history(plan.settings.results_dir), plan.settings.results_dir)
        pages.insert(0, folder / COMPARISON_PAGE)
    else:
        # Two files need no config. One that is there gives the tolerances and the commits between them.
        with suppress(*[] if configfile or config else [InputError]):
            plan = load_plan(sources_from(configfile, config, profile))
    rule = (plan and plan.settings.baseline) or Tolerances()
    both = side_by_side(reports[a], reports[b], (a, b), rule, plan.refs if plan else None)
    for page in pages:
        write_comparison_page(both, page)
    if json:
        print(both.model_dump_json(indent=1))
    else:
        _show(both)
    if pages:
        print(f"Page: {pages[-1]}", file=sys.stderr if json else sys.stdout)
    raise typer.Exit(int(both.b.verdict != "PASS"))


def _is_file(name: str) -> bool:
    return name.lower().endswith(".json") or os.path.isfile(name)  # noqa: PTH113 (false, too, for a long ref)


def _read(name: str) -> Report:
    return load_report(Path(name).expanduser(), "Name a report.json, or a ref.")


def _validate(plan: Plan, refs: list[str], sources: Sources) -> dict[str, Report]:
    """Train what the refs lack, and return each one's report."""
    commits = {ref: plan.refs.repository.resolve(ref) for ref in refs}
    plans = {commit: at_commit(plan, commit) for commit in commits.values()}
    with training_commits(plan, "compare", each_job=True) as trainer:
        sources.save(LAST_SOURCES)
        try:
            looks = []
            for ref in refs:
                looks.append(trainer.look(plans[commits[ref]]))
            distinct = {look.plan.settings.release_ref: look for look in looks}.values()
            due, hours = sum(len(look.pending) for look in distinct), sum(map(most_gpu_hours, distinct))
            hours = min(hours, plan.settings.max_gpu_hours or hours)
            events.info(f"{due} run{'s' * (due != 1)} to train: at most {hours:,.1f} GPU-hours.")
            for ref in refs:
                trainer.prepare(plans[commits[ref]])
        except UnfitCommitError as error:
            raise InputError(f"{ref} cannot be trained.", *error.problems) from None
        reports = dict(zip(plans, map(collect, trainer.train(*plans.values())), strict=True))
    return {ref: reports[commit].model_copy(update={"ref": ref}) for ref, commit in commits.items()}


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
        more = [f"and {len(lines) - _MOST_LINES - 1} more; --json has them"] * (len(lines) > _MOST_LINES + 1)
        lines = lines[:_MOST_LINES] + more + lines[-1:] if more else lines
        print(f"{kind}:" + ("".join(f"\n  {one_line(line)}" for line in lines) or " the same"))


def _curves(pair: RunPair) -> tuple[str, str]:
    """Draw both loss curves as bars, to one scale."""
    a, b = (list(side.loss_curve.values()) if side else [] for side in (pair.a, pair.b))
    low, high = min(a + b, default=0), max(a + b, default=0)

    def bars(losses: list[float]) -> str:
        shown = losses[:: -(-len(losses) // _CURVE_WIDTH) or 1]
        return "".join(_BARS[round(7 * ((loss - low) / (high - low or 1)))] for loss in shown) or "-"

    return bars(a), bars(b)
