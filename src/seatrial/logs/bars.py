"""The tqdm bar that counts training steps, among the other bars of a log."""

import math
import re
from dataclasses import dataclass

from seatrial.config.logs import Bar

BAR = r"\d%\|[^|]*\| *(?P<step>\d{1,12})/(?P<total>\d{1,12}) \[(?P<clock>\d{1,6}(?::\d\d){1,2})<[^\]]*"
_MOST_BARS = 64


@dataclass
class _BarState:
    """One bar, as it was last drawn."""

    total: int
    step: int = 0
    seconds: int = 0
    text: str = ""
    loss_lines: int = 0
    """How often a line was printed while this bar was running."""
    spacing: int = 0
    """The steps between those lines."""

    def saw_line(self) -> None:
        if 0 < self.step < self.total:
            self.loss_lines += 1
            self.spacing = math.gcd(self.spacing, self.step)


class BarReader:
    """Follows the training bar.

    With `find`, bars are told apart by their totals, and the training bar is the one during which most
    lines were printed. Otherwise every bar with the format's description and total is taken for it.
    """

    def __init__(self, bar: Bar, total: int | None) -> None:
        self._pattern = re.compile(rf"^\s*{re.escape(bar.description)}:? *\d{{0,2}}{BAR}")
        self._total, self._find = total, bar.find and total is None
        self._bars: dict[int | None, _BarState] = {}
        self._latest: _BarState | None = None
        self._loss_was_logged = False
        self.training = _BarState(0)

    @property
    def is_certain(self) -> bool:
        """Tell whether the bar that is followed is known to be the one that counts training steps."""
        if not self._find:
            return self._total is not None
        return bool(self.training.loss_lines) or (self._loss_was_logged and len(self._bars) == 1)

    def saw_loss(self) -> None:
        """Note that a loss line was printed, which counts in favour of the bar that was drawn last."""
        self._loss_was_logged = True
        if self._find and self._latest:
            self._latest.saw_line()
            self._consider_as_training_bar(self._latest)
            self._latest = None

    def read(self, text: str, resumed_from: int) -> bool:
        """Read a line, and tell whether it shows a new training step."""
        match = self._pattern.search(text)
        if not match or self._total not in (None, total := int(match["total"])):
            return False
        key, step = total if self._find else None, int(match["step"])
        if key not in self._bars and len(self._bars) >= _MOST_BARS:
            del self._bars[next(old for old, bar in self._bars.items() if bar is not self.training)]
        bar = self._latest = self._bars.setdefault(key, _BarState(total))
        # tqdm takes the bar away to print a line, and then draws it again just as it was.
        if self._find and match[0].strip() == bar.text:
            bar.saw_line()
        # A resumed bar jumps to the restored step at once, which is no new step.
        advanced, bar.text = step > max(bar.step, resumed_from), match[0].strip()
        if advanced:
            bar.step, bar.seconds = step, _seconds(match["clock"])
        self._consider_as_training_bar(bar)
        return advanced and bar is self.training and (self.is_certain or not self._find)

    def _consider_as_training_bar(self, bar: _BarState) -> None:
        if (bar.loss_lines, bar.seconds) >= (self.training.loss_lines, self.training.seconds):
            self.training = bar


def _seconds(clock: str) -> int:
    seconds = 0
    for part in clock.split(":"):
        seconds = seconds * 60 + int(part)
    return seconds
