"""The tqdm bar that counts training steps, among the other bars of a log."""

import math
import re
from dataclasses import dataclass

from seatrial.config.logs import Bar

BAR = r"\d%\|[^|]*\| *(?P<step>\d{1,12})/(?P<total>\d{1,12}) \[(?P<clock>\d{1,6}(?::\d\d){1,2})<[^\]]*"
_MOST_BARS = 64


@dataclass
class _Drawn:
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
    """Bars are told apart by their totals only if the format asks for the training bar to be found."""

    def __init__(self, bar: Bar, total: int | None) -> None:
        self._pattern = re.compile(rf"^\s*{re.escape(bar.description)}:? *\d{{0,2}}{BAR}")
        self._total, self._find = total, bar.find and total is None
        self._bars: dict[int | None, _Drawn] = {}
        self._latest: _Drawn | None = None
        self._losses = False
        self.training = _Drawn(0)

    @property
    def is_certain(self) -> bool:
        """Tell whether the bar that is followed is known to be the one that counts training steps."""
        if not self._find:
            return self._total is not None
        return bool(self.training.loss_lines) or (self._losses and len(self._bars) == 1)

    def saw_loss(self) -> None:
        self._losses = True
        if self._find and self._latest:
            self._latest.saw_line()
            self._choose(self._latest)
            self._latest = None

    def read(self, text: str, resumed_from: int) -> bool:
        """Read a line, and tell whether it shows a new training step."""
        match = self._pattern.search(text)
        if not match or self._total not in (None, total := int(match["total"])):
            return False
        key, step = total if self._find else None, int(match["step"])
        if key not in self._bars and len(self._bars) >= _MOST_BARS:
            del self._bars[next(old for old, bar in self._bars.items() if bar is not self.training)]
        bar = self._latest = self._bars.setdefault(key, _Drawn(total))
        # tqdm takes the bar away to print a line, and then draws it again just as it was.
        if self._find and match[0].strip() == bar.text:
            bar.saw_line()
        # A resumed bar jumps to the restored step at once, which is no new step.
        advanced, bar.text = step > max(bar.step, resumed_from), match[0].strip()
        if advanced:
            parts = match["clock"].split(":")[::-1]
            bar.step, bar.seconds = step, sum(int(part) * 60**power for power, part in enumerate(parts))
        self._choose(bar)
        return advanced and bar is self.training and (self.is_certain or not self._find)

    def _choose(self, bar: _Drawn) -> None:
        if (bar.loss_lines, bar.seconds) >= (self.training.loss_lines, self.training.seconds):
            self.training = bar
