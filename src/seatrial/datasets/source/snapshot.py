"""A quick test that a large source is unchanged. Every command makes it, so it is spread over the cores.

Like a scan, it lists each folder and reads each file's size and times, since some file systems do not change
a folder's times with its entries. Unlike a scan, it does not sort, filter or keep anything for each file.
"""

import gc
import hashlib
import json
import marshal
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from seatrial import owned
from seatrial.datasets.source.manifest import Listings, Stamps
from seatrial.datasets.workers import available_cores
from seatrial.files import value_digest

FORMAT = 1
FILES_AT_ONCE = 5000
MOST_PROCESSES = 8
_STAMP = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")

Expectation = tuple[bytes, bytes, bytes]
"""A folder, names of files in it, and the digest of their stamps. With no names, that of its listing."""


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def key_for(source: Path, settings_digest: str) -> str:
    """Return what a snapshot is valid for: one folder, and the settings that chose among its files."""
    return value_digest([str(source), settings_digest])


def save(file: Path, key: str, content: str, listings: Listings, stamps: Stamps) -> None:
    """Keep what a scan saw, with the digest of the content that the files then had."""
    checks: list[Expectation] = []
    for folder, names in listings.items():
        place = os.fsencode(folder)
        checks.append((place, b"", _digest(os.fsencode("/".join(names)))))
        files = sorted(name for name in names if folder + name in stamps)
        for start in range(0, len(files), FILES_AT_ONCE):
            part = files[start : start + FILES_AT_ONCE]
            values = marshal.dumps([stamps[folder + name] for name in part], 2)
            checks.append((place, os.fsencode("/".join(part)), _digest(values)))
    header = json.dumps({"format": FORMAT, "key": key, "content": content, "files": len(stamps)})
    owned.write(file, f"{header}\n".encode() + marshal.dumps(checks, 2))


def content_if_unchanged(file: Path, key: str, folder: Path) -> str | None:
    """Return the content digest that was saved with the snapshot, if the folder is exactly as it was then."""
    try:
        line, _, body = file.read_bytes().partition(b"\n")
        header = json.loads(line)
        if (header["format"], header["key"]) != (FORMAT, key):
            return None
        processes = min(MOST_PROCESSES, available_cores(), header["files"] // FILES_AT_ONCE + 1)
        holds = _all_hold(partial(_holds, os.fsencode(folder)), marshal.loads(body), processes)
        return str(header["content"]) if holds else None
    except (OSError, ValueError, LookupError, TypeError, EOFError):
        return None


def _holds(top: bytes, check: Expectation) -> bool:
    folder, names, expected = check
    if not names:
        return _digest(b"/".join(os.listdir(b"%s/%s" % (top, folder)))) == expected  # noqa: PTH208
    # A descriptor spares the kernel a walk down the whole path for each file.
    descriptor = os.open(b"%s/%s" % (top, folder), os.O_RDONLY | os.O_DIRECTORY)
    try:
        stat, stamp = os.stat, _STAMP
        found = [stamp(stat(name, dir_fd=descriptor)) for name in names.split(b"/")]
    finally:
        os.close(descriptor)
    return _digest(marshal.dumps(found, 2)) == expected


def _all_hold(holds: Callable[[Expectation], bool], checks: Sequence[Expectation], processes: int) -> bool:
    """Forked helpers answer by their exit status. Starting a pool would take longer than the work itself."""

    def help_with(share: int) -> None:
        with suppress(OSError, KeyboardInterrupt):
            sys.exit(not all(map(holds, checks[share::processes])))
        sys.exit(1)

    if processes > 1 and not gc.get_freeze_count():
        # Else the garbage collector would walk, and so copy, all that Snakemake has imported.
        gc.freeze()
    forking = multiprocessing.get_context("fork")
    helpers = [forking.Process(target=help_with, args=(share,)) for share in range(1, processes)]
    with ExitStack() as running:
        for helper in helpers:
            helper.start()
            running.callback(helper.join)
        own = all(map(holds, checks[::processes]))
    return own and not any(helper.exitcode for helper in helpers)
