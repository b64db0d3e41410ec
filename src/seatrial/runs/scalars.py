"""scalars.json: what a trainer wrote for TensorBoard, kept with the results since its folder may go."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Self

from seatrial.records import Frozen, Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.event_files import EventFiles, has_name
from seatrial.runs.output_folder import find_output
from seatrial.runs.values import Values

SCALARS_FILE = "scalars.json"
_MOST_VALUES = 2_000
"""For each tag. All tags are kept, so that a metric can be added later, and there may be thousands."""


class Tagged(Frozen):
    folder: str
    tag: str
    values: dict[int, float | None]
    """By step, with None for one that is not finite."""


class Scalars(Record):
    series: list[Tagged] = []
    damaged: list[str] = []
    """What is wrong with files that could not be read to their end."""

    @classmethod
    def read(cls, files: EventFiles, was_stopped: bool) -> Self:
        """`was_stopped` tells whether the writer was, which may leave its last record unfinished."""
        found: defaultdict[tuple[str, str], Values] = defaultdict(lambda: Values(_MOST_VALUES))
        for scalar in files.new_scalars():
            found[scalar.folder, scalar.tag].add(scalar.step, scalar.value)
        series = [
            Tagged(folder=folder, tag=tag, values=finite_or_none(values.by_step()))
            for (folder, tag), values in found.items()
        ]
        return cls(series=series, damaged=files.damaged + ([] if was_stopped else files.unfinished))

    @property
    def tags(self) -> list[str]:
        return sorted({each.tag for each in self.series})

    def values_of(self, name: str) -> dict[int, float | None]:
        """Return a scalar's values by step. Where several folders have a step, the latest begun counts."""
        alike = [each.values for each in self.series if has_name(each.folder, each.tag, name)]
        return {step: value for values in alike for step, value in values.items()}

    def keep_in(self, folder: Path) -> None:
        if self.series or self.damaged:
            self.save(folder / SCALARS_FILE)


def finite_or_none(values: dict[int, float]) -> dict[int, float | None]:
    return {step: value if math.isfinite(value) else None for step, value in values.items()}


def scalars_of(attempt: Attempt, checkpoint_dir: Path) -> Scalars:
    """Return an ended attempt's scalars as they were kept, or else from its output folder."""
    if stored := Scalars.cached(attempt.folder / SCALARS_FILE):
        return stored
    files = EventFiles(find_output(attempt.spec, checkpoint_dir))
    records = [link.record() for link in attempt.chain()]
    ended_by_itself = all(each.trainer_exit_code == 0 and not each.restarts for each in records)
    return Scalars.read(files, was_stopped=not ended_by_itself)
