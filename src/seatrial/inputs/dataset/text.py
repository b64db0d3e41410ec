"""Text files and file names as people save them."""

import json
import unicodedata
from pathlib import Path
from typing import Any

from seatrial.errors import InputError


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file, with plain line ends."""
    from bs4 import UnicodeDammit  # slow to import, and a rerun with nothing to do reads no text

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON ({error}). Correct it or fetch it again.") from None


def tidy(name: str) -> str:
    """One spelling for accents, which macOS stores decomposed, and no bytes that are not text."""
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
    """Keeps a spreadsheet from taking a name for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t")) else text
