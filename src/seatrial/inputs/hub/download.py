"""Fetching an asset's files into the standard hub cache.

The hub client's own download starts afresh after a kill and does not check the hash, so the bytes are
streamed here, through the client's session, and take their place in the cache only once verified.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from huggingface_hub import get_session
from huggingface_hub.utils import hf_raise_for_status
from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress, TaskID, TransferSpeedColumn

from seatrial.errors import InputError
from seatrial.files import replacing, write_atomic
from seatrial.inputs.caches import hub_cache
from seatrial.inputs.hub.assets import AssetRecord, has_hash, unstaged_files
from seatrial.inputs.hub.client import Hub

log = logging.getLogger(__name__)

_CONNECTIONS = 8
_READ_TIMEOUT = 120


def download(hub: Hub, record: AssetRecord, cache: Path) -> None:
    names = unstaged_files(record, cache)
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not names) as progress:
        task = progress.add_task(escape(record.request.repo), total=sum(record.files[n][0] for n in names))
        pool = ThreadPoolExecutor(_CONNECTIONS)
        try:
            fetched = list(
                pool.map(lambda name: _Transfer(hub, record, cache, name, progress, task).stage(), names)
            )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    for ref in record.refs(cache):
        write_atomic(ref, record.commit)
    if wrong := unstaged_files(record, cache):
        raise InputError(
            f"{record.request.repo}: {wrong[0]} changed in {cache} while it was staged. Run again."
        )
    log.info(
        "%s: fetched %d of %d files at %s",
        record.request.repo,
        sum(fetched),
        len(record.files),
        record.commit,
    )


class _Transfer:
    def __init__(
        self, hub: Hub, record: AssetRecord, cache: Path, name: str, progress: Progress, task: TaskID
    ) -> None:
        self.hub, self.record, self.cache, self.name = hub, record, cache, name
        self.progress, self.task = progress, task
        self.size, self.hash = record.files[name]
        self.blob = record.blob(cache, name)
        self.partial = self.blob.with_name(f"{self.blob.name}.incomplete")
        self.counted = 0

    def stage(self) -> bool:
        """Whether the file had to be fetched."""
        if ".." in Path(self.name).parts or self.name.startswith("/") or not self.hash.isalnum():
            raise InputError(f"{self.record.request.repo}: {self.name!r} cannot be a file of a hub repo.")
        self.blob.parent.mkdir(parents=True, exist_ok=True)
        # The hub client's own lock, so that other programs may share the cache.
        with FileLock(hub_cache(self.cache) / ".locks" / self.blob.parents[1].name / f"{self.hash}.lock"):
            needed = not (self.blob.is_file() and has_hash(self.blob, self.hash))
            if needed:
                self.fetch()
            pointer = self.record.snapshot(self.cache) / self.name
            with replacing(pointer) as link:
                link.symlink_to(os.path.relpath(self.blob, pointer.parent))
        self.count(self.size)
        return needed

    def fetch(self) -> None:
        for _ in range(2):
            self.hub.ask(self.record.request, self.stream, self.received)
            if self.received() == self.size and has_hash(self.partial, self.hash):
                self.partial.replace(self.blob)
                return
            self.partial.unlink()
        raise InputError(
            f"{self.record.request.repo}: {self.name} twice arrived with another size or hash than the hub "
            "lists. Check any proxy or mirror between you and the hub."
        )

    def received(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def stream(self) -> None:
        with self.partial.open("ab") as file:
            if file.tell() >= self.size:
                return
            headers = self.hub.headers | ({"Range": f"bytes={file.tell()}-"} if file.tell() else {})
            url = self.hub.url(self.record, self.name)
            with get_session().stream(
                "GET", url, headers=headers, timeout=_READ_TIMEOUT, follow_redirects=True
            ) as response:
                hf_raise_for_status(response)
                if response.status_code != 206:
                    file.truncate(0)
                    file.seek(0)
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    self.count(file.tell())
            file.flush()
            os.fsync(file.fileno())

    def count(self, done: int) -> None:
        self.progress.advance(self.task, done - self.counted)
        self.counted = done
