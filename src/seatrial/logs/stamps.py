"""Time stamps, which often have no year and never have a zone."""

import re
from contextlib import suppress
from datetime import datetime

_NO_YEAR = 4
"""The year of a stamp that has none. It is a leap year, so that 29 February can be read."""
_COMMON_AND_LEAP_YEAR = (2023, 2024)


def read_stamp(pattern: re.Pattern[str], text: str) -> datetime | None:
    match = pattern.search(text)
    if not match:
        return None
    try:
        month, day, hour, minute, second = match.group("month", "day", "hour", "minute", "second")
        year = int(match["year"] or _NO_YEAR) if "year" in pattern.groupindex else _NO_YEAR
        whole, micro = divmod(round(float(second.replace(",", ".")) * 1e6), 1_000_000)
        return datetime(year, int(month), int(day), int(hour), int(minute), whole, micro)
    except (ValueError, TypeError, AttributeError, OverflowError):
        return None


def seconds_between(start: datetime, end: datetime) -> float:
    """Return the time from `start` to `end`. A missing year is the one that brings the two closest."""
    if _NO_YEAR not in (start.year, end.year) or (start.year, start.month) == (end.year, end.month):
        return (end - start).total_seconds()
    if start.year != _NO_YEAR:
        return -seconds_between(end, start)
    gaps = []
    end_years = _COMMON_AND_LEAP_YEAR if end.year == _NO_YEAR else (end.year,)
    for year in end_years:
        for earlier in (year - 1, year, year + 1):
            with suppress(ValueError):  # 29 February, in a year that has none
                gaps.append((end.replace(year=year) - start.replace(year=earlier)).total_seconds())
    return min(gaps, key=abs, default=float("inf"))
