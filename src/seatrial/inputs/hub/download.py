"""Fetching an asset's files into the standard hub cache.

The hub client's own download starts afresh after a kill and, without Xet, takes one stream and checks no
hash. So the bytes are streamed here, through the client's session, and take their place once verified.
"""

import logging
import os
import re
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock
from huggingface_hub.errors import HfHubHTTPError
from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from seatrial import owned
from seatrial.errors import InputError
from seatrial.files import stamp_of
from seatrial.inputs.caches import hub_cache
from seatrial.inputs.hub import partial
from seatrial.inputs.hub.assets import AssetRecord, has_hash, mark_verified, unstaged_files
from seatrial.inputs.hub.client import Hub
from seatrial.inputs.hub.partial import Partial
from seatrial.inputs.hub.storage import Storage

log = logging.getLogger(__name__)

CONNECTIONS = 16
SMALLEST_PIECE, LARGEST_PIECE = 8 << 20, 64 << 20
_WRITTEN_AT_ONCE = 1 << 20
_HASH_EVERY_SECONDS = 0.05


def download(hub: Hub, record: AssetRecord, cache: Path) -> None:
    """Fetch the files of an asset that the cache lacks or holds damaged."""
    repo = record.request.repo
    for name, (_, expected) in record.files.items():
        if ".." in name.split("/") or name.startswith("/") or not expected.isalnum():
            raise InputError(f"{repo}: {name!r} cannot be a file of a hub repo.")
    # The lock only spares two pipelines the same download; nothing goes wrong where it does nothing.
    with FileLock(hub_cache(cache) / ".locks" / record.request.folder_name / "seatrial.lock"):
        storage = Storage(record, cache)
        transfers = _transfers(hub, record, cache)
        try:
            _run(hub, transfers, storage, repo)
        finally:
            mark_verified(record, cache, {name: t.stamp for t in transfers if t.stamp for name in t.names})
    storage.put_refs()
    if wrong := unstaged_files(record, cache):
        raise InputError(f"{repo}: {wrong[0]} changed in {cache} while it was staged. Run again.")
    fetched = sum(len(transfer.names) for transfer in transfers if transfer.file)
    log.info("%s: fetched %d of %d files at %s", repo, fetched, len(record.files), record.commit)


def _transfers(hub: Hub, record: AssetRecord, cache: Path) -> list["_Transfer"]:
    """Return one transfer for each content that is lacking, the largest first."""
    names, leftovers = defaultdict(list), defaultdict(list)
    for name in unstaged_files(record, cache):
        names[record.files[name]].append(name)
    for path in (record.storage(cache) / "blobs").glob(partial.PATTERN):
        leftovers[path.name.partition(".")[0]].append(path)
    return [
        _Transfer(hub, record, cache, names[size, expected], leftovers[expected])
        for size, expected in sorted(names, reverse=True)
    ]


