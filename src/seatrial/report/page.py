"""report.html: one file, which needs no script and no network."""

from collections.abc import Mapping
from pathlib import Path

import jinja2
from markupsafe import Markup

from seatrial.drawing import draw
from seatrial.report import block, tables
from seatrial.report.plots import plots_of
from seatrial.report.scaling import by_experiment
from seatrial.report.text import printable, shortened
from seatrial.report.traces import Traces
from seatrial.runs.report import Report

_LONGEST_LINE = 2_000


def page_text(report: Report, traces: Mapping[str, Traces]) -> str:
    """`traces` are by run name."""
    experiments = by_experiment(report.runs)
    plots = [(name, plot) for name, runs in experiments.items() for plot in plots_of(runs, traces)]
    drawn = draw([plot.spec for _, plot in plots])
    pictures: dict[str, dict[str, Markup]] = {name: {} for name in experiments}
    for (name, plot), svg in zip(plots, drawn or [], strict=False):
        pictures[name][plot.caption] = Markup(svg)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["log"] = lambda lines: "\n".join(shortened(line, _LONGEST_LINE) for line in lines)
    page = templates.get_template("report.html.j2").render(
        report=report,
        experiments=experiments,
        pictures=pictures,
        undrawn=drawn is None,
        notes=_notes(report),
        block=block,
        tables=tables,
    )
    return printable(page)


def _notes(report: Report) -> list[str]:
    who: dict[str, list[str]] = {}
    for run in report.runs:
        for note in block.run_notes(run):
            who.setdefault(note, []).append(run.name)
    return report.notes + [f"{', '.join(names)}: {note}" for note, names in who.items()]
