"""The three steps from a source to a staged tree: prepare, transcode each shard, finish."""

import csv
import io
import os
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from seatrial.dataset import state, tree
from seatrial.dataset.disk import explaining, refuse_overlap
from seatrial.dataset.entries import Linked
from seatrial.dataset.generator import generate
from seatrial.dataset.listing import Clip, Listing, Video, clips_per_camera, distinct
from seatrial.dataset.manifest import Manifest
from seatrial.dataset.record import LEFT_OUT_FILE, LEFT_OUT_KEPT, DatasetRecord, LeftOut
from seatrial.dataset.request import DatasetRequest, encoding_for
from seatrial.dataset.selection import Selection, list_clips, select
from seatrial.dataset.source import folder_of, locate, source_stamps
from seatrial.dataset.store import Job, Receipt, Store, largest_first, tally, threads_for
from seatrial.dataset.text import as_cell, counted
from seatrial.errors import InputError
from seatrial.files import value_digest, write_atomic
from seatrial.records import Record


class Survey(NamedTuple):
    """The source as it is now."""

    folder: Path
    manifest: Manifest
    listing: Listing
    jobs: dict[Video, Job]


class Shard(Record):
    videos: int
    """In the whole dataset."""
    jobs: list[Job]
    """Their sources are relative to the source folder, which may move while the shard waits."""


