"""Finished videos by content. A receipt, written last, says what became of one source under one encoding."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from seatrial.config.encoding import BadVideoError, Encoding, Facts
from seatrial.files import file_digest, value_digest
from seatrial.inputs.dataset.output.disk import move, scratch
from seatrial.inputs.dataset.output.entries import Linked
from seatrial.inputs.dataset.source.manifest import Manifest
from seatrial.inputs.dataset.text import counted
from seatrial.inputs.dataset.workers import each, spare_core
from seatrial.inputs.video.transcode import process

FORMAT = 1


class Job(NamedTuple):
    source: str
    digest: str
    size: int
    mtime: int
    encoding: Encoding

    @classmethod
    def of(cls, source: str, manifest: Manifest, encoding: Encoding) -> "Job":
        return cls(source, manifest.digests[source], *manifest.stamps[source][:2], encoding)

    @property
    def key(self) -> str:
        return value_digest([self.digest, self.encoding])[:32]


class Receipt(NamedTuple):
    facts: Facts | None = None
    fault: str = ""
    """Why the video is bad, if it has no facts."""
    digest: str = ""
    """Of the encoded file; empty if the source is used as it is."""
    size: int = 0
    mtime: int = 0


class Store(NamedTuple):
    folder: Path

    def video(self, receipt: Receipt) -> Path:
        return self.folder / f"videos/{receipt.digest[:2]}/{receipt.digest[:32]}"

    def receipt(self, job: Job) -> Receipt | None:
        try:
            data = json.loads(self._receipt_file(job).read_bytes())
            facts, *rest = data["receipt"]
            return Receipt(facts and Facts(*facts), *rest) if data["format"] == FORMAT else None
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def outstanding(self, jobs: Iterable[Job], suspects: Collection[str] = ()) -> list[Job]:
        """Those not done. A bad video is tried again, since the fault may have been a lack of memory."""
        todo = []
        for job in jobs:
            receipt = self.receipt(job)
            if receipt is None or receipt.fault:
                todo.append(job)
            elif not self.intact(receipt, suspects):
                self.video(receipt).unlink(missing_ok=True)
                todo.append(job)
        return todo

    def intact(self, receipt: Receipt, suspects: Collection[str] = ()) -> bool:
        if not receipt.digest:
            return True
        video = self.video(receipt)
        try:
            found = video.stat()
            untouched = found.st_mtime_ns == receipt.mtime and receipt.digest not in suspects
            return found.st_size == receipt.size and (untouched or file_digest(video) == receipt.digest)
        except FileNotFoundError:
            return False

    def usable(self, folder: Path, job: Job, receipt: Receipt) -> Linked:
        """The encoded video, or the source in `folder` if that suits as it is."""
        if receipt.digest:
            return Linked(self.video(receipt), receipt.digest, receipt.mtime)
        return Linked(folder / job.source, job.digest, job.mtime)

    def keep_only(self, receipts: Iterable[Receipt]) -> None:
        wanted = {self.video(receipt) for receipt in receipts}
        for video in set(self.folder.glob("videos/*/*")) - wanted:
            video.unlink()

    def fill(self, folder: Path, jobs: Sequence[Job], cores: int, threads: int = 1) -> list[Receipt | None]:
        """Do the jobs, whose sources lie in `folder`; None for a source that changed since it was hashed."""
        with scratch(self.folder / "partial") as work:
            return each(partial(self._do, folder, work, threads), jobs, cores, "transcoding")

    def _do(self, folder: Path, work: Path, threads: int, job: Job) -> Receipt | None:
        source, output = folder / job.source, work / str(os.getpid())
        try:
            facts, encoded = process(source, output, job.encoding, threads, spare_core)
            receipt = Receipt(facts)
        except BadVideoError as error:
            encoded, receipt = False, Receipt(fault=str(error))
        # Also proves that the file could be read: a failing disk is not a bad video.
        if file_digest(source) != job.digest:
            return None
        if encoded:
            written = output.stat()
            receipt = Receipt(facts, "", file_digest(output), written.st_size, written.st_mtime_ns)
            move(output, self.video(receipt))
        output.write_text(json.dumps({"format": FORMAT, "receipt": receipt}))
        move(output, self._receipt_file(job))
        return receipt

    def _receipt_file(self, job: Job) -> Path:
        key = job.key
        return self.folder / f"receipts/{key[:2]}/{key}.json"


def largest_first(jobs: Iterable[Job]) -> list[Job]:
    """Each job once, ordered so that no core is left alone with a long clip at the end."""
    return sorted({(job.digest, job.encoding): job for job in jobs}.values(), key=lambda job: -job.size)


def threads_for(videos: int, cores: int) -> int:
    """From all of a set's videos, not those still to do: x264 writes its thread count into each file."""
    return max(1, -(-cores // max(1, videos)))


def tally(receipts: Iterable[Receipt | None], reused: int) -> str:
    kinds = Counter("changed" if r is None else "bad" if r.fault else bool(r.digest) for r in receipts)
    extra = (("linked", kinds[False]), ("corrupt", kinds["bad"]), ("changed meanwhile", kinds["changed"]))
    parts = [f"transcoded {counted(kinds[True], 'clip')}", f"reused {reused:,}"]
    return ", ".join(parts + [f"{word} {count:,}" for word, count in extra if count])
