"""`seatrial audit`."""

import os
import re
import sys
import tempfile
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial import owned
from seatrial.config.dataset import DatasetSettings
from seatrial.config.recipes import load_recipe
from seatrial.datasets.findings import PULL, UnreadableError
from seatrial.errors import InputError
from seatrial.plan.shapes import shapes_of
from seatrial.text import counted

if TYPE_CHECKING:
    from seatrial.datasets.audit.examine import Audit, AuditFinding, EpochLength
    from seatrial.datasets.layouts.base import Layout
    from seatrial.datasets.source.clips import Selection

FINDINGS_PRINTED = 50
DEFAULT_GPUS = "8"

RunShape = tuple[str, int, int]
"""An experiment's name, its GPUs and its data-parallel size."""


def audit(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset; it is not modified.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the audit as JSON.")] = False,
    recipe: Annotated[str | None, typer.Option(help="Apply this recipe's layout and clip rule.")] = None,
    gpus: Annotated[
        str | None, typer.Option(help="Totals for iterations per epoch, as 8,16. Default 8.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option(help="Where to write the page. Default ./audit.html; with --json, nowhere.")
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
) -> None:
    """Decode every clip of a dataset and say what is wrong. Exits 1 if anything is."""
    from seatrial.datasets.workers import available_cores

    source = Path(os.path.abspath(directory))  # noqa: PTH100 (keeps links)
    if page:
        page = _named_page(source, page)
    cores = cores or available_cores()
    layout, shapes = _layout_and_shapes(source, recipe, gpus)
    result, selection = _examine(source, layout, cores)
    result = result.model_copy(update={"shapes": _epoch_lengths(layout, shapes, result.clips)})
    print(result.model_dump_json(indent=1) if as_json else _as_text(result))
    if page or not as_json:
        page = page or _default_page(source)
        owned.write(page, _html(source, result, layout, selection, cores), requested=True)
        print(f"Contact sheets: {page}", file=sys.stderr if as_json else sys.stdout)
    if result.findings or not all(shape.iterations_per_epoch for shape in result.shapes):
        raise typer.Exit(1)


def _layout_and_shapes(source: Path, recipe: str | None, gpus: str | None) -> tuple["Layout", list[RunShape]]:
    from seatrial.datasets.layouts.registry import detect_layout, layout_of

    totals = _totals(gpus or DEFAULT_GPUS)
    if not recipe:
        return detect_layout(source), [("any", total, total) for total in totals] if gpus else []
    chosen = load_recipe(recipe)
    if not chosen.dataset.reads_dataset:
        raise InputError(f"The recipe {recipe} reads no dataset. Leave out --recipe.")
    shapes = [(name, shape.gpus, shape.dp) for name, shape in shapes_of(chosen, totals)]
    return layout_of(chosen.dataset), shapes


def _totals(gpus: str) -> list[int]:
    words = re.sub(r"[,;\[\]]", " ", gpus).split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise InputError(f"--gpus: {gpus!r} is not a list of GPU totals. Write it as 8 or 8,16.")
    return [int(word) for word in words]


def _examine(source: Path, layout: "Layout", cores: int) -> tuple["Audit", "Selection"]:
    from seatrial.datasets.audit.decoding import decode_and_select
    from seatrial.datasets.audit.examine import examine, unreadable
    from seatrial.datasets.source.clips import Selection
    from seatrial.datasets.source.files import folder_of, source_stamps
    from seatrial.datasets.source.manifest import scan

    folder = folder_of(source)
    every_file = scan(source) if source.is_dir() else {}
    try:
        usable = source_stamps(source, layout, DatasetSettings(), every_file)
        listing = layout.list_clips(source, usable)
        if not (listing.clips or listing.left_out or listing.findings):
            raise InputError(f"{source} holds no clips. Give the folder that holds the videos.")
        selection = decode_and_select(folder, usable, listing, layout, cores)
        return examine(folder, every_file, layout, selection, listing.notes), selection
    except UnreadableError as error:
        return unreadable(folder, every_file, layout, error), Selection([], [], {})


def _epoch_lengths(layout: "Layout", shapes: list[RunShape], clips: int) -> tuple["EpochLength", ...]:
    from seatrial.datasets.audit.examine import EpochLength

    if not layout.has_clips:
        return ()
    return tuple(
        EpochLength(
            experiment=experiment,
            gpus=gpus,
            dp=dp,
            clips_needed=layout.section.clips_needed(dp, gpus),
            iterations_per_epoch=layout.section.iterations_per_epoch(clips, dp, gpus),
        )
        for experiment, gpus, dp in shapes
    )


def _html(source: Path, result: "Audit", layout: "Layout", selection: "Selection", cores: int) -> str:
    from seatrial.datasets.audit.page import render_page
    from seatrial.datasets.source.files import folder_of

    folder = folder_of(source)
    files = {video: (folder / video.source, video.span) for video in selection.facts if not video.edges}
    return render_page(result, layout, selection, files, cores)


def _named_page(source: Path, given: Path) -> Path:
    page = given.resolve()
    if page.is_relative_to(source.resolve()):
        raise InputError(
            f"--page: {given} lies inside the dataset, which is never written to. Put it elsewhere."
        )
    if not _may_be_replaced(page):
        raise InputError(f"--page: {given} exists, and is not an audit's page. Name another file.")
    return page


def _default_page(source: Path) -> Path:
    """Return ./audit.html, or audit-2.html and so on if that is the user's. It never lies in the dataset."""
    folder = Path.cwd()
    if folder.is_relative_to(source.resolve()):
        folder = Path(tempfile.mkdtemp(prefix="seatrial-"))
    pages = (folder / ("audit.html" if number == 1 else f"audit-{number}.html") for number in count(1))
    return next(page for page in pages if not page.is_symlink() and _may_be_replaced(page))


def _may_be_replaced(page: Path) -> bool:
    from seatrial.datasets.audit.page import is_audit_page

    if not page.exists():
        return True
    return page.is_file() and (page.stat().st_size == 0 or is_audit_page(page))


def _as_text(result: "Audit") -> str:
    lines = [f"Layout: {result.layout}", result.summary.summary, *result.notes]
    lines += [f"  {camera}: {clips:,}" for camera, clips in result.clips_per_camera.items()]
    for shape in result.shapes:
        if shape.iterations_per_epoch:
            verdict = f"{shape.iterations_per_epoch:,} iterations per epoch"
        else:
            verdict = f"too few clips; it needs {shape.clips_needed:,}"
        lines.append(f"{shape.experiment} on {counted(shape.gpus, 'GPU')} (DP {shape.dp}): {verdict}")
    lines += map(_finding_line, result.findings[:FINDINGS_PRINTED])
    if len(result.findings) > FINDINGS_PRINTED:
        lines.append(f"and {len(result.findings) - FINDINGS_PRINTED:,} more; --json lists them all")
    return "\n".join(lines)


def _finding_line(finding: "AuditFinding") -> str:
    reason = finding.reason.removesuffix(PULL)
    if finding.left_out:
        reason += " (left out)"
    elif finding.repaired:
        reason += " (staging repairs its copy)"
    return f"{finding.clip}: {reason}. {finding.remedy}"
