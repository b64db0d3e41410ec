"""Transcoded videos, stored by content. A receipt, written last, says what became of one job."""

import json
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from seatrial import owned
from seatrial.datasets.output.disk import scratch
from seatrial.datasets.output.entries import Copied, Footage
from seatrial.datasets.source.manifest import Manifest, stamp
from seatrial.datasets.workers import batches_by_file, each, spare_core
from seatrial.files import file_digest, value_digest
from seatrial.text import counted
from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError, Facts, Span
from seatrial.video.transcode import Processor

FORMAT = 2
_NAME_LENGTH = 32


class VideoJob(NamedTuple):
    """What is to be done with one video, or one span of it. Digest, size and mtime are the source file's."""

    source: str
    digest: str
    size: int
    mtime: int
    encoding: Encoding
    span: Span | None = None

    @classmethod
    def of(cls, source: str, manifest: Manifest, encoding: Encoding, span: Span | None = None) -> "VideoJob":
        size, mtime, _ = manifest.stamps[source]
        return cls(source, manifest.digests[source], size, mtime, encoding, span)

    @property
    def key(self) -> str:
        # A job that is read from a shard's file has 0.0 where it had 0, and must keep its key.
        numbers = [float(number) for number in (self.encoding.fps, *(self.span or ()))]
        return value_digest([self.digest, self.encoding._replace(fps=0), numbers])[:_NAME_LENGTH]


class VideoReceipt(NamedTuple):
    facts: Facts | None = None
    fault: str = ""
    """Why the video is bad, if it has no facts."""
    digest: str = ""
    """The digest of the encoded file, whose size and mtime follow. Empty if the source is used as it is."""
    size: int = 0
    mtime: int = 0


@dataclass(frozen=True)
class Store:
    folder: Path
    moved_out: Mapping[str, Path] = field(default_factory=dict)
    """Videos that have left the store, by digest. The caller has checked their content."""

    @classmethod
    def in_cache(cls, cache: Path) -> "Store":
        """Open the store that all staged trees share. Receipts show that Seatrial made one with no mark."""
        folder = cache / "store"
        if not owned.is_ours(folder) and any(map(_read_receipt_file, folder.glob("receipts/??/*.json"))):
            owned.adopt(folder, mark_beside=True)
        return cls(owned.make_folder(owned.usable_place(folder), mark_beside=True))

    def receipt(self, job: VideoJob) -> VideoReceipt | None:
        stored = _read_receipt_file(_receipt_file(self.folder, job))
        if stored is None or stored[0] != FORMAT:
            return None
        try:
            facts, *rest = stored[1]
            return VideoReceipt(facts and Facts(*facts), *rest)
        except (ValueError, TypeError):
            return None

    def outstanding(self, jobs: Iterable[VideoJob], suspects: Collection[str] = ()) -> list[VideoJob]:
        """Return the jobs not done. A bad video is tried again: the fault may have been a lack of memory."""
        todo = []
        for job in jobs:
            receipt = self.receipt(job)
            if receipt is None or receipt.fault:
                todo.append(job)
            elif not self.is_intact(receipt, suspects):
                self.remove_videos([receipt.digest])
                todo.append(job)
        return todo

    def is_intact(self, receipt: VideoReceipt, suspects: Collection[str] = ()) -> bool:
        """Tell whether the receipt's video is there. It is hashed if it was touched, or is in `suspects`."""
        if not receipt.digest or receipt.digest in self.moved_out:
            return True
        video = _video_file(self.folder, receipt.digest)
        try:
            found = video.stat()
            untouched = found.st_mtime_ns == receipt.mtime and receipt.digest not in suspects
            return found.st_size == receipt.size and (untouched or file_digest(video) == receipt.digest)
        except FileNotFoundError:
            return False

    def footage(self, folder: Path, job: VideoJob, receipt: VideoReceipt, span: Span | None) -> Footage:
        """Return the encoded video, or else the source in `folder`, and where `span` starts in that."""
        if not (receipt.digest and receipt.facts):
            source = Copied(folder / job.source, job.digest, linkable=True)
            return Footage(source, receipt.facts, start=span.start if span else 0)
        if moved := self.moved_out.get(receipt.digest):
            video = Copied(moved, receipt.digest)
        else:
            video = Copied(_video_file(self.folder, receipt.digest), receipt.digest, linkable=True)
        was_cut = job.span is not None
        start = max(0, span.start - receipt.facts.start) if span and not was_cut else 0
        return Footage(video, receipt.facts, written=True, start=start, cut=was_cut)

    def holds(self, file: Path) -> bool:
        return file.is_relative_to(self.folder)

    def remove_videos(self, digests: Iterable[str]) -> None:
        for video in (_video_file(self.folder, digest) for digest in digests):
            if video.exists():
                owned.remove(video)

    def keep_only(self, digests: Iterable[str]) -> None:
        wanted = {_video_file(self.folder, digest) for digest in digests}
        for video in set(self.folder.glob("videos/*/*")) - wanted:
            owned.remove(video)

    def fill(
        self, folder: Path, jobs: Sequence[VideoJob], cores: int, threads: int = 1
    ) -> list[VideoReceipt | None]:
        """Do the jobs, whose sources lie in `folder`. One that changed since it was hashed gives None."""
        with scratch(self.folder / "partial") as work:
            do_batch = partial(_do_batch, self.folder, folder, work, threads)
            done = each(do_batch, batches_by_file(jobs, cores), cores, "transcoding")
        return [receipt for batch in done for receipt in batch]


