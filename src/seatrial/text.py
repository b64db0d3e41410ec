"""Small pieces of wording that messages and reports share."""

from collections.abc import Iterable

_PLURAL_IN_ES = ("s", "x", "ch", "sh")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun: "1 batch", "1,200 batches". Pass `plural` for an irregular noun."""
    if number == 1:
        return f"1 {noun}"
    if plural is None:
        takes_es = noun.endswith(_PLURAL_IN_ES) and not noun.endswith("epoch")
        plural = noun + ("es" if takes_es else "s")
    return f"{number:,} {plural}"


def some(names: Iterable[object], most: int = 5, noun: str | None = None) -> str:
    """Name the first `most` and count the rest: "a, b and 3 more", or with a noun "a and 1 more tensor"."""
    texts = [str(name) for name in names]
    named, rest = ", ".join(texts[:most]), len(texts) - most
    if rest <= 0:
        return named
    more = counted(rest, f"more {noun}") if noun else f"{rest:,} more"
    return f"{named} and {more}"


def spreadsheet_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, even in quotes."""
    if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{text}"
    return text
