"""Files' digests, with their sizes and times, so that only files that were touched are hashed again."""

import hashlib
import json
import marshal
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from seatrial import owned
from seatrial.errors import InputError
from seatrial.files import file_digest, stamp_of, value_digest

FORMAT = 1
MAX_DEPTH = 32
HASHED_IN_THREADS = 1 << 18
"""In bytes. Handing a smaller file to a thread takes longer than hashing it."""
SYSTEM_FOLDERS = ("__MACOSX", "lost+found")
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


def scan(folder: Path, listings: Listings | None = None) -> Stamps:
    """Return every visible file under `folder` by its relative path. Links are followed, unless dangling.

    `listings` receives the names in each folder. It stays empty if a link dangles, since that link's target
    could appear without any listing changing.
    """
    scanner, top = _Scanner(folder), folder.stat()
    scanner.visit("", ((top.st_dev, top.st_ino),))
    if listings is not None and not scanner.met_dangling_link:
        listings.update(scanner.listings)
    return scanner.stamps


_FolderId = tuple[int, int]
"""A folder's device and inode, by which a loop of links is seen."""


class _Scanner:
    def __init__(self, top: Path) -> None:
        self.top = top
        self.stamps: Stamps = {}
        self.listings: Listings = {}
        self.met_dangling_link = False

    def visit(self, prefix: str, ancestors: tuple[_FolderId, ...]) -> None:
        if len(ancestors) > MAX_DEPTH:
            raise InputError(
                f"{self.top / prefix} is nested more than {MAX_DEPTH} deep. Flatten the dataset."
            )
        # A descriptor spares the kernel a walk down the whole path for each file.
        descriptor = os.open(self.top / prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            subfolders = self._read_folder(prefix, descriptor)
        finally:
            os.close(descriptor)
        for name, folder_id in subfolders:
            if folder_id not in ancestors:
                self.visit(f"{prefix}{name}/", (*ancestors, folder_id))

    def _read_folder(self, prefix: str, descriptor: int) -> list[tuple[str, _FolderId]]:
        """Stamp the files in one folder, and return its subfolders."""
        subfolders, stamps = [], self.stamps
        self.listings[prefix] = os.listdir(descriptor)
        for name in sorted(self.listings[prefix]):
            if name[0] == "." and name not in ZARR_FILES:
                continue
            try:
                found = os.stat(name, dir_fd=descriptor)
            except FileNotFoundError:
                self.met_dangling_link = True
                continue
            if S_ISREG(found.st_mode):
                stamps[prefix + name] = (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            elif S_ISDIR(found.st_mode) and name not in SYSTEM_FOLDERS:
                subfolders.append((name, (found.st_dev, found.st_ino)))
        return subfolders


def signature(stamps: Stamps) -> str:
    """Return a digest of the files' names, sizes and times."""
    # Version 2 of marshal has no back-references, so equal values give equal bytes.
    return hashlib.sha256(marshal.dumps(stamps, 2)).hexdigest()


class ManifestHeader(NamedTuple):
    """A manifest's first line: enough to tell that nothing changed."""

    signature: str
    content: str
    only_copies: bool
    """Whether the files are known to be no links to others. Only the seal of a staged tree says so."""


def read_header(file: Path) -> ManifestHeader | None:
    try:
        with file.open("rb") as lines:
            header = json.loads(lines.readline())
        if header["format"] != FORMAT:
            return None
        return ManifestHeader(header["signature"], header["content"], header.get("only_copies", False))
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

    def save(self, file: Path, *, only_copies: bool = False) -> None:
        if not owned.is_ours(file) and read_header(file):
            owned.adopt(file)
        header: dict[str, object] = {
            "format": FORMAT,
            "signature": signature(self.stamps),
            "content": self.content,
        }
        if only_copies:
            header["only_copies"] = True
        rows = [(path, self.digests[path], *value) for path, value in self.stamps.items()]
        owned.write(file, f"{json.dumps(header)}\n{json.dumps(rows)}\n")

    def touched(self, stamps: Stamps) -> list[str]:
        return [path for path, value in stamps.items() if self.stamps.get(path) != value]

    def refreshed(self, folder: Path, stamps: Stamps, threads: int = 4) -> "Manifest":
        """Return the manifest of the files as they are now."""
        fresh = _digests(folder, self.touched(stamps), stamps, threads)
        return Manifest(stamps, {path: fresh.get(path) or self.digests[path] for path in stamps})

    def after_linking(self, stamps: Stamps) -> "Manifest":
        """Accept the new ctime of files whose size and mtime are the same, as after a hard link."""
        accepted = dict(self.stamps)
        for path, (size, mtime, _) in self.stamps.items():
            if path in stamps and stamps[path][:2] == (size, mtime):
                accepted[path] = stamps[path]
        return Manifest(accepted, self.digests)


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
