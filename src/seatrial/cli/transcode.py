"""`seatrial transcode`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from seatrial.config.dataset import DatasetSettings
from seatrial.errors import InputError


def transcode(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A folder of videos; it is not modified.")],
    destination: Annotated[Path, typer.Argument(metavar="DST")],
    gop: Annotated[int | None, typer.Option(help="Frames between key frames. Default 1: all-intra.")] = None,
    crf: Annotated[int | None, typer.Option(help="x264's quality; lower is better. Default 12.")] = None,
    preset: Annotated[str | None, typer.Option(help="x264's preset. Default ultrafast.")] = None,
    lossless: Annotated[
        str | None,
        typer.Option(help="Encode without loss where the path holds one of these words: hdmap,mask."),
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
) -> None:
    """Mirror a folder, with its videos as H.264 that is quick to seek. Exits 1 if a video is corrupt."""
    from seatrial.dataset.mirror import mirror
    from seatrial.dataset.workers import available_cores

    try:
        settings = DatasetSettings.model_validate(
            {"gop": gop, "crf": crf, "preset": preset, "lossless": lossless}
        )
    except ValidationError as error:
        raise InputError(*(f"--{fault['loc'][0]}: {fault['msg']}." for fault in error.errors())) from None
    result = mirror(source, destination, settings, cores or available_cores())
    print(result.summary)
    if result.corrupt:
        print("These files are corrupt, and were left out:", *result.corrupt, sep="\n  ", file=sys.stderr)
        raise typer.Exit(1)
