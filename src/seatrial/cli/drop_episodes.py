"""`seatrial drop-episodes`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from seatrial.errors import InputError
from seatrial.inputs.dataset.text import counted

EPISODES = re.compile(r"(?:episode_)?(\d{1,7})(?:-(\d{1,7}))?")


def drop_episodes(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", help="A LeRobot v2.1 dataset; it is not modified.")
    ],
    destination: Annotated[Path, typer.Argument(metavar="DST", help="A new folder.")],
    episodes: Annotated[list[str], typer.Option(help="Those to drop, as 1,4 or 1,4-7.")],
) -> None:
    """Write a LeRobot dataset without some episodes, and re-index the rest."""
    from seatrial.inputs.dataset.lerobot.dropping import drop

    unwanted: set[int] = set()
    for word in re.sub(r"[,;\[\]]", " ", " ".join(episodes)).split() or [""]:
        match = EPISODES.fullmatch(word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise InputError(f"--episodes: {word!r} is no episode number or range. Write them as 1,4-7.")
        unwanted.update(span)
    kept = drop(source, destination, unwanted)
    print(f"dropped {counted(len(unwanted), 'episode')}, wrote {kept:,} to {destination}")
