"""Pictures that a table holds itself, in place of a video."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from PIL import Image

Result = TypeVar("Result")


def picture_in(cell: object) -> bytes | None:
    """Return the encoded picture in a cell, or None if the cell holds none."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def read_picture(content: bytes, read: Callable[[Image.Image], Result]) -> Result | None:
    """Return what `read` makes of an encoded picture, or None if it does not decode."""
    with (
        suppress(OSError, ValueError, Image.DecompressionBombError),
        Image.open(io.BytesIO(content)) as image,
    ):
        return read(image)
    return None
