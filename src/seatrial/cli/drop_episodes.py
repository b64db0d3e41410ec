"""`seatrial drop-episodes`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from seatrial.datasets.findings import repairs
from seatrial.errors import InputError
from seatrial.text import counted

EPISODES = re.compile(r"(?:episode_)?(\d{1,7})(?:-(\d{1,7}))?")


def drop_episodes(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="A LeRobot dataset; it is not modified.")],
    destination: Annotated[Path, typer.Argument(metavar="DST", help="A new folder.")],
    episodes: Annotated[list[str], typer.Option(help="Those to drop, as 1,4 or 1,4-7.")],
) -> None:
    """Write a LeRobot dataset without some episodes, and re-index the rest."""
    from seatrial.datasets.layouts.lerobot.dropping import drop
    from seatrial.datasets.workers import available_cores

    unwanted: set[int] = set()
    for word in re.sub(r"[,;\[\]]", " ", " ".join(episodes)).split() or [""]:
        match = EPISODES.fullmatch(word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise InputError(f"--episodes: {word!r} is no episode number or range. Write them as 1,4-7.")
        unwanted.update(span)
    result = drop(source, destination, unwanted, available_cores())
    print(f"dropped {counted(len(unwanted), 'episode')}, wrote {result.kept:,} to {destination}")
    for line in repairs(result.findings):
        print(line, file=sys.stderr)
    if result.shared_videos:
        print(
            f"note: the dropped frames stay, unread, in {counted(result.shared_videos, 'video')} that other "
            "episodes share, so that those are not encoded again.",
            file=sys.stderr,
        )
