"""What a recipe's `prepare_once` leaves: a folder beside the checkpoints, which all shapes share."""

from pathlib import Path
from typing import Self

from seatrial.records import Frozen, Record
from seatrial.runs.trials import FurtherLaunch

PREPARED_FOLDER = "prepared"
"""In `checkpoint_dir`, where a purge of the cache does not reach. It also holds the shapes' same batch."""
STEP = "prepare/once"
"""The step's own folder, in that of the attempt whose job made it."""
_CONTENTS_FILE = ".seatrial-prepared.json"


class Preparation(Frozen):
    launch: FurtherLaunch
    folder: Path


class PreparedFiles(Record):
    """The size of each file that the step left, by its path."""

    sizes: dict[str, int]

    @classmethod
    def of(cls, folder: Path) -> Self:
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return cls(sizes={str(path.relative_to(folder)): path.stat().st_size for path in files})

    def store(self, folder: Path) -> None:
        self.save(folder / _CONTENTS_FILE)


def is_whole(folder: Path) -> bool:
    """Tell whether the step has been made, and none of its files has been removed or cut short since."""
    stored = PreparedFiles.cached(folder / _CONTENTS_FILE)
    return stored is not None and stored.sizes.items() <= PreparedFiles.of(folder).sizes.items()
