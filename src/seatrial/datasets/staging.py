"""The three steps from a source to a staged tree: prepare, transcode each shard, finish."""

import csv
import io
import json
from pathlib import Path

from filelock import FileLock

from seatrial.datasets import state
from seatrial.datasets.audit.examine import examine
from seatrial.datasets.audit.page import write_page
from seatrial.datasets.findings import ANOTHER, CORRUPT, repairs
from seatrial.datasets.generate.generator import generate
from seatrial.datasets.output import tree
from seatrial.datasets.output.disk import explaining, refuse_overlap
from seatrial.datasets.output.store import Job, Receipt, Store, largest_first, tally, threads_for
from seatrial.datasets.record import LEFT_OUT_FILE, LEFT_OUT_KEPT, DatasetRecord, LeftOut
from seatrial.datasets.request import NO_FILES, DatasetRequest
from seatrial.datasets.source.clips import Video, clips_per_camera, distinct
from seatrial.datasets.source.files import folder_of, locate
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import Selection, select
from seatrial.datasets.source.survey import Survey, accept_links, identity, take_survey
from seatrial.datasets.text import as_cell, counted
from seatrial.errors import InputError
from seatrial.files import value_digest, write_atomic
from seatrial.records import Record


class Shard(Record):
    videos: int
    """In the whole dataset."""
    reused: int
    """This shard's share of the videos that were done already."""
    jobs: list[Job]


