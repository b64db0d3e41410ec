"""Training steps, read line by line in the format that fits, from a log that may still be growing."""

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

from seatrial.config.log_formats import DEFAULT_FORMAT, FORMATS
from seatrial.config.logs import LogFormat
from seatrial.logs.format_reader import FormatReader, Step
from seatrial.logs.lines import Line, Stream, split_line

_LOSSES_TO_CONFIRM_A_GUESS = 2


@lru_cache(maxsize=8)
def candidate_formats(format: LogFormat) -> tuple[LogFormat, ...]:
    """Return the formats to try: the recipe's and, unless it describes step lines, every known one."""
    own = format.model_dump(exclude_defaults=True)
    if own.keys() & {"format", "steps", "bar"}:
        return (format,)
    return (format, *(LogFormat(**own, format=name) for name in FORMATS if name != DEFAULT_FORMAT))


class StepReader:
    """Reads in all candidate formats at once, until one has shown that it fits.

    `variables` holds what the format's counts name, and may hold `resumed_from`.
    """

    def __init__(self, format: LogFormat, variables: Mapping[str, int] = MappingProxyType({})) -> None:
        candidates = candidate_formats(format)
        self.readers = [
            FormatReader(each, variables, guessed=each is not candidates[0]) for each in candidates
        ]
        """In order of preference. Once one fits, those after it are dropped."""
        self.best = self.readers[0]
        self._own_name = format.format or (DEFAULT_FORMAT if len(candidates) > 1 else None)

    @property
    def name(self) -> str | None:
        """Return the known format that step lines were found in, by the name that a recipe uses."""
        return (self.best.format.format or self._own_name) if self.best.lines else None

    @property
    def is_settled(self) -> bool:
        """Whether the best format is the one that was asked for, or a guess that enough lines confirm."""
        return not self.best.guessed or _fits(self.best)

    @property
    def iters(self) -> int:
        """Return the last step logged."""
        return self.best.iters

    @property
    def iters_at_least(self) -> int:
        return self.iters - self.best.rounding.below

    @property
    def iters_at_most(self) -> int:
        return self.iters + self.best.rounding.above

    @property
    def rounding_note(self) -> str | None:
        """Return a sentence on how far the job may have got, if its last step is only an estimate."""
        least, most = self.iters_at_least, self.iters_at_most
        if least == most:
            return None
        return f"The trainer rounds its step numbers: the last step is between {least} and {most}."

    @property
    def resumed_from(self) -> int:
        return self.best.resumed_from

    @property
    def new_iters(self) -> int:
        return max(self.iters - self.resumed_from, 0)

    def feed(self, line: str, stream: Stream) -> Step | None:
        """Return the step in a line of a growing log, or the first that is not finite if it has several.

        Patterns apply to both streams alike, since sites merge them and loggers differ.
        """
        step = None
        for part in line.rstrip("\r\n").split("\r"):
            for reader, found in self.read(split_line(part)):
                if reader is self.best and self.is_settled and not (step and step.nonfinite):
                    step = found
        return step

    def read(self, line: Line, formats: int = -1) -> list[tuple[FormatReader, Step]]:
        """Return what each reader finds in a line. `formats` has a bit for each one worth trying."""
        found = []
        for index, reader in enumerate(self.readers):
            if not formats >> index & 1:
                continue
            # The known formats share their patterns for a NaN. Among those with no step yet, the last looks.
            any_nan = bool(reader.lines) or not reader.guessed or reader is self.readers[-1]
            if step := reader.read(line, any_nan):
                found.append((reader, step))
                if _fits(reader):
                    del self.readers[index + 1 :]
        if found and (self.best is not self.readers[-1] or not _fits(self.best) or len(found) > 1):
            self.best = max(self.readers, key=_fitness)
        return found


def _fitness(reader: FormatReader) -> tuple[bool, ...]:
    return _fits(reader), reader.losses > 0, reader.lines > 0, reader.reported_nan


def _fits(reader: FormatReader) -> bool:
    return reader.losses >= _LOSSES_TO_CONFIRM_A_GUESS if reader.guessed else reader.lines > 0
