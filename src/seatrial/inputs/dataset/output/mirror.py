"""A copy of a folder whose videos are transcoded."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from seatrial.config.encoding import Encoding, is_video
from seatrial.errors import InputError
from seatrial.files import file_digest
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.output.disk import explaining, refuse_overlap, scratch
from seatrial.inputs.dataset.output.entries import Copied, Entry, place
from seatrial.inputs.dataset.output.store import Job, Receipt, Store, largest_first, tally, threads_for
from seatrial.inputs.dataset.source.clips import unique_name
from seatrial.inputs.dataset.source.manifest import Manifest, scan
from seatrial.inputs.dataset.text import stem, tidy

STATE = ".seatrial"


class Mirrored(NamedTuple):
    summary: str
    corrupt: list[str]


def mirror(source: Path, destination: Path, encoding_for: Callable[[str], Encoding], cores: int) -> Mirrored:
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds the videos.")
    refuse_overlap(source, destination)
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(f"{source} lies inside {destination}, and could be overwritten. Use another folder.")
    state = destination / STATE
    with explaining(destination):
        stamps = scan(source)
        # Reading the metadata first refuses other versions before anything is written.
        robots = {
            path.removesuffix(lerobot.INFO): lerobot.read_metadata((source / path).parents[1])
            for path in stamps
            if f"/{path}".endswith(f"/{lerobot.INFO}") and b"codebase_version" in (source / path).read_bytes()
        }
        targets = _targets([path for path in stamps if is_video(path)], list(stamps))
        if not targets:
            raise InputError(f"{source} holds no video files. Give the folder that holds the videos.")
        if not state.exists() and (taken := _occupied(destination, [*targets.values(), *stamps])):
            raise InputError(f"{taken} exists and was not made by `seatrial transcode`. Use a new folder.")
        state.mkdir(parents=True, exist_ok=True)
        with FileLock(state / "lock"):
            manifest = Manifest.load(state / "source.jsonl").refreshed(source, stamps, cores)
            manifest.save(state / "source.jsonl")
            return _update(source, destination, manifest, targets, robots, encoding_for, cores)


def _occupied(destination: Path, paths: list[str]) -> Path | None:
    return next((destination / path for path in paths if os.path.lexists(destination / path)), None)


def _targets(videos: list[str], paths: list[str]) -> dict[str, str]:
    """`.mp4` names. Where a.avi would take the name of a.mp4, it becomes a.avi.mp4."""
    taken = {stem(path).lower() for path in paths if path.endswith(".mp4")}
    targets = {}
    for path in videos:
        wanted = path if stem(path).lower() in taken else stem(path)
        targets[path] = path if path.endswith(".mp4") else f"{unique_name(wanted, taken)}.mp4"
    return targets


def _update(
    source: Path,
    destination: Path,
    manifest: Manifest,
    targets: dict[str, str],
    robots: dict[str, lerobot.Metadata],
    encoding_for: Callable[[str], Encoding],
    cores: int,
) -> Mirrored:
    store, ledger = Store(destination / STATE), destination / STATE / "written.jsonl"
    jobs = {path: Job.of(path, manifest, encoding_for(path)) for path in targets}
    before = Manifest.load(ledger)
    present = before.refreshed(destination, scan(destination, before.digests.__contains__), cores).digests
    suspects = {digest for path, digest in before.digests.items() if present.get(path, digest) != digest}
    distinct = largest_first(jobs.values())
    todo = store.outstanding(distinct, suspects)
    done = store.fill(source, todo, cores, threads_for(len(distinct), cores))
    receipts = {
        path: store.receipt(job) or Receipt(fault="it changed meanwhile") for path, job in jobs.items()
    }
    files: dict[str, tuple[Entry, str]] = {
        path: (Copied(source / path), digest) for path, digest in manifest.digests.items() if path not in jobs
    }
    for path, receipt in receipts.items():
        if receipt.facts:
            video = store.usable(source, jobs[path], receipt)
            files[targets[path]] = (video, video.digest)
    for prefix, metadata in robots.items():
        files[prefix + lerobot.INFO] = (_info(prefix, metadata, receipts), "")
    written = {}
    with scratch(destination / STATE / "partial") as work:
        for path, (entry, digest) in files.items():
            if present.get(path) != digest:
                digest = place(entry, destination / path, work) or file_digest(destination / path)
            written[path] = digest
    # Only what an earlier run wrote, and nobody has changed since, is ever removed.
    for path in present.keys() - files.keys():
        if present[path] == before.digests[path]:
            (destination / path).unlink()
    Manifest(scan(destination, written.__contains__), written).save(ledger)
    manifest.after_linking(scan(source)).save(destination / STATE / "source.jsonl")
    store.keep_only(receipts.values())
    corrupt = [
        f"{tidy(str(source / path))}: {receipt.fault}" for path, receipt in receipts.items() if receipt.fault
    ]
    return Mirrored(tally(done, reused=len(distinct) - len(todo)), corrupt)


def _info(prefix: str, metadata: lerobot.Metadata, receipts: dict[str, Receipt]) -> bytes:
    cameras = {
        camera: facts
        for episode in metadata.episodes
        for camera in metadata.cameras
        if (facts := receipts.get(prefix + metadata.video(episode, camera), Receipt()).facts)
    }
    return lerobot.as_json(lerobot.with_codecs(metadata.info, cameras))
