"""report.md, which is ordered by importance and cut to fit in a pull request."""

import html
import re
from collections.abc import Iterable, Iterator

from seatrial.report import checks, tables
from seatrial.report.block import block, by_shape, grade
from seatrial.report.scaling import by_experiment
from seatrial.report.text import one_line, printable, shortened
from seatrial.runs.report import Report, RunResult

# In bytes. GitHub takes 65,536 characters, and whoever pastes this adds some words of their own.
LIMIT = 60_000
# How many of those bytes each part may take.
_FOR_BLOCKS = 24_000
_FOR_FAILURES = 20_000
_FOR_FINDINGS = 8_000
_FOR_A_LIST = 3_000
_FOR_EVIDENCE = 2_500
_FOR_A_LINE = 600
_MOST_CHANGES = 10
_MORE = "*Shortened to fit in a pull request: report.html has the rest.*"


def markdown_text(report: Report) -> str:
    failed = [_failure(run) for run in report.runs if run.verdict == "FAIL"]
    pieces = [
        f"## Verdict: {_escaped(checks.verdict_line(report))}",
        f"{tables.tally(report)} {_escaped(grade(report))}".rstrip(),
        *_within(_blocks(report), LIMIT - _FOR_A_LIST),
    ]
    if failed:
        pieces += ["## Failures", *_within(failed, _FOR_FAILURES)]
    pieces += _listed("Not run", [f"{r.name}: {r.summary}" for r in report.runs if r.verdict == "NOT_RUN"])
    pieces += _listed("Rehearsals", tables.rehearsals(report))
    origin = _listed("Provenance", [f"{name}: {text}" for name, text in tables.provenance(report).items()])
    for title, items in tables.against_the_release(report).items():
        origin += _listed(title, items)
    pieces += _checks(report, LIMIT - sum(map(_size, [*pieces, *origin, _MORE])))
    return "\n\n".join(_within([*pieces, *origin, *_comparisons(report), *_passed(report)], LIMIT)) + "\n"


def _size(text: str) -> int:
    return len(text.encode()) + len("\n\n")


def _within(pieces: Iterable[str], room: int) -> Iterator[str]:
    """Yield the pieces that fit in `room` bytes, each of them whole, so that no code block is left open."""
    room -= _size(_MORE)
    for piece in pieces:
        if (room := room - _size(piece)) < 0:
            yield _MORE
            return
        yield piece


def _blocks(report: Report) -> list[str]:
    """Return each shape's block. The notes share what room the other lines leave."""
    shapes = by_shape(report).values()
    left = _FOR_BLOCKS - sum(_size(block(report, runs, room=0)) for runs in shapes)
    return [_fenced(block(report, runs, room=max(left, 0) // len(shapes))) for runs in shapes]


def _failure(run: RunResult) -> str:
    facts = [
        f"{name}: {shortened(one_line(text), _FOR_A_LINE)}" for name, text in tables.diagnosis(run).items()
    ]
    evidence = "\n".join(shortened(line, _FOR_A_LINE) for line in run.evidence)
    text = "\n".join([*facts, "", shortened(evidence, _FOR_EVIDENCE)]).rstrip()
    return f"### {_escaped(f'{run.name}: {run.cause}')}\n\n{_fenced(text)}"


def _checks(report: Report, room: int) -> list[str]:
    """Return a table of statuses and the details of the checks that did not pass, within `room` bytes."""
    if not (names := checks.names(report.runs)):
        return []
    rows = [["Run", *names]]
    for run in sorted((run for run in report.runs if run.checks), key=checks.worst_first):
        statuses = {check.name: checks.WORDS[check.shown] for check in run.checks}
        rows.append([run.name, *(statuses.get(name, "-") for name in names)])
    details = [
        shortened(
            one_line(f"{found.name}, {checks.WORDS[found.status]}, in {found.where}: {found.detail}"),
            _FOR_A_LINE,
        )
        for found in checks.findings(report)
    ]
    room_for_findings = min(_FOR_FINDINGS, max(room, 0) // 2)
    findings = [_fenced(shortened("\n".join(details), room_for_findings))] if details else []
    lines = list(_within(_table(rows, "---"), room - sum(map(_size, ["## Checks", *findings]))))
    table = "\n".join(lines).replace(_MORE, f"\n{_MORE}")
    has_a_row = _MORE not in lines[:3]  # the first two lines are the table's header
    return ["## Checks", table, *findings] if has_a_row else [_MORE]


def _passed(report: Report) -> Iterator[str]:
    """Yield a collapsed section for each run, with the details of the checks that passed."""
    details = {
        run.name: [one_line(f"{c.name}: {c.detail}") for c in run.checks if c.status == "pass"]
        for run in report.runs
    }
    if any(details.values()):
        yield "## Checks that passed"
    for name, lines in details.items():
        if lines:
            text = _fenced("\n".join(shortened(line, _FOR_A_LINE) for line in lines))
            yield f"<details><summary>{html.escape(one_line(name))}</summary>\n\n{text}\n\n</details>"


def _table(rows: list[list[str]], alignment: str) -> list[str]:
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
    return [lines[0], "| --- |" + f" {alignment} |" * (len(rows[0]) - 1), *lines[1:]]


def _comparisons(report: Report) -> Iterator[str]:
    compared = [f"{run.name}: {run.baseline.summary}" for run in report.runs if run.baseline]
    yield from _listed("Baseline", [report.baseline, *compared] if report.baseline else [])
    if both := report.comparison:
        changed = [
            f"{kind}: {line}" for kind, lines in both.changed.items() for line in lines[:_MOST_CHANGES]
        ]
        yield from _listed("What changed", [both.change_summary, *changed])
    for experiment, runs in by_experiment(report.runs).items():
        if rows := tables.figures(runs):
            parts = [f"## Figures for {_escaped(experiment)}", "\n".join(_table(rows, "---:"))]
            yield "\n\n".join(filter(None, [*parts, _escaped(report.first_losses.get(experiment, ""))]))


def _listed(title: str, lines: list[str]) -> list[str]:
    text = shortened("\n".join(map(one_line, lines)), _FOR_A_LIST)
    return [f"## {title}\n\n{_fenced(text)}"] if lines else []


def _fenced(text: str) -> str:
    """Return free text as a code block, in which nothing is markup, a link or a mention."""
    longest_inside = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_inside + 1)
    return f"{fence}\n{printable(text)}\n{fence}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
