"""Carries what the trainer's processes read from their nodes into the attempt's reads.json.

The processes of a node share one log on its own disk. The node's first agent forwards each new line to the
attempt's folder. The supervisor takes the digests, so a file is hashed once however many ranks read it.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial import owned
from seatrial.errors import InputError
from seatrial.files import is_lfs_pointer
from seatrial.job.reads_ledger import Ledger, mounts_of
from seatrial.probe.reads import READ, TINY, VARIABLE, Options
from seatrial.runs.attempt import Attempt
from seatrial.runs.reads import READS_FILE, Reads
from seatrial.runs.spec import Spec

_POLL_SECONDS = 1
_FORWARDED = "reads-{node}.log"


def trainer_variables(spec: Spec, log: Path) -> dict[str, str]:
    """Return the variable that makes each of the trainer's Python processes write to `log`."""
    if spec.origin is None or not spec.records_reads:
        return {}
    folders = spec.origin.folders
    watched = [Path(folder) for folder, kind in folders.items() if kind != "left_out"]
    # The probe cannot leave out a folder and watch one inside it. It reports both, and the ledger filters.
    left_out = [
        folder
        for folder, kind in folders.items()
        if kind == "left_out" and not any(each.is_relative_to(folder) for each in watched)
    ]
    # All else in a container is the image's, which its digest covers.
    inside = list(mounts_of(spec)) if spec.container else ["/"]
    options = Options(
        log=str(log),
        inside=inside,
        left_out=left_out,
        release=[folder for folder, kind in folders.items() if kind in ("release", "repository")],
        not_imported=[folder for folder, kind in folders.items() if kind == "other_copy"],
    )
    return {VARIABLE: json.dumps(options)}


@contextmanager
def forwarding(log: Path, folder: Path, node_rank: int) -> Iterator[None]:
    """Keep copying the new lines of a node's log into `folder`, the attempt's or a further start's."""
    source, seen = _Tail(log), set[bytes]()

    def forward() -> None:
        if lines := [line for line in dict.fromkeys(source.new_lines()) if line not in seen]:
            with owned.open_in_place(folder / _FORWARDED.format(node=node_rank)) as file:
                file.write(b"".join(line + b"\n" for line in lines))
            seen.update(lines)

    with _repeating(forward):
        yield


@contextmanager
def recording(attempt: Attempt) -> Iterator[None]:
    """Keep the attempt's reads.json up to date while its trainer, or a further start, runs."""
    if attempt.spec.origin is None:
        yield
        return
    path, tails = attempt.folder / READS_FILE, dict[Path, _Tail]()
    Reads().save(path)
    ledger = Ledger(attempt.spec, attempt.spec.origin, started_ns=path.stat().st_ctime_ns)
    ledger.add_named_files()
    ledger.reads().save(path)

    def collect() -> None:
        for log in attempt.folder.rglob(_FORWARDED.format(node="*")):
            tails.setdefault(log, _Tail(log))
        if ledger.add_lines([line for tail in tails.values() for line in tail.new_lines()]):
            ledger.reads().save(path)

    def finish() -> None:
        ledger.finish()
        ledger.reads().save(path)
        for log in tails:
            owned.discard(log)

    try:
        with _repeating(collect):
            yield
    finally:
        _guarded(finish)


def pointers_read(attempt: Attempt) -> list[str]:
    """Return the release's git-LFS pointers that the trainer has opened. Call it while `recording`."""
    origin, logs = attempt.spec.origin, attempt.folder.glob(_FORWARDED.format(node="*"))
    if origin is None:
        return []
    lines = (os.fsdecode(line).split("\t") for log in logs for line in _Tail(log).new_lines())
    opened = {line[1] for line in lines if line[0] in (READ, TINY) and len(line) > 1}
    of_the_release = [path for path in opened if origin.folder_around(path)[1] == "release"]
    return sorted(path for path in of_the_release if is_lfs_pointer(Path(path)))


class _Tail:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_lines(self) -> list[bytes]:
        """Return the whole lines that the file has gained."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole = file.read().rpartition(b"\n")[0]
        except FileNotFoundError:
            return []
        if not whole:
            return []
        self._offset += len(whole) + 1
        return whole.split(b"\n")


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` in a thread at intervals, and once more when the block is left."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(_POLL_SECONDS):
            _guarded(action)
        _guarded(action)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _guarded(action: Callable[[], None]) -> None:
    """A full disk must not end the training. Nothing is printed: it could pass for the trainer's output."""
    try:
        action()
    except (OSError, InputError):
        return
