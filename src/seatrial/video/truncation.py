"""Whether a file is as long as its container says. Demuxers take an early end for a normal one."""

import os
from pathlib import Path
from typing import BinaryIO

MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"sidx", b"mfra", b"uuid")
EBML = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
RIFF_UNKNOWN_SIZE = 0xFFFFFFFF


def missing_bytes(path: Path) -> int:
    """Return how many bytes an MP4, MOV, Matroska, WebM or AVI file declares beyond its end."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(8)
        if start[:4] == EBML:
            declared = _matroska_end(file)
        elif start[:4] == b"RIFF":
            declared = _riff_end(file, size)
        else:
            declared = _mp4_end(file, size)
    return max(0, declared - size)


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        if length == 1:
            length = int.from_bytes(header[8:])
        if header[4:8] not in MP4_BOXES or length < 8:
            break
        end += length
    return end


def _riff_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(8)
        length = int.from_bytes(header[4:], "little")
        if header[:4] != b"RIFF" or length == RIFF_UNKNOWN_SIZE:
            break
        end += 8 + length
    return end


def _matroska_end(file: BinaryIO) -> int:
    file.seek(len(EBML))
    file.seek(_ebml_size(file), os.SEEK_CUR)
    if file.read(4) != MATROSKA_SEGMENT:
        return 0
    return _ebml_size(file) + file.tell()


def _ebml_size(file: BinaryIO) -> int:
    """Read a variable-length size, or 0 for the "unknown" that live recordings write."""
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    mask = (1 << 7 * width) - 1
    value = int.from_bytes(first + file.read(width - 1)) & mask
    return 0 if value == mask or width > 8 else value
