"""Two validations side by side, and what changed between them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from seatrial.checks.regression import compare, not_compared
from seatrial.checks.traces.between_runs import compare_runs
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.refs.commits import changed_files, commits, diffstat
from seatrial.refs.pins import Refs
from seatrial.report.files_read import files_read
from seatrial.report.tables import tally
from seatrial.runs.comparison import Changes, RunPair, RunSide, Side, SideBySide, ValueChange
from seatrial.runs.golden import GoldenReport
from seatrial.runs.report import Report, RunResult

MOST_COMMITS = 200


def side_by_side(
    a: Report, b: Report, names: tuple[str, str], rule: Tolerances, refs: Refs | None
) -> SideBySide:
    """Compare `b` with `a`. The commits between them are listed if the repository of `refs` has both."""
    old, new = ({run.name: run for run in report.runs} for report in (a, b))
    pairs = []
    for name in new | old:
        if name not in new or not _trained_to_the_end(new[name]):
            found = not_compared(f"the run is {new[name].verdict if name in new else 'not planned'}")
        elif a.recipe != b.recipe:
            found = not_compared(f"the baseline is of the recipe {a.recipe}")
        else:
            found = compare(new[name], old.get(name), rule)
        sides = [_run_side(runs[name]) if name in runs else None for runs in (old, new)]
        have_both = name in new and name in old and a.recipe == b.recipe
        parting = compare_runs(new[name], old[name]).report_fields() if have_both else {}
        pairs.append(RunPair(run=name, a=sides[0], b=sides[1], comparison=found, **parting))
    return SideBySide(a=_side(a, names[0]), b=_side(b, names[1]), runs=pairs, changes=_changes(a, b, refs))


def _trained_to_the_end(run: RunResult) -> bool:
    """A run that only a check has failed still has curves that are worth comparing."""
    failed_a_check = run.cause == "regression" or any(check.status == "fail" for check in run.checks)
    return run.verdict == "PASS" or failed_a_check


def _side(report: Report, name: str) -> Side:
    facts = report.model_dump(include=set(Side.model_fields))
    if all(run.verdict == "NOT_RUN" for run in report.runs):
        facts["verdict"] = "NOT_RUN"
    return Side(name=name, tally=tally(report), **facts)


def _run_side(run: RunResult) -> RunSide:
    kept = run.model_dump(
        include={"verdict", "cause", "summary", "folder", "step_seconds", "loss_curve", "metrics"}
    )
    checks = {check.name: check.status for check in run.checks if check.name != "baseline"}
    return RunSide(
        checks=checks,
        not_applicable=[check.name for check in run.checks if not check.applies],
        final_loss=run.final_loss,
        peak_memory=run.peak_memory,
        **kept,
    )


def _changes(a: Report, b: Report, refs: Refs | None) -> Changes:
    same = (a.sha or a.sha_tested) == (b.sha or b.sha_tested)
    history: dict[str, Any] = {"commits": [], "commit_count": 0} if same else {}
    with suppress(InputError):
        if refs and a.sha and b.sha and not history and (folder := refs.repository.holding(a.sha, b.sha)):
            added = commits(folder, b.sha, f"^{a.sha}")
            read = _read_among(changed_files(folder, a.sha, b.sha), (a, b), refs.settings.results_dir)
            history = {
                "commits": added[:MOST_COMMITS],
                "commit_count": len(added),
                "commits_only_in_a": commits(folder, f"--max-count={MOST_COMMITS}", a.sha, f"^{b.sha}"),
                "diffstat": diffstat(folder, a.sha, b.sha, first=read or []),
                "files_read": read,
            }
    if isinstance(a, GoldenReport) or isinstance(b, GoldenReport):
        return Changes(inputs_known=False, **history)
    return Changes(
        packages=_differing(a.provenance.packages, b.provenance.packages),
        assets=_differing(a.provenance.assets, b.provenance.assets),
        data=_differing(_data(a), _data(b)),
        settings=_differing(*({"recipe": each.recipe} | each.provenance.settings for each in (a, b))),
        **history,
    )


def _read_among(changed: list[str], reports: tuple[Report, Report], results: Path) -> list[str] | None:
    """Return the changed files that a run read. B's record is needed, and A's adds those that B has lost."""
    before, after = (files_read(report, results) for report in reports)
    if after is None:
        return None
    read = after | (before or set())
    # A submodule is one name in a diff.
    read |= {str(folder) for name in read for folder in Path(name).parents}
    return [name for name in changed if name in read]


def _data(report: Report) -> dict[str, Any]:
    dataset = report.provenance.dataset
    return dataset.model_dump(include={"digest", "clips", "left_out_count", "transcoded"}) if dataset else {}


def _differing(a: dict[str, Any], b: dict[str, Any]) -> dict[str, ValueChange]:
    """Return the values that differ. A missing value equals an empty one, as for a setting that is new."""
    names = [name for name in sorted(a | b) if a.get(name) != b.get(name) and (a.get(name) or b.get(name))]
    return {name: ValueChange(a=a.get(name), b=b.get(name)) for name in names}