def _video_file(store: Path, digest: str) -> Path:
    return store / f"videos/{digest[:2]}/{digest[:_NAME_LENGTH]}"


def _receipt_file(store: Path, job: VideoJob) -> Path:
    key = job.key
    return store / f"receipts/{key[:2]}/{key}.json"


def _read_receipt_file(file: Path) -> tuple[int, list[Any]] | None:
    """Return the file's format and the receipt's fields, or None if it is absent or damaged."""
    try:
        stored = json.loads(file.read_bytes())
        return stored["format"], stored["receipt"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def _do_batch(
    store: Path, folder: Path, work: Path, threads: int, jobs: list[VideoJob]
) -> list[VideoReceipt | None]:
    with Processor(folder / jobs[0].source, threads, spare_core) as processor:
        return [_do(job, processor, store, work) for job in jobs]


def _do(job: VideoJob, processor: Processor, store: Path, work: Path) -> VideoReceipt | None:
    output, new_receipt = work / str(os.getpid()), work / f"{os.getpid()}.json"
    try:
        facts, encoded = processor.process(output, job.encoding, job.span)
        receipt = VideoReceipt(facts)
    except BadVideoError as error:
        encoded, receipt = False, VideoReceipt(fault=str(error))
    if not _is_unchanged(processor.source, job, receipt):
        return None
    if encoded:
        written = output.stat()
        receipt = VideoReceipt(facts, "", file_digest(output), written.st_size, written.st_mtime_ns)
        owned.move(output, _video_file(store, receipt.digest))
    with new_receipt.open("x") as file:
        json.dump({"format": FORMAT, "receipt": receipt}, file)
    owned.move(new_receipt, _receipt_file(store, job))
    return receipt


def _is_unchanged(source: Path, job: VideoJob, receipt: VideoReceipt) -> bool:
    """Hashing also proves that the file can be read, so a failing disk is not taken for a bad video."""
    if job.span and not receipt.fault and stamp(source)[:2] == (job.size, job.mtime):
        return True  # a file that holds hundreds of episodes is not hashed again for each sound one
    return file_digest(source) == job.digest


def largest_first(jobs: Iterable[VideoJob]) -> list[VideoJob]:
    """Return each job once, ordered so that no core is left alone with a long clip at the end."""
    distinct = {(job.digest, job.encoding, job.span): job for job in jobs}
    return sorted(distinct.values(), key=lambda job: -job.size)


def threads_for(videos: int, cores: int) -> int:
    """Count all of a set's videos, not those still to do: x264 writes its thread count into each file."""
    return max(1, math.ceil(cores / max(1, videos)))


def tally(receipts: Collection[VideoReceipt | None], reused: int) -> str:
    """Return a line that counts what became of the jobs."""
    done = [receipt for receipt in receipts if receipt is not None]
    transcoded = sum(bool(receipt.digest) for receipt in done)
    corrupt = sum(bool(receipt.fault) for receipt in done)
    others = {
        "not re-encoded": len(done) - transcoded - corrupt,
        "corrupt": corrupt,
        "changed meanwhile": len(receipts) - len(done),
    }
    parts = [f"transcoded {counted(transcoded, 'clip')}", f"reused {reused:,}"]
    return ", ".join(parts + [f"{words} {count:,}" for words, count in others.items() if count])
