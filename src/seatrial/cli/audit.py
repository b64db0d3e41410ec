"""`seatrial audit`."""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.config.dataset import DatasetLayout, DatasetSettings
from seatrial.config.recipes import load_recipe
from seatrial.datasets.findings import PULL, UnreadableError
from seatrial.datasets.text import counted
from seatrial.errors import InputError
from seatrial.plan.shapes import shapes_of

if TYPE_CHECKING:
    from seatrial.datasets.audit.examine import Audit

FINDINGS_PRINTED = 50
DEFAULT_GPUS = "8"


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
    from seatrial.datasets.audit.examine import Epoch, examine, inspect, unreadable
    from seatrial.datasets.source.files import folder_of, source_stamps
    from seatrial.datasets.source.manifest import scan
    from seatrial.datasets.source.selection import Selection, detect_layout, list_clips
    from seatrial.datasets.workers import available_cores

    source = Path(os.path.abspath(directory))  # noqa: PTH100 (keeps links)
    page = None if as_json and page is None else _page(source, page)
    cores, totals = cores or available_cores(), _totals(gpus or DEFAULT_GPUS)
    if recipe:
        chosen = load_recipe(recipe)
        layout, shapes = chosen.dataset, [(name, s.gpus, s.dp) for name, s in shapes_of(chosen, totals)]
        if layout.layout == "none":
            raise InputError(f"The recipe {recipe} reads no dataset. Leave out --recipe.")
    else:
        layout, shapes = DatasetLayout(layout=detect_layout(source)), [("any", n, n) for n in totals if gpus]
    folder = folder_of(source)
    stamps = scan(source) if source.is_dir() else {}
    try:
        usable = source_stamps(source, layout.layout, DatasetSettings(), stamps)
        listing = list_clips(source, usable, layout)
        if not (listing.clips or listing.left_out or (listing.robot and listing.robot.findings)):
            raise InputError(f"{source} holds no clips. Give the folder that holds the videos.")
        selection = inspect(folder, usable, listing, layout, cores)
        result = examine(folder, stamps, layout.layout, selection, listing.notes)
    except UnreadableError as error:
        selection, result = Selection([], [], {}), unreadable(folder, stamps, layout.layout, error)
    epochs = tuple(
        Epoch(
            experiment=name,
            gpus=world,
            dp=dp,
            clips_needed=layout.clips_needed(dp, world),
            iterations_per_epoch=layout.iterations_per_epoch(result.clips, dp, world),
        )
        for name, world, dp in shapes
        if layout.layout != "files"
    )
    result = result.model_copy(update={"shapes": epochs})
    print(result.model_dump_json(indent=1) if as_json else _as_text(result))
    if page:
        from seatrial.datasets.audit.page import write_page

        files = {video: (folder / video.source, video.span) for video in selection.facts if not video.edges}
        write_page(page, result, selection, files, cores)
        print(f"Contact sheets: {page}", file=sys.stderr if as_json else sys.stdout)
    if result.findings or not all(epoch.iterations_per_epoch for epoch in epochs):
        raise typer.Exit(1)


def _totals(gpus: str) -> list[int]:
    words = re.sub(r"[,;\[\]]", " ", gpus).split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise InputError(f"--gpus: {gpus!r} is not a list of GPU totals. Write it as 8 or 8,16.")
    return [int(word) for word in words]


def _page(source: Path, given: Path | None) -> Path:
    page = (given or Path("audit.html")).resolve()
    if not page.is_relative_to(source.resolve()):
        return page
    if given:
        raise InputError(
            f"--page: {given} lies inside the dataset, which is never written to. Put it elsewhere."
        )
    return Path(tempfile.mkdtemp(prefix="seatrial-")) / page.name


def _as_text(result: "Audit") -> str:
    lines = [f"Layout: {result.layout}", result.summary.summary, *result.notes]
    lines += [f"  {camera}: {count:,}" for camera, count in result.clips_per_camera.items()]
    for shape in result.shapes:
        verdict = f"{shape.iterations_per_epoch:,} iterations per epoch"
        verdict = verdict if shape.iterations_per_epoch else f"too few clips; it needs {shape.clips_needed:,}"
        lines.append(f"{shape.experiment} on {counted(shape.gpus, 'GPU')} (DP {shape.dp}): {verdict}")
    for problem in result.findings[:FINDINGS_PRINTED]:
        staging = " (left out)" if problem.left_out else " (staging repairs its copy)" * problem.repaired
        lines.append(f"{problem.clip}: {problem.reason.removesuffix(PULL)}{staging}. {problem.remedy}")
    if len(result.findings) > FINDINGS_PRINTED:
        lines.append(f"and {len(result.findings) - FINDINGS_PRINTED:,} more; --json lists them all")
    return "\n".join(lines)
