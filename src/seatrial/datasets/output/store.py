"""Finished videos by content. A receipt, written last, says what became of one source under one encoding."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from seatrial.config.encoding import BadVideoError, Encoding, Facts, Span
from seatrial.datasets.output.disk import move, scratch
from seatrial.datasets.output.entries import Footage, Linked
from seatrial.datasets.source.manifest import Manifest, stamp
from seatrial.datasets.text import counted
from seatrial.datasets.workers import each, spare_core
from seatrial.files import file_digest, value_digest
from seatrial.video.transcode import Processor

FORMAT = 2
BATCHES_A_CORE = 16


class Job(NamedTuple):
    source: str
    digest: str
    size: int
    mtime: int
    encoding: Encoding
    span: Span | None = None

    @classmethod
    def of(cls, source: str, manifest: Manifest, encoding: Encoding, span: Span | None = None) -> "Job":
        return cls(source, manifest.digests[source], *manifest.stamps[source][:2], encoding, span)

    @property
    def key(self) -> str:
        # A shard's file gives 0 back as 0.0.
        numbers = [float(number) for number in (self.encoding.fps, *(self.span or ()))]
        return value_digest([self.digest, self.encoding._replace(fps=0), numbers])[:32]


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
        """Return the jobs not done. A bad video is tried again: the fault may have been a lack of memory."""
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

    def footage(self, folder: Path, job: Job, receipt: Receipt, span: Span | None) -> Footage:
        """Return the encoded video, or the source in `folder` if that suits, and where `span` starts."""
        start = span.start if span else 0
        if not (receipt.digest and receipt.facts):
            return Footage(Linked(folder / job.source, job.digest, job.mtime), receipt.facts, start=start)
        start = max(0, start - receipt.facts.start) if span and not job.span else 0
        video = Linked(self.video(receipt), receipt.digest, receipt.mtime)
        return Footage(video, receipt.facts, written=True, start=start, cut=job.span is not None)

    def keep_only(self, receipts: Iterable[Receipt]) -> None:
        wanted = {self.video(receipt) for receipt in receipts}
        for video in set(self.folder.glob("videos/*/*")) - wanted:
            video.unlink()

    def fill(self, folder: Path, jobs: Sequence[Job], cores: int, threads: int = 1) -> list[Receipt | None]:
        """Do the jobs, whose sources lie in `folder`. One that changed since it was hashed gives None."""
        with scratch(self.folder / "partial") as work:
            done = each(
                partial(self._do_all, folder, work, threads), batched(jobs, cores), cores, "transcoding"
            )
        return [receipt for batch in done for receipt in batch]

    def _do_all(self, folder: Path, work: Path, threads: int, jobs: list[Job]) -> list[Receipt | None]:
        with Processor(folder / jobs[0].source, threads, spare_core) as processor:
            return [self._do(processor, work / str(os.getpid()), job) for job in jobs]

    def _do(self, processor: Processor, output: Path, job: Job) -> Receipt | None:
        try:
            facts, encoded = processor.process(output, job.encoding, job.span)
            receipt = Receipt(facts)
        except BadVideoError as error:
            encoded, receipt = False, Receipt(fault=str(error))
        # Hashing also proves that the file could be read: a failing disk is not a bad video. But a file
        # that holds hundreds of episodes is not hashed for each sound one.
        vouched = job.span and not receipt.fault and stamp(processor.source)[:2] == (job.size, job.mtime)
        if not vouched and file_digest(processor.source) != job.digest:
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
    """Return each job once, ordered so that no core is left alone with a long clip at the end."""
    distinct = {(job.digest, job.encoding, job.span): job for job in jobs}
    return sorted(distinct.values(), key=lambda job: -job.size)


class Part(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def span(self) -> Span | None: ...


Item = TypeVar("Item", bound=Part)


def batched(items: Sequence[Item], cores: int) -> list[list[Item]]:
    """Group the spans that follow each other in a file, so that it is opened once for them and read on.

    Batches shrink towards the end, so that the cores finish together. A whole file is a batch of its own.
    """
    batches = [[item] for item in items if item.span is None]
    spans = sorted(((item.source, item.span, place) for place, item in enumerate(items) if item.span))
    left = sum(span.frames for _, span, _ in spans)
    most, room, current = left // (BATCHES_A_CORE * cores), 0, None
    for source, span, place in spans:
        if source != current or span.frames > room:
            batches.append([])
            current, room = source, min(most, left // (2 * cores))
        batches[-1].append(items[place])
        room, left = room - span.frames, left - span.frames
    return batches


def threads_for(videos: int, cores: int) -> int:
    """Count all of a set's videos, not those still to do: x264 writes its thread count into each file."""
    return max(1, -(-cores // max(1, videos)))


def tally(receipts: Iterable[Receipt | None], reused: int) -> str:
    kinds = Counter("changed" if r is None else "bad" if r.fault else bool(r.digest) for r in receipts)
    extra = (("linked", kinds[False]), ("corrupt", kinds["bad"]), ("changed meanwhile", kinds["changed"]))
    parts = [f"transcoded {counted(kinds[True], 'clip')}", f"reused {reused:,}"]
    return ", ".join(parts + [f"{word} {count:,}" for word, count in extra if count])
