"""Pages beside the report. Like it, each is one file that needs no script and no network."""

from pathlib import Path

import jinja2

from seatrial.files import write_atomic
from seatrial.report.text import printable


def write_page(path: Path, title: str, section: str, **context: object) -> None:
    """Write a page whose body is the template `section`."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("standalone.html.j2").render(title=title, section=section, **context)
    write_atomic(path, printable(page))
