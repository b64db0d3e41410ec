"""A copy of a folder whose videos are transcoded."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from seatrial.config.encoding import Encoding, is_video
from seatrial.datasets.layouts.files import faulty_files
from seatrial.datasets.lerobot.metadata import INFO
from seatrial.datasets.listfile import LIST_SUFFIXES, is_list, with_new_names
from seatrial.datasets.output.disk import explaining, refuse_overlap, scratch
from seatrial.datasets.output.entries import Copied, Entry, place
from seatrial.datasets.output.store import Job, Receipt, Store, largest_first, tally, threads_for
from seatrial.datasets.source.clips import unique_name
from seatrial.datasets.source.manifest import Manifest, scan
from seatrial.datasets.text import stem, tidy
from seatrial.errors import InputError
from seatrial.files import GIT_LFS_POINTER

if TYPE_CHECKING:
    from seatrial.datasets.lerobot.mirroring import Robot

STATE = ".seatrial"


@dataclass
class Mirrored:
    summary: str = ""
    corrupt: list[str] = field(default_factory=list)
    """What was left out, and why."""
    remarks: list[str] = field(default_factory=list)
    loads: bool = True
    """False if a LeRobot dataset has a fault that no loader gets past."""


def mirror(
    source: Path,
    destination: Path,
    encoding_for: Callable[[str], Encoding],
    cores: int,
    version: str | None = None,
) -> Mirrored:
    """LeRobot datasets in the folder are written in `version`, by default in their own."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds the videos.")
    refuse_overlap(source, destination)
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(f"{source} lies inside {destination}, and could be overwritten. Use another folder.")
    state = destination / STATE
    with explaining(destination):
        stamps = scan(source)
        # Reading the metadata first refuses what cannot be read before anything is written.
        robots = _robots(source, stamps, version)
        if version and not robots:
            raise InputError(f"{source} holds no LeRobot dataset. Leave out --lerobot-version.")
        if not (robots or any(map(is_video, stamps))):
            raise InputError(f"{source} holds no video files. Give the folder that holds the videos.")
        if not state.exists() and (taken := _occupied(destination, stamps, robots)):
            raise InputError(f"{taken} exists and was not made by `seatrial transcode`. Use a new folder.")
        state.mkdir(parents=True, exist_ok=True)
        with FileLock(state / "lock"):
            manifest = Manifest.load(state / "source.jsonl").refreshed(source, stamps, cores)
            manifest.save(state / "source.jsonl")
            return _Mirror(source, destination, manifest, cores).update(robots, encoding_for)


def _robots(source: Path, paths: Collection[str], version: str | None) -> list["Robot"]:
    infos = [path for path in paths if f"/{path}".endswith(f"/{INFO}")]
    texts = {path: (source / path).read_bytes().replace(b"\0", b"") for path in infos}
    prefixes = [
        path.removesuffix(INFO)
        for path, text in texts.items()
        if b"codebase_version" in text or text.startswith(GIT_LFS_POINTER)
    ]
    robots = []
    for prefix in prefixes:
        from seatrial.datasets.lerobot.mirroring import Robot  # pyarrow is slow to import

        inner = tuple(other for other in prefixes if other.startswith(prefix) and other != prefix)
        own = (path for path in paths if path.startswith(prefix) and not path.startswith(inner))
        robots.append(
            Robot(source, prefix, dict.fromkeys(path.removeprefix(prefix) for path in own), version)
        )
    return robots


def _occupied(destination: Path, paths: Collection[str], robots: list["Robot"]) -> Path | None:
    """Return a file of the user's that the copy might replace. A LeRobot copy's files may get other names."""
    folders = (destination / robot.prefix / top for robot in robots for top in ("meta", "data", "videos"))
    inside = (path for folder in folders for path in folder.rglob("*") if not path.is_dir())
    named = (destination / path for path in [*paths, *_targets(list(filter(is_video, paths))).values()])
    return next(filter(os.path.lexists, named), None) or next(inside, None)


def _targets(videos: list[str]) -> dict[str, str]:
    """Return `.mp4` names. Where a.avi would take the name of a.mp4, it becomes a.avi.mp4."""
    taken = {stem(path).lower() for path in videos if path.endswith(".mp4")}
    targets = {}
    for path in videos:
        wanted = path if stem(path).lower() in taken else stem(path)
        targets[path] = path if path.endswith(".mp4") else f"{unique_name(wanted, taken)}.mp4"
    return targets


