"""Filling in the HTML templates. Each page is one file that needs no script and no network."""

from pathlib import Path

import jinja2

from seatrial.charts.figure import figure, style_sheet
from seatrial.report import block, checks, tables
from seatrial.report.depth import depth_plots
from seatrial.report.text import printable, shortened

_LONGEST_LINE = 2_000


def render(template: str, **context: object) -> str:
    """Return a page in which every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["log"] = lambda lines: "\n".join(shortened(line, _LONGEST_LINE) for line in lines)
    templates.globals.update(
        block=block,
        checks=checks,
        tables=tables,
        figure=figure,
        depth_plots=depth_plots,
        chart_style=style_sheet(),
    )
    return printable(templates.get_template(template).render(**context))
