"""Numbers as trainers print them."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

_NO_VALUE = r"none|null|nil|n/a|<na>|undefined"
_NOT_FINITE = r"[qs]?nan[qs]?|inf(?:inity)?|∞|\d\.#\w*"
# A digit that follows a letter is part of a name, as in `np.float32(0.25)`.
_NUMBER = re.compile(
    rf"(?P<word>[-+]?(?<![a-z_])(?:{_NOT_FINITE}|(?P<none>{_NO_VALUE}))(?![a-z_]))"
    r"|[-+]?(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
NO_NUMBER = re.compile(rf"[-+]?(?<![\w.])(?:{_NOT_FINITE}|{_NO_VALUE})(?![a-z_])", re.IGNORECASE)
"""What is printed where a finite number should be."""


def read_number(text: str | None, absent: float | None = None) -> float | None:
    """Return the number in `0.25`, `'2.5e-01',` or `tensor(nan)`, and `absent` for `None` and its like."""
    match = _NUMBER.search(text.replace("\N{MINUS SIGN}", "-")) if text else None
    if match is None:
        return None
    if match["word"]:
        return absent if match["none"] else math.nan
    return float(match[0])


def read_only_number(text: str) -> float | None:
    """Like `read_number`, but None for a text with several, such as `3/4` or `0,85`. `1,234.5` is one."""
    text = _GROUPED.sub(lambda match: match[0].replace(",", ""), text)
    return read_number(text) if len(_NUMBER.findall(text)) == 1 else None


def read_count(text: str | None) -> int | None:
    digits = (text or "").strip().replace(",", "")
    return int(digits) if digits.isdecimal() and len(digits) <= 12 else None


def resolution_of(value: float, lines: Iterable[str]) -> float | None:
    """Return the place value of the last digit with which these lines print `value`: 0.01 for `0.25`."""
    printed = (match[0] for line in lines for match in _NUMBER.finditer(line[:2000]) if not match["word"])
    return min(
        (
            10.0 ** int(Decimal(text).as_tuple().exponent)
            for text in printed
            if float(text) == value and len(text) < 30
        ),
        default=None,
    )