class _Mirror:
    def __init__(self, source: Path, destination: Path, manifest: Manifest, cores: int) -> None:
        self.source, self.destination, self.manifest, self.cores = source, destination, manifest, cores
        self.store, self.ledger = Store(destination / STATE), destination / STATE / "written.jsonl"
        self.before = Manifest.load(self.ledger)
        found = scan(destination, self.before.digests.__contains__)
        self.present = self.before.refreshed(destination, found, cores).digests
        self.receipts: dict[Job, Receipt] = {}
        self.result = Mirrored()

    def update(self, robots: list["Robot"], encoding_for: Callable[[str], Encoding]) -> Mirrored:
        theirs = {robot.prefix + path for robot in robots for path in robot.paths}
        plain = [path for path in self.manifest.digests if path not in theirs]
        videos = {path: Job.of(path, self.manifest, encoding_for(path)) for path in plain if is_video(path)}
        self._transcode(
            [*videos.values(), *(job for robot in robots for job in robot.plan(self.manifest, encoding_for))]
        )
        files = self._plain_files(plain, videos)
        for robot in robots:
            own = robot.files(self.manifest, self.store, self.receipts, self.cores)
            others = {path: own.pop(path) for path in list(own) if path.split("/")[0] not in robot.tops}
            files |= {robot.prefix + path: entry for path, entry in (own | self._sound(others)).items()}
            self.result.corrupt += robot.left_out
            self.result.remarks += robot.remarks
            self.result.loads &= robot.loads
        self._write(files)
        for robot in robots:
            robot.verify(self.destination, self.cores)
        return self.result

    def _transcode(self, jobs: list[Job]) -> None:
        written, distinct = self.before.digests.items(), largest_first(jobs)
        suspects = {digest for path, digest in written if self.present.get(path, digest) != digest}
        todo = self.store.outstanding(distinct, suspects)
        done = self.store.fill(self.source, todo, self.cores, threads_for(len(distinct), self.cores))
        self.receipts = {
            job: self.store.receipt(job) or Receipt(fault="it changed meanwhile") for job in set(jobs)
        }
        self.result.summary = tally(done, reused=len(distinct) - len(todo))

    def _plain_files(self, paths: list[str], videos: Mapping[str, Job]) -> dict[str, Entry]:
        files: dict[str, Entry] = {}
        renamed = {}
        for path, target in _targets(list(videos)).items():
            receipt = self.receipts[videos[path]]
            if receipt.facts is None:
                self.result.corrupt.append(f"{tidy(str(self.source / path))}: {receipt.fault}")
                continue
            if receipt.facts.exact:
                self.result.remarks.append(
                    f"note: {tidy(path)} is kept as it is: H.264 would change its values."
                )
            elif target != path:
                renamed[os.path.normpath(self.source / path)] = Path(target).name
            video = self.store.footage(self.source, videos[path], receipt, None).file
            files[path if receipt.facts.exact else target] = video
        others = {
            path: Copied(self.source / path, self.manifest.digests[path])
            for path in paths
            if path not in videos
        }
        for path, entry in self._sound(others).items():
            names_videos = renamed and path.lower().endswith(LIST_SUFFIXES) and is_list(self.source / path)
            files[path] = (names_videos and with_new_names(self.source / path, renamed)) or entry
        return files

    def _sound(self, files: Mapping[str, Entry]) -> dict[str, Entry]:
        """Return the files, less the copies of git-LFS pointers and of parquet that cannot be read."""
        copies = {
            path: str(e.file.relative_to(self.source)) for path, e in files.items() if isinstance(e, Copied)
        }
        faults = faulty_files(self.source, list(copies.values()), self.cores)
        self.result.corrupt += [f"{tidy(str(self.source))}/{finding.reason}" for finding in faults.values()]
        return {path: entry for path, entry in files.items() if copies.get(path) not in faults}

    def _write(self, files: Mapping[str, Entry]) -> None:
        destination, present = self.destination, self.present
        with scratch(destination / STATE / "partial") as work:
            written = {
                path: place(entry, destination / path, work, present.get(path))
                for path, entry in files.items()
            }
        # Only what an earlier run wrote, and nobody has changed since, is ever removed.
        for path in present.keys() - files.keys():
            if present[path] == self.before.digests[path]:
                (destination / path).unlink()
        Manifest(scan(destination, written.__contains__), written).save(self.ledger)
        self.manifest.after_linking(scan(self.source)).save(destination / STATE / "source.jsonl")
        self.store.keep_only(self.receipts.values())
