"""Reading a dataset's text files, and showing its file names."""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial.datasets.findings import POINTER, UnreadableError
from seatrial.files import GIT_LFS_POINTER


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, without a byte order mark, and with \\n for every line end."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        reason = f"it is not UTF-8 text (line {line} has the byte 0x{error.object[error.start]:02x})"
        raise UnreadableError(path, reason, advice="Save it as UTF-8.") from None
    if text.startswith(GIT_LFS_POINTER.decode()):
        raise UnreadableError(path, POINTER, "lfs_pointer")
    return text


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
    """Return a file name with its accents composed (macOS stores them apart) and stray bytes escaped."""
    if name.isascii():
        return name
    printable = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", printable)


def stem(path: str) -> str:
    return path.rpartition(".")[0]
