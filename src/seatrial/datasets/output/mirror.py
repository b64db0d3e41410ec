"""A copy of a folder whose videos are transcoded: what `seatrial transcode` writes."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from seatrial.datasets.findings import UnreadableError
from seatrial.datasets.layouts.base import DatasetMirror
from seatrial.datasets.layouts.registry import LAYOUTS
from seatrial.datasets.output.destination import (
    LEDGER,
    SOURCE_MANIFEST,
    Destination,
    claim_state_folder,
    refuse_occupied,
)
from seatrial.datasets.output.disk import explaining, refuse_overlap
from seatrial.datasets.output.entries import Copied, Entry
from seatrial.datasets.output.store import VideoJob, VideoReceipt, largest_first, tally, threads_for
from seatrial.datasets.source.clips import unique_name
from seatrial.datasets.source.manifest import Manifest, scan
from seatrial.datasets.source.plain_files import faulty_files
from seatrial.datasets.source.text_files import stem, tidy
from seatrial.errors import InputError
from seatrial.video.encoding import Encoding
from seatrial.video.facts import is_video


@dataclass
class Mirrored:
    summary: str = ""
    corrupt: list[str] = field(default_factory=list)
    """What was left out, and why."""
    remarks: list[str] = field(default_factory=list)
    loads: bool = True
    """False if a dataset has a fault that no loader gets past."""


def mirror(
    source: Path,
    destination: Path,
    encoding_for: Callable[[str], Encoding],
    cores: int,
    version: str | None = None,
    *,
    hard_links: bool = False,
) -> Mirrored:
    """Bring the destination up to date. LeRobot datasets are written in `version`, or else in their own."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds the videos.")
    refuse_overlap(source, destination)
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(f"{source} lies inside {destination}, and could be overwritten. Use another folder.")
    with explaining(destination):
        stamps = scan(source)
        # Reading the metadata first refuses what cannot be read before anything is written.
        datasets = [
            dataset
            for layout in LAYOUTS.values()
            for dataset in layout.datasets_to_mirror(source, stamps, version)
        ]
        if version and not datasets:
            raise InputError(f"{source} holds no LeRobot dataset. Leave out --lerobot-version.")
        if not (datasets or any(map(is_video, stamps))):
            raise InputError(f"{source} holds no video files. Give the folder that holds the videos.")
        if not (destination / LEDGER).exists():
            refuse_occupied(_likely_outputs(destination, stamps, datasets))
        with FileLock(claim_state_folder(destination) / "lock"):
            manifest = Manifest.load(destination / SOURCE_MANIFEST).refreshed(source, stamps, cores)
            manifest.save(destination / SOURCE_MANIFEST)
            run = _Mirroring(source, Destination(destination, cores), manifest, cores)
            return run.update(datasets, encoding_for, hard_links)


def _likely_outputs(
    destination: Path, paths: Collection[str], datasets: list[DatasetMirror]
) -> Iterator[Path]:
    """Yield the places that a first run may write to, so that it can refuse before it transcodes."""
    for path in (*paths, *_mp4_names([path for path in paths if is_video(path)]).values()):
        yield destination / path
    for dataset in datasets:
        # The files of a dataset's copy may get other names than the source's.
        yield from (destination / dataset.prefix / top for top in ("meta", "data", "videos"))


def _mp4_names(videos: list[str]) -> dict[str, str]:
    """Return each video's new path. Where a.avi would take the name of a.mp4, it becomes a.avi.mp4."""
    taken = {stem(path).lower() for path in videos if path.endswith(".mp4")}
    targets = {}
    for path in videos:
        wanted = path if stem(path).lower() in taken else stem(path)
        targets[path] = path if path.endswith(".mp4") else f"{unique_name(wanted, taken)}.mp4"
    return targets


