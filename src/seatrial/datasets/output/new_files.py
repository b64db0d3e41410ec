"""Creating a tree's files in a scratch folder, from which they are then moved into place."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

from seatrial.datasets.output.entries import Copied, Entry, Made
from seatrial.datasets.workers import each_in_groups
from seatrial.errors import InputError
from seatrial.files import file_digest

_FICLONE = 0x40049409
"""Linux's request for a reflink: a copy that shares its blocks with the original until either is written."""
_BLOCK_BYTES = 1 << 20
_CANNOT_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP)


class ChangedMeanwhileError(InputError):
    def __init__(self, files: list[Path]) -> None:
        super().__init__(f"{files[0]} changed while it was being copied. Run this again.")
        self.files = files


def create_files(
    files: Mapping[str, Entry],
    folder: Path,
    cores: int,
    *,
    present: Mapping[str, str] | None = None,
    hard_links: bool = False,
) -> dict[str, str]:
    """Create the files under a new folder, and return the digest of each.

    `present` has the digests of the files that the destination holds already. Those are not created again.
    """
    present, digests, copies = present or {}, {}, {}
    for parent in {os.path.dirname(path) for path in files}:  # noqa: PTH120 (quicker for 100,000 paths)
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for path, entry in files.items():
        if not isinstance(entry, Copied):
            digests[path] = _create(entry, folder / path, present.get(path))
        elif entry.digest == present.get(path):
            digests[path] = entry.digest
        else:
            copies[path] = entry
    copied = each_in_groups(partial(_duplicate, folder, hard_links), list(copies.items()), cores, "copying")
    digests.update(zip(copies, copied, strict=True))
    if changed := [entry.file for path, entry in copies.items() if entry.digest not in ("", digests[path])]:
        raise ChangedMeanwhileError(changed)
    return {path: digests[path] for path in files}


def _create(entry: Entry, target: Path, present: str | None) -> str:
    if isinstance(entry, Made):
        entry.write(target)
        return file_digest(target)
    assert not isinstance(entry, Copied)
    content = entry if isinstance(entry, bytes) else entry()
    digest = hashlib.sha256(content).hexdigest()
    if digest != present:
        with target.open("xb") as file:
            file.write(content)
    return digest


def _duplicate(folder: Path, hard_links: bool, item: tuple[str, Copied]) -> str:
    path, entry = item
    if hard_links and entry.linkable:
        return _hard_link(entry.file, folder / path)
    return _copy(entry.file, folder / path)


def _copy(source: Path, target: Path) -> str:
    """Make a file that shares no later write with its source, and return its digest."""
    with source.open("rb") as original, target.open("xb") as copy:
        if _reflink(original, copy):
            return file_digest(target)
        digest = hashlib.sha256()
        while block := original.read(_BLOCK_BYTES):
            digest.update(block)
            copy.write(block)
        return digest.hexdigest()


def _reflink(original: BinaryIO, copy: BinaryIO) -> bool:
    """Copy without using space, as XFS, Btrfs and ZFS can. Return False where the system cannot."""
    try:
        fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def _hard_link(source: Path, target: Path) -> str:
    try:
        target.hardlink_to(source.resolve(strict=True))
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        raise InputError(
            f"No hard link to {source} can be made: {error.strerror}. "
            "Write to the file system that holds it, or turn hard links off, so that it is copied."
        ) from None
    return file_digest(target)
