"""Text files and file names as people save them."""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial.datasets.findings import POINTER, UnreadableError
from seatrial.files import GIT_LFS_POINTER


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with plain line ends."""
    if (content := path.read_bytes()).startswith(GIT_LFS_POINTER):
        raise UnreadableError(path, POINTER, "lfs_pointer")
    if content.isascii():
        text = content.decode()
    else:
        from bs4 import UnicodeDammit  # slow to import

        text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    return _parsed(read_text(path), path, "it")


def read_json_lines(path: Path) -> Iterator[Any]:
    lines = enumerate(read_text(path).split("\n"), 1)
    return (_parsed(line, path, f"line {number}") for number, line in lines if line.strip())


def _parsed(text: str, path: Path, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(path, f"{what} is not valid JSON ({error})") from None


def tidy(name: str) -> str:
    """Return the name with composed accents, which macOS stores apart, and no bytes that are not text."""
    if name.isascii():
        return name
    return unicodedata.normalize(
        "NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    )


def stem(path: str) -> str:
    return path.rpartition(".")[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_cell(text: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t")) else text