class _Mirroring:
    """One run of the command."""

    def __init__(self, source: Path, destination: Destination, manifest: Manifest, cores: int) -> None:
        self.source, self.destination, self.manifest, self.cores = source, destination, manifest, cores
        self.store = destination.store
        self.receipts: dict[VideoJob, VideoReceipt] = {}
        self.result = Mirrored()

    def update(
        self, datasets: list[DatasetMirror], encoding_for: Callable[[str], Encoding], hard_links: bool
    ) -> Mirrored:
        in_datasets = {dataset.prefix + path for dataset in datasets for path in dataset.paths}
        loose = [path for path in self.manifest.digests if path not in in_datasets]
        jobs = {
            path: VideoJob.of(path, self.manifest, encoding_for(path)) for path in loose if is_video(path)
        }
        episode_jobs = [job for dataset in datasets for job in dataset.plan(self.manifest, encoding_for)]
        self._transcode([*jobs.values(), *episode_jobs])
        files, renamed = self._videos(jobs)
        files |= self._other_files([path for path in loose if path not in jobs], renamed)
        for dataset in datasets:
            files |= self._dataset_files(dataset)
        self._write(files, hard_links)
        for dataset in datasets:
            dataset.verify(self.destination.folder, self.cores)
        return self.result

    def _transcode(self, jobs: list[VideoJob]) -> None:
        distinct = largest_first(jobs)
        todo = self.store.outstanding(distinct, suspects=self.destination.altered_digests)
        done = self.store.fill(self.source, todo, self.cores, threads_for(len(distinct), self.cores))
        for job in set(jobs):
            self.receipts[job] = self.store.receipt(job) or VideoReceipt(fault="it changed meanwhile")
        self.result.summary = tally(done, reused=len(distinct) - len(todo))

    def _videos(self, jobs: Mapping[str, VideoJob]) -> tuple[dict[str, Entry], dict[str, str]]:
        """Return the videos by their new paths, and the new file name of each source that gets one."""
        files: dict[str, Entry] = {}
        renamed = {}
        for path, target in _mp4_names(list(jobs)).items():
            receipt = self.receipts[jobs[path]]
            if receipt.facts is None:
                self.result.corrupt.append(f"{tidy(str(self.source / path))}: {receipt.fault}")
                continue
            video = self.store.footage(self.source, jobs[path], receipt, None).file
            if receipt.facts.exact:
                files[path] = video
                self.result.remarks.append(
                    f"note: {tidy(path)} is kept as it is: H.264 would change its values."
                )
                continue
            files[target] = video
            if target != path:
                renamed[os.path.normpath(self.source / path)] = Path(target).name
        return files, renamed

    def _other_files(self, paths: list[str], renamed: Mapping[str, str]) -> dict[str, Entry]:
        """Return copies of the files. A list of videos gets their new names."""
        files = self._without_faulty(
            {path: Copied(self.source / path, self.manifest.digests[path]) for path in paths}
        )
        if not renamed:
            return files
        for path in list(files):
            try:
                for layout in LAYOUTS.values():
                    if rewritten := layout.with_new_video_names(self.source / path, renamed):
                        files[path] = rewritten
            except UnreadableError as error:
                self.result.corrupt.append(tidy(str(error)))
                del files[path]
        return files

    def _dataset_files(self, dataset: DatasetMirror) -> dict[str, Entry]:
        files = dataset.files(self.manifest, self.store, self.receipts, self.cores)
        unchecked = {path: files.pop(path) for path in list(files) if path.split("/")[0] not in dataset.tops}
        files |= self._without_faulty(unchecked)
        self.result.corrupt += dataset.left_out
        self.result.remarks += dataset.remarks
        self.result.loads &= dataset.loads
        return {dataset.prefix + path: entry for path, entry in files.items()}

    def _without_faulty(self, files: Mapping[str, Entry]) -> dict[str, Entry]:
        """Leave out, and report, the copies of git-LFS pointers and of parquet that cannot be read."""
        origins = {
            path: str(entry.file.relative_to(self.source))
            for path, entry in files.items()
            if isinstance(entry, Copied) and not entry.linkable and entry.file.is_relative_to(self.source)
        }
        faulty = faulty_files(self.source, list(origins.values()), self.cores)
        self.result.corrupt += [f"{tidy(str(self.source))}/{finding.reason}" for finding in faulty.values()]
        return {path: entry for path, entry in files.items() if origins.get(path) not in faulty}

    def _write(self, files: Mapping[str, Entry], hard_links: bool) -> None:
        folder = self.destination.folder
        for parent in {(folder / path).parent for path in (*files, *self.destination.written)}:
            refuse_overlap(self.source, parent)  # a link in the destination may lead back to the source
        digests, notes = self.destination.update(files, hard_links=hard_links)
        self.result.remarks += notes
        if hard_links:
            self.manifest.after_linking(scan(self.source)).save(folder / SOURCE_MANIFEST)
        # What stays in the store was not written as it is, but moved into another container.
        self.store.keep_only({receipt.digest for receipt in self.receipts.values()} - set(digests.values()))