def prepare(request: DatasetRequest, cores: int, vouched: Manifest | None = None) -> int:
    """Generate or scan the source, and list the videos still to do. Return the number of shards."""
    with explaining(request.cache):
        _check_places(request)
        if request.source is None:
            with _lock(request, "generator"):
                made = generate(locate(request), request.generator, request.layout, cores)
            print(f"generated {counted(made, 'video')}")
        survey, store = take_survey(request, cores, vouched), _store(request)
        jobs, suspects = largest_first(survey.jobs.values()), _suspects(request)
        todo = store.outstanding(jobs, suspects)
        shards, done = -(-len(todo) // request.settings.shard_size), len(jobs) - len(todo)
        for old in _shard_file(request, 0).parent.glob("*.json"):
            old.unlink()
        for index in range(shards):
            shard = Shard(videos=len(jobs), reused=len(range(index, done, shards)), jobs=todo[index::shards])
            # Unlike pydantic, json can write file names that are not valid UTF-8.
            write_atomic(_shard_file(request, index), json.dumps(shard.model_dump()))
    clips = counted(distinct(survey.listing.clips), request.layout.item)
    print(
        f"found {clips}: {counted(len(todo), 'video')} to do in {counted(shards, 'shard')}, reused {done:,}"
    )
    return shards


def transcode_shard(request: DatasetRequest, index: int, cores: int) -> None:
    shard = Shard.find(_shard_file(request, index))
    if shard is None:
        raise InputError(f"{_shard_file(request, index)} is gone from the cache. Run the staging again.")
    store, folder = _store(request), folder_of(locate(request))
    with explaining(request.cache):
        todo = store.outstanding(shard.jobs)
        receipts = store.fill(folder, todo, cores, threads_for(shard.videos, cores))
    print(tally(receipts, reused=shard.reused + len(shard.jobs) - len(todo)))


def finish(request: DatasetRequest, cores: int) -> DatasetRecord:
    """Assemble the tree, audit it and save the record."""
    layout = request.layout
    with explaining(request.cache), _lock(request, "trees"):
        survey, store = take_survey(request, cores), _store(request)
        folder, receipts = survey.folder, _receipts(survey, store)
        outcomes = {video: receipt.facts or receipt.fault for video, receipt in receipts.items()}
        written = {video for video, receipt in receipts.items() if receipt.digest}
        selection = select(
            folder, survey.manifest.digests, survey.listing, outcomes, layout, written.__contains__, cores
        )
        _list_left_out(request, selection)
        _require_usable(request, folder, selection)
        footage = {v: store.footage(folder, survey.jobs[v], receipts[v], v.span) for v in selection.facts}
        digest = identity(request, survey, selection)
        files = tree.contents(layout, folder, survey.manifest, selection, footage)
        root = state.tree_of(request, digest)
        count = tree.assemble(
            root, layout.layout, files, store.folder, lambda: _verify(root, selection, cores)
        )
        if layout.layout == "files" or len(written) < len(receipts):
            accept_links(request, survey)
        record = _record(request, survey, selection, digest)
        if request.settings.audit:
            audit = examine(folder, survey.manifest.stamps, layout.layout, selection, list(record.notes))
            pictured = {v: (found.file.file, None if found.cut else v.span) for v, found in footage.items()}
            write_page(request.records / audit.summary.page, audit, selection, pictured, cores)
            record = record.model_copy(update={"audit": audit.summary})
        state.root(request, record)  # writes the trainer's list, if the layout has one
        record.save(request.record_file)
    print(f"staged {counted(record.clips, layout.item)}, wrote {counted(count, 'file')}")
    if record.left_out:
        print(
            f"left out {counted(record.left_out_count, layout.item)}: see {request.records / LEFT_OUT_FILE}"
        )
    for line in repairs(selection.findings):
        print(line)
    return record


def _verify(root: Path, selection: Selection, cores: int) -> None:
    """Each video was read back when it was written. A LeRobot dataset's files must also fit together."""
    if selection.review:
        from seatrial.datasets.lerobot.review import verify  # pyarrow is slow to import

        verify(root, selection.findings, cores)


def _check_places(request: DatasetRequest) -> None:
    if request.layout.layout == "none":
        raise InputError("This recipe reads no dataset. Remove `dataset` from the config.")
    if request.layout.layout == "files" and request.source is None:
        raise InputError(NO_FILES)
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
    return request.cache / "shards" / value_digest(str(request.records))[:16] / f"{index}.json"


def _suspects(request: DatasetRequest) -> set[str]:
    """Return the digests of the last tree's damaged files, which are hard links into the store."""
    record = DatasetRecord.find(request.record_file)
    if record is None:
        return set()
    staged = state.tree_of(request, record.digest)
    if not (damaged := state.faults(staged, request.layout.layout)):
        return set()
    sealed = Manifest.load(state.seal_of(staged)).digests
    return {sealed[path] for path in damaged if path in sealed}


def _receipts(survey: Survey, store: Store) -> dict[Video, Receipt]:
    receipts = {}
    for video, job in survey.jobs.items():
        receipt = store.receipt(job)
        if receipt is None or not store.intact(receipt):
            raise InputError(
                f"{survey.folder / job.source} is not transcoded: it changed, or the cache was wiped, "
                "during the staging. Run the staging again."
            )
        receipts[video] = receipt
    return receipts


def _list_left_out(request: DatasetRequest, selection: Selection) -> None:
    text = io.StringIO()
    rows = [(as_cell(finding.clip), as_cell(finding.reason)) for finding in selection.left_out]
    csv.writer(text).writerows([("clip", "reason"), *rows])
    write_atomic(request.records / LEFT_OUT_FILE, text.getvalue())


def _require_usable(request: DatasetRequest, folder: Path, selection: Selection) -> None:
    item, loader = request.layout.item, request.layout.reader or ANOTHER
    if fatal := [finding for finding in selection.findings if finding.blocks(loader)]:
        raise InputError(
            f"The trainer's loader would fail on {folder}.", *(f"  {finding}" for finding in fatal)
        )
    if (corrupt := selection.corrupt) and not request.settings.skip_bad_clips:
        raise InputError(
            f"{folder} has {counted(len({finding.clip for finding in corrupt}), f'corrupt {item}')}. "
            "Replace them, or set `dataset.skip_bad_clips: true` to leave them out.",
            *(f"  {finding.reason if finding.kind == CORRUPT else finding}" for finding in corrupt),
        )
    if not selection.clips:
        raise InputError(
            f"{folder} has no usable {item}. Check the dataset's path, and what is left out in "
            f"{request.records / LEFT_OUT_FILE}.",
            *(f"  {finding.clip}: {finding.reason}" for finding in selection.left_out[:10]),
        )


def _record(request: DatasetRequest, survey: Survey, selection: Selection, digest: str) -> DatasetRecord:
    generated, reasons = request.source is None, selection.left_out
    stamps = state.tree_stamps(state.tree_of(request, digest), request.layout.layout)
    return DatasetRecord(
        digest=digest,
        clips=distinct(selection.clips),
        clips_per_camera=clips_per_camera(selection.clips),
        left_out=tuple(
            LeftOut(clip=finding.clip, reason=finding.reason) for finding in reasons[:LEFT_OUT_KEPT]
        ),
        left_out_count=len({finding.clip for finding in reasons}),
        corrupt=len({finding.clip for finding in selection.corrupt}),
        notes=(
            *["The clips are generated scenes."] * generated,
            *survey.listing.notes,
            *_changes(request, selection),
        ),
        transcoded=request.transcodes,
        size=sum(size for size, _, _ in stamps.values()),
        settings_digest=request.settings_digest,
        source_digest=request.generator_digest if generated else request.source_id or survey.manifest.content,
        checks=request.checks,
    )


def _changes(request: DatasetRequest, selection: Selection) -> list[str]:
    """Return notes on how the staged copy differs from its source, beyond the coding of its videos."""
    notes = []
    if selection.review and (found := selection.review.dataset.version) != request.layout.version:
        notes.append(f"The dataset was converted from LeRobot {found} to {request.layout.version}.")
    if repaired := sum(finding.repaired for finding in selection.findings):
        notes.append(
            f"Staging repaired {counted(repaired, 'fault')} in its copy; `seatrial audit` names them."
        )
    return notes