def _run(hub: Hub, transfers: list["_Transfer"], storage: Storage, title: str) -> None:
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with (
        Progress(*columns, console=Console(stderr=True), disable=not transfers) as progress,
        ThreadPoolExecutor(CONNECTIONS) as pieces,
        ThreadPoolExecutor(CONNECTIONS) as files,
    ):
        task = progress.add_task(escape(title), total=sum(transfer.size for transfer in transfers))
        running = {files.submit(transfer.stage, storage, pieces) for transfer in transfers}
        try:
            while running:
                done, running = wait(running, partial.HEARTBEAT_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                progress.update(task, completed=sum(transfer.heartbeat() for transfer in transfers))
        except BaseException:
            hub.cancel()
            files.shutdown(cancel_futures=True)
            raise


class _Transfer:
    """One content, and the names that it has in the repo."""

    def __init__(
        self, hub: Hub, record: AssetRecord, cache: Path, names: list[str], leftovers: list[Path]
    ) -> None:
        self.hub, self.record, self.cache, self.names, self.leftovers = hub, record, cache, names, leftovers
        self.size, self.hash = record.files[names[0]]
        self.blob = record.blob(cache, names[0])
        self.url = self.address = hub.url(record, names[0])
        """`address` becomes the storage URL to which the hub redirects. The rate limit does not count it."""
        self.file: Partial | None = None
        self.stamp: list[int] | None = None

    def heartbeat(self) -> int:
        """Show other processes that the file is in use, and return how many bytes have arrived."""
        if self.stamp or not self.file:
            return self.size if self.stamp else 0
        with suppress(FileNotFoundError):
            os.utime(partial.own_name(self.blob))
        return sum(self.file.received)

    def stage(self, storage: Storage, pieces: ThreadPoolExecutor) -> None:
        if not (self.blob.is_file() and has_hash(self.blob, self.hash)):
            self._fetch(storage, pieces)
        stamp = stamp_of(self.blob)
        for name in self.names:
            storage.put_link(name)
        self.stamp = stamp

    def _fetch(self, storage: Storage, pieces: ThreadPoolExecutor) -> None:
        own, piece_size = partial.own_name(self.blob), max(1, self.size)
        partial.take_over(self.leftovers, own)
        if self.size > 2 * SMALLEST_PIECE and self.hub.ask(self.record.request, self._serves_ranges):
            piece_size = min(max(SMALLEST_PIECE, self.size // (4 * CONNECTIONS)), LARGEST_PIECE)
        for _ in range(2):
            with closing(Partial(own, self.size, self.hash, piece_size)) as self.file:
                self._fill(self.file, pieces)
                verified = self.file.finish()
            # A process that was stopped for a while may find that another has taken its file.
            with suppress(FileNotFoundError):
                if verified:
                    storage.put_blob(own, self.names)
                    return
                owned.remove(own)
        raise InputError(
            f"{self.record.request.repo}: {self.names[0]} twice arrived with another size or hash than the "
            "hub lists. Check any proxy or mirror between you and the hub."
        )

    def _serves_ranges(self) -> bool:
        with self.hub.get(self.url, "0-0") as response:
            self.address = str(response.url)
            return bool(response.headers.get("Content-Range") == f"bytes 0-0/{self.size}")

    def _fill(self, file: Partial, pieces: ThreadPoolExecutor) -> None:
        def fill(index: int) -> None:
            self.hub.ask(self.record.request, lambda: self._stream(file, index), lambda: file.received[index])

        file.begin()
        lacking = [index for index in range(len(file.pieces)) if file.missing(index)]
        if len(file.pieces) == 1 and lacking:
            fill(0)
            return
        running: set[Future[None]] = {pieces.submit(fill, index) for index in lacking}
        try:
            while running:
                done, running = wait(running, _HASH_EVERY_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                file.hash_arrived()
        finally:
            # No thread may write once the file is closed.
            wait([future for future in running if not future.cancel()])

    def _stream(self, file: Partial, index: int) -> None:
        address = self.address
        try:
            self._receive(file, index, address)
        except HfHubHTTPError as error:
            if address == self.url or error.response.status_code not in (400, 401, 403, 404, 410):
                raise
            self._receive(file, index, self.url)  # a signed address expires within the hour

    def _receive(self, file: Partial, index: int, address: str) -> None:
        wanted, alone = file.missing(index), len(file.pieces) == 1
        if not wanted:
            return
        span = f"{wanted.start}-{'' if alone else wanted.stop - 1}"
        with self.hub.get(address, None if span == "0-" else span) as response:
            start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            if alone and not start:
                file.start_over()
            elif not start or int(start[1]) != wanted.start:
                raise InputError(
                    f"{self.record.request.repo}: the wrong part of {self.names[0]} arrived. "
                    "Check any proxy or mirror between you and the hub."
                )
            if not alone:
                self.address = str(response.url)
            chunks, held = [], 0
            try:
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    held += len(chunk)
                    if alone or held >= _WRITTEN_AT_ONCE:
                        data, chunks, held = b"".join(chunks), [], 0
                        file.append(index, data)
                        self.hub.pause(0)
                    if alone:
                        file.hash_arrived()
            finally:
                file.append(index, b"".join(chunks))
