"""`seatrial transcode`."""

import sys
from pathlib import Path
from typing import Annotated, get_args

import typer

from seatrial.config.encoding import (
    DEFAULT_CRF,
    DEFAULT_GOP,
    DEFAULT_PRESET,
    MAX_CRF,
    MAX_GOP,
    Preset,
    RobotVersion,
    spelled_version,
)
from seatrial.errors import InputError
from seatrial.video.encoding import Encoding

LOSSLESS_HELP = "Encode without loss where the path holds one of these words, as hdmap,mask."
HARD_LINKS_HELP = "Link the videos that need no encoding. Writing to one then changes the source."


def transcode(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A folder of videos; it is not modified.")],
    destination: Annotated[Path, typer.Argument(metavar="DST")],
    gop: Annotated[int, typer.Option(min=1, max=MAX_GOP, help="Frames for each key frame.")] = DEFAULT_GOP,
    crf: Annotated[
        int, typer.Option(min=0, max=MAX_CRF, help="Lower is better; 0 is lossless.")
    ] = DEFAULT_CRF,
    preset: Annotated[str, typer.Option(help="x264's preset.")] = DEFAULT_PRESET,
    lossless: Annotated[str, typer.Option(help=LOSSLESS_HELP)] = "",
    lerobot_version: Annotated[
        str | None, typer.Option(help="Convert a LeRobot dataset to v2.1 or v3.0.")
    ] = None,
    hard_links: Annotated[bool, typer.Option("--hard-links", help=HARD_LINKS_HELP)] = False,
    cores: Annotated[int | None, typer.Option(min=1, help="By default, all.")] = None,
) -> None:
    """Mirror a folder, with its videos as H.264 that is quick to seek. Exits 1 if a file is corrupt."""
    from seatrial.datasets.output.mirror import mirror
    from seatrial.datasets.workers import available_cores

    if preset.lower() not in get_args(Preset):
        raise InputError(f"--preset: x264 has no {preset!r}. Choose from: {', '.join(get_args(Preset))}.")
    encoding, words = Encoding("transcode", gop, crf, preset.lower()), lossless.replace(",", " ").split()
    version = lerobot_version and spelled_version(lerobot_version)
    if version and version not in get_args(RobotVersion):
        raise InputError(f"--lerobot-version: choose from {', '.join(get_args(RobotVersion))}.")
    result = mirror(
        source,
        destination,
        lambda path: encoding.for_path(path, words),
        cores or available_cores(),
        version,
        hard_links=hard_links,
    )
    print(result.summary)
    for remark in result.remarks:
        print(remark, file=sys.stderr)
    if result.corrupt:
        print(
            "These are corrupt or unusable, and were left out:", *result.corrupt, sep="\n  ", file=sys.stderr
        )
    if not result.loads:
        print("Like its source, the copy will not load until those warnings are dealt with.", file=sys.stderr)
    if result.corrupt or not result.loads:
        raise typer.Exit(1)
