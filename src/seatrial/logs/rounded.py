"""Step numbers that a trainer abbreviates once they are large, as in `1K` for any step from 1000 to 1499."""

import re

from seatrial.logs.numbers import read_count

_ROUNDED = re.compile(r"(\d{1,4}(?:\.(\d{1,3}))?)([kKM])")
_UNITS = {"k": 1000, "K": 1000, "M": 1_000_000}


class RoundedCounter:
    """Continues the spacing of the exact steps, as far as the rounded number allows."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._spacing = 0

    def read(self, text: str | None) -> int | None:
        step = read_count(text)
        if step is not None:
            if step > (self._last or 0):
                self._spacing = step - (self._last or 0)
        elif match := _ROUNDED.fullmatch(text or ""):
            step = self._estimate(match)
        else:
            return None
        self._last = step
        return step

    def _estimate(self, match: re.Match[str]) -> int:
        unit = _UNITS[match[3]]
        printed, error = round(float(match[1]) * unit), unit // 10 ** len(match[2] or "") // 2
        if self._last is None or self._last > printed + error:
            return printed
        if self._spacing and abs(self._last + self._spacing - printed) <= error:
            return self._last + self._spacing
        # With no spacing to go by, each line is still a step of its own.
        return min(max(printed, self._last + 1), printed + error)