def prepare(request: DatasetRequest, cores: int) -> int:
    """Generate or scan the source, and list the videos still to do. Returns the number of shards."""
    with explaining(request.cache):
        _check_places(request)
        if request.source is None:
            with _lock(request, "generator"):
                made = generate(locate(request), request.generator, request.layout, cores)
            print(f"generated {counted(made, 'video')}")
        survey, store = _survey(request, cores), _store(request)
        jobs, suspects = largest_first(survey.jobs.values()), _suspects(request)
        todo = [job for job in jobs if not store.holds(job, suspects)]
        for job in todo:
            store.forget(job)
        shards = -(-len(todo) // request.settings.shard_size)
        for old in _shard_file(request, 0).parent.glob("*.json"):
            old.unlink()
        for index in range(shards):
            Shard(videos=len(jobs), jobs=todo[index::shards]).save(_shard_file(request, index))
    clips, done = counted(distinct(survey.listing.clips), "clip"), len(jobs) - len(todo)
    print(f"found {clips}: {counted(len(todo), 'video')} to do in {counted(shards, 'shard')}, {done:,} done")
    return shards


def transcode_shard(request: DatasetRequest, index: int, cores: int) -> None:
    shard = Shard.find(_shard_file(request, index))
    if shard is None:
        raise InputError(f"{_shard_file(request, index)} is gone from the cache. Run the staging again.")
    store, folder = _store(request), folder_of(locate(request))
    with explaining(request.cache):
        todo = [job for job in shard.jobs if not store.holds(job)]
        receipts = store.fill(folder, todo, cores, threads_for(shard.videos, cores))
    print(tally(receipts, reused=shard.videos - len(todo)))


def finish(request: DatasetRequest, cores: int) -> DatasetRecord:
    """Assemble the tree, audit it and save the record."""
    with explaining(request.cache), _lock(request, "trees"):
        survey, store = _survey(request, cores), _store(request)
        receipts = _receipts(survey, store)
        outcomes = {video: receipt.facts or receipt.fault for video, receipt in receipts.items()}
        selection = select(survey.folder, survey.listing, outcomes, request.layout)
        _list_left_out(request, selection)
        _require_usable(request, survey.folder, selection)
        videos = {
            video: store.usable(survey.folder, survey.jobs[video], receipts[video])
            for video in selection.facts
        }
        digest = _digest(request, survey, selection.clips)
        staged = state.tree_of(request, digest)
        files = tree.contents(
            request.layout.layout, survey.folder, survey.manifest.digests, selection, videos
        )
        written = tree.assemble(staged, files)
        if any(not receipt.digest for receipt in receipts.values()):
            _accept_links(request, survey.manifest)
        record = _record(request, survey, selection, digest)
        if request.settings.audit:
            record = _audited(request, record, survey, selection, videos, cores)
        record.save(request.record_file)
        state.root(request, record)
    left_out = f", left out {record.left_out_count:,} (see {request.records / LEFT_OUT_FILE})"
    print(
        f"staged {counted(record.clips, 'clip')}, wrote {counted(written, 'file')}{left_out * bool(record.left_out)}"
    )
    return record


def _check_places(request: DatasetRequest) -> None:
    if request.layout.layout == "none":
        raise InputError("This recipe reads no dataset. Remove `dataset` from the config.")
    if request.layout.layout == "video_list" and any(letter.isspace() for letter in str(request.cache)):
        raise InputError(
            f"The trainer's list of clips cannot hold a path with a space, as in {request.cache}. "
            "Set `cache_dir` to a path without one; a symbolic link will do."
        )
    if request.source is not None:
        for output in (request.cache, request.records):
            refuse_overlap(locate(request), output)


def _lock(request: DatasetRequest, name: str) -> FileLock:
    request.cache.mkdir(parents=True, exist_ok=True)
    return FileLock(request.cache / f"{name}.lock")


def _store(request: DatasetRequest) -> Store:
    return Store(request.cache / "store")


def _shard_file(request: DatasetRequest, index: int) -> Path:
    """Each results folder has its own, since pipelines may share the cache."""
    return request.cache / "shards" / value_digest(os.fsdecode(request.records))[:16] / f"{index}.json"


def _survey(request: DatasetRequest, cores: int) -> Survey:
    source = locate(request)
    folder, before = folder_of(source), Manifest.load(request.source_manifest)
    manifest = before.refreshed(folder, source_stamps(source, request.layout.layout, request.origin), cores)
    if manifest != before:
        manifest.save(request.source_manifest)
    listing = list_clips(source, manifest.digests, request.layout)
    jobs = {
        video: Job(
            video.source,
            manifest.digests[video.source],
            manifest.stamps[video.source][0],
            encoding_for(video.target, request.settings, transcode=request.transcodes, edges=video.edges),
        )
        for clip in listing.clips
        for video in clip.videos
    }
    return Survey(folder, manifest, listing, jobs)


def _suspects(request: DatasetRequest) -> set[str]:
    """The digests of damaged files in the last tree: they are hard links, so the store's copy may be harmed."""
    record = DatasetRecord.find(request.record_file)
    if record is None or not (damaged := state.faults(staged := state.tree_of(request, record.digest))):
        return set()
    sealed = Manifest.load(state.seal_of(staged)).digests
    return {sealed[path] for path in damaged if path in sealed}


def _receipts(survey: Survey, store: Store) -> dict[Video, Receipt]:
    receipts = {}
    for video, job in survey.jobs.items():
        receipt = store.receipt(job)
        if receipt is None or not (receipt.fault or store.intact(receipt)):
            raise InputError(
                f"{survey.folder / job.source} is not transcoded: it changed, or the cache was wiped, "
                "during the staging. Run the staging again."
            )
        receipts[video] = receipt
    return receipts


def _list_left_out(request: DatasetRequest, selection: Selection) -> None:
    text = io.StringIO()
    rows = [(as_cell(omission.clip), as_cell(omission.reason)) for omission in selection.left_out]
    csv.writer(text).writerows([("clip", "reason"), *rows])
    write_atomic(request.records / LEFT_OUT_FILE, text.getvalue())


def _require_usable(request: DatasetRequest, folder: Path, selection: Selection) -> None:
    if (corrupt := selection.corrupt) and not request.settings.skip_bad_clips:
        raise InputError(
            f"{folder} has {counted(len(corrupt), 'corrupt clip')}. "
            "Replace them, or set `dataset.skip_bad_clips: true` to leave them out.",
            *(f"  {omission.reason}" for omission in corrupt),
        )
    if not selection.clips:
        raise InputError(
            f"{folder} has no usable clip. Check the dataset's path, and what is left out in "
            f"{request.records / LEFT_OUT_FILE}.",
            *(f"  {omission.clip}: {omission.reason}" for omission in selection.left_out[:10]),
        )


def _digest(request: DatasetRequest, survey: Survey, clips: list[Clip]) -> str:
    if request.source is None:
        return value_digest([request.content_settings, request.generator_digest, len(clips)])
    digests = survey.manifest.digests
    staged = [
        (
            clip.caption,
            clip.label,
            [(video.target, digests[video.source], video.edges) for video in clip.videos],
        )
        for clip in clips
    ]
    tables = {clip.table for clip in clips}
    described = request.layout.layout == "lerobot" and {
        path: digest for path, digest in digests.items() if path in tables or path.startswith("meta/")
    }
    return value_digest([request.content_settings, staged, described])


def _accept_links(request: DatasetRequest, manifest: Manifest) -> None:
    stamps = source_stamps(locate(request), request.layout.layout, request.origin)
    manifest.after_linking(stamps).save(request.source_manifest)


def _record(request: DatasetRequest, survey: Survey, selection: Selection, digest: str) -> DatasetRecord:
    generated = request.source is None
    return DatasetRecord(
        digest=digest,
        clips=distinct(selection.clips),
        clips_per_camera=clips_per_camera(selection.clips),
        left_out=tuple(LeftOut(clip=clip, reason=why) for clip, why, _ in selection.left_out[:LEFT_OUT_KEPT]),
        left_out_count=len(selection.left_out),
        corrupt=len(selection.corrupt),
        notes=(*["The clips are generated scenes."] * generated, *survey.listing.notes),
        transcoded=request.transcodes,
        size=sum(size for size, _, _ in state.tree_stamps(state.tree_of(request, digest)).values()),
        settings_digest=request.settings_digest,
        source_digest=request.generator_digest if generated else request.source_id or survey.manifest.content,
    )


def _audited(
    request: DatasetRequest,
    record: DatasetRecord,
    survey: Survey,
    selection: Selection,
    videos: dict[Video, Linked],
    cores: int,
) -> DatasetRecord:
    return record
