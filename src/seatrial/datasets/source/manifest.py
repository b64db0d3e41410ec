"""File digests with the stat values that vouch for them, so that only touched files are hashed again."""

import hashlib
import json
import marshal
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from seatrial.errors import InputError
from seatrial.files import file_digest, stamp_of, value_digest, write_atomic

FORMAT = 1
MAX_DEPTH = 32
HASHED_IN_THREADS = 1 << 18
ZARR_FILES = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
"""The only hidden files that are data."""

Stamp = tuple[int, int, int]
"""Size, mtime and ctime. The ctime shows an edit whose mtime was put back."""
Stamps = dict[str, Stamp]
Listings = dict[str, list[str]]
"""Every name in each folder, in the order in which the system gave them."""


def stamp(path: Path) -> Stamp:
    size, modified, changed = stamp_of(path)
    return size, modified, changed


def scan(folder: Path, wanted: Callable[[str], bool] | None = None, seen: Listings | None = None) -> Stamps:
    """Return every visible file under `folder` by its relative path. Links are followed, unless dangling.

    `seen` receives the listing of each folder, unless there is a dangling link, which might come to life.
    """
    stamps: Stamps = {}
    listings: Listings = {}
    dangling = []

    def visit(prefix: str, above: tuple[tuple[int, int], ...]) -> None:
        if len(above) > MAX_DEPTH:
            raise InputError(f"{folder / prefix} is nested more than {MAX_DEPTH} deep. Flatten the dataset.")
        below = []
        # A descriptor spares the kernel a walk down the whole path for each file.
        descriptor = os.open(folder / prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            listings[prefix] = os.listdir(descriptor)  # noqa: PTH208
            for name in sorted(listings[prefix]):
                if name[0] == "." and name not in ZARR_FILES:
                    continue
                try:
                    found = os.stat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    dangling.append(name)
                    continue
                if S_ISREG(found.st_mode):
                    stamps[prefix + name] = (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
                elif S_ISDIR(found.st_mode) and name not in ("__MACOSX", "lost+found"):
                    below.append((name, (found.st_dev, found.st_ino)))
        finally:
            os.close(descriptor)
        for name, identity in below:
            if identity not in above:
                visit(f"{prefix}{name}/", (*above, identity))

    top = folder.stat()
    visit("", ((top.st_dev, top.st_ino),))
    if seen is not None and not dangling:
        seen.update(listings)
    return stamps if wanted is None else {path: value for path, value in stamps.items() if wanted(path)}


def signature(stamps: Stamps) -> str:
    # Version 2 of marshal has no back-references, so equal values give equal bytes.
    return hashlib.sha256(marshal.dumps(stamps, 2)).hexdigest()


class Header(NamedTuple):
    """A manifest's first line: enough to tell that nothing changed."""

    signature: str
    content: str


def read_header(file: Path) -> Header | None:
    try:
        with file.open("rb") as lines:
            header = json.loads(lines.readline())
        return Header(header["signature"], header["content"]) if header["format"] == FORMAT else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class Manifest(NamedTuple):
    stamps: Stamps
    digests: dict[str, str]

    @classmethod
    def load(cls, file: Path) -> "Manifest":
        """An absent or damaged manifest is an empty one: it can always be made again."""
        try:
            rows = json.loads(file.read_bytes().partition(b"\n")[2]) if read_header(file) else []
            return cls({row[0]: (row[2], row[3], row[4]) for row in rows}, {row[0]: row[1] for row in rows})
        except (OSError, ValueError, LookupError, TypeError):
            return cls({}, {})

    @property
    def content(self) -> str:
        return value_digest(self.digests)

    def save(self, file: Path) -> None:
        header = {"format": FORMAT, "signature": signature(self.stamps), "content": self.content}
        rows = [(path, self.digests[path], *value) for path, value in self.stamps.items()]
        write_atomic(file, f"{json.dumps(header)}\n{json.dumps(rows)}\n")

    def touched(self, stamps: Stamps) -> list[str]:
        return [path for path, value in stamps.items() if self.stamps.get(path) != value]

    def refreshed(self, folder: Path, stamps: Stamps, threads: int = 4) -> "Manifest":
        """Return the manifest of the files as they are now."""
        fresh = _digests(folder, self.touched(stamps), stamps, threads)
        return Manifest(stamps, {path: fresh.get(path) or self.digests[path] for path in stamps})

    def after_linking(self, stamps: Stamps) -> "Manifest":
        """Accept the new ctimes that making hard links to these files has caused."""
        kept = {
            path: stamps[path] if stamps.get(path, (-1, -1))[:2] == old[:2] else old
            for path, old in self.stamps.items()
        }
        return Manifest(kept, self.digests)


def _digests(folder: Path, paths: Iterable[str], stamps: Stamps, threads: int) -> dict[str, str]:
    digests, large = {}, []
    for path in paths:
        if stamps[path][0] >= HASHED_IN_THREADS:
            large.append(path)
        else:
            with open(f"{folder}/{path}" if path[0] != "/" else path, "rb", buffering=0) as file:  # noqa: PTH123
                digests[path] = hashlib.sha256(file.read()).hexdigest()
    with ThreadPoolExecutor(threads) as pool:
        digests.update(zip(large, pool.map(lambda path: file_digest(folder / path), large), strict=True))
    return digests
