"""Making text from logs and configs safe to show in any of the report's formats."""

import re

# XML allows few of these, and terminals and browsers obey some: escape codes, and reordering of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CUT = " [cut; report.json has the rest]"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(line.strip() for line in text.splitlines()).strip())


def shortened(text: str, size: int) -> str:
    """Return the first `size` bytes of the text, with a mark if there were more."""
    data = text.encode(errors="backslashreplace")
    return text if len(data) <= size else (data[:size].decode(errors="ignore") + _CUT).lstrip()
