"""A chart as HTML, and the style sheet that a page with charts needs."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from seatrial.charts.layout import HEIGHT, WIDTH, Chart

_FOLDER = Path(__file__).parent


def figure(chart: Chart) -> Markup:
    """Return a <figure> element, with all of the chart's text escaped."""
    return Markup(_template().render(chart=chart, width=WIDTH, height=HEIGHT))


def style_sheet() -> Markup:
    """Return CSS for the page's <style> element."""
    return Markup((_FOLDER / "figure.css").read_text(encoding="utf-8"))


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("figure.html.j2")
