"""The three steps from a source to a staged tree: prepare, transcode each shard, finish."""

import csv
import io
import json
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.datasets import state
from seatrial.datasets.audit.examine import examine
from seatrial.datasets.audit.page import render_page
from seatrial.datasets.findings import CORRUPT, UNNAMED_LOADER, repairs
from seatrial.datasets.generate.generator import generate
from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.output import seal
from seatrial.datasets.output.disk import explaining, refuse_overlap
from seatrial.datasets.output.entries import Footage
from seatrial.datasets.output.new_files import ChangedMeanwhileError
from seatrial.datasets.output.store import Store, VideoJob, VideoReceipt, largest_first, tally, threads_for
from seatrial.datasets.output.tree import assemble
from seatrial.datasets.record import LEFT_OUT_FILE, LEFT_OUT_KEPT, AuditSummary, DatasetRecord, LeftOut
from seatrial.datasets.request import NO_FILES, DatasetRequest
from seatrial.datasets.source.clips import Selection, Video, clips_per_camera, count_distinct
from seatrial.datasets.source.files import folder_of, locate
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import select
from seatrial.datasets.source.survey import SourceSurvey, accept_links, identity, take_survey
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.records import Record
from seatrial.text import counted, spreadsheet_cell

_REASONS_SHOWN = 10


class Shard(Record):
    videos: int
    """How many the whole dataset has."""
    reused: int
    """This shard's share of the videos that were done already."""
    jobs: list[VideoJob]


def prepare(request: DatasetRequest, cores: int, hashed: Manifest | None = None) -> int:
    """Generate or scan the source, and list the videos still to do. Return the number of shards.

    `hashed` has files of the source whose digests are known already.
    """
    with explaining(request.cache):
        _check_places(request)
        if request.source is None:
            with _lock(request, "generator"):
                made = generate(locate(request), request.generator, request.layout, cores)
            print(f"generated {counted(made, 'video')}")
        survey = take_survey(request, cores, hashed)
        jobs = largest_first(survey.jobs.values())
        todo = _store(request).outstanding(jobs, _suspects(request))
        shards, reused = math.ceil(len(todo) / request.settings.shard_size), len(jobs) - len(todo)
        folder = _shards_folder(request)
        owned.remove(folder)
        owned.make_folder(folder, mark_beside=True)
        for index in range(shards):
            shard = Shard(
                videos=len(jobs), reused=len(range(index, reused, shards)), jobs=todo[index::shards]
            )
            # Unlike pydantic, json can write file names that are not valid UTF-8.
            owned.write(folder / f"{index}.json", json.dumps(shard.model_dump()))
    clips = counted(count_distinct(survey.listing.clips), layout_of(request.layout).item)
    work = f"{counted(len(todo), 'video')} to do in {counted(shards, 'shard')}"
    print(f"found {clips}: {work}, reused {reused:,}")
    return shards


def transcode_shard(request: DatasetRequest, index: int, cores: int) -> None:
    file = _shards_folder(request) / f"{index}.json"
    shard = Shard.find(file)
    if shard is None:
        raise InputError(f"{file} is gone from the cache. Run the staging again.")
    with explaining(request.cache):
        store = _store(request)
        todo = store.outstanding(shard.jobs)
        receipts = store.fill(folder_of(locate(request)), todo, cores, threads_for(shard.videos, cores))
    print(tally(receipts, reused=shard.reused + len(shard.jobs) - len(todo)))


def finish(request: DatasetRequest, cores: int) -> DatasetRecord:
    """Assemble the tree, audit it and save the record."""
    layout = layout_of(request.layout)
    with explaining(request.cache), _lock(request, "trees"):
        survey, store = take_survey(request, cores), _store(request)
        receipts = _receipts(survey, store)
        selection = _usable_clips(request, survey, receipts, cores)
        footage = {
            video: store.footage(survey.folder, survey.jobs[video], receipts[video], video.span)
            for video in selection.facts
        }
        digest = identity(request, survey, selection)
        try:
            written = _write_tree(request, state.tree_of(request, digest), survey, selection, footage, cores)
        except ChangedMeanwhileError as error:
            for damaged in filter(store.holds, error.files):
                owned.remove(damaged)
            raise
        record = _record(request, survey, selection, digest)
        if request.settings.audit:
            summary = _audit(request, record, survey, selection, footage, cores)
            record = record.model_copy(update={"audit": summary})
        state.root(request, record)  # writes the files that hold the tree's own path
        record.save(request.record_file)
        state.look_up(request).store()
    print(f"staged {counted(record.clips, layout.item)}, wrote {counted(written, 'file')}")
    if record.left_out:
        left_out = counted(record.left_out_count, layout.item)
        print(f"left out {left_out}: see {request.records / LEFT_OUT_FILE}")
    for line in repairs(selection.findings):
        print(line)
    return record


def _check_places(request: DatasetRequest) -> None:
    layout = layout_of(request.layout)
    if request.source is None and not layout.has_clips:
        raise InputError(NO_FILES)
    if problem := layout.cache_problem(request.cache):
        raise InputError(problem)
    if request.source is not None:
        for output in (request.cache, request.records):
            refuse_overlap(locate(request), output)


def _lock(request: DatasetRequest, name: str) -> FileLock:
    request.cache.mkdir(parents=True, exist_ok=True)
    return FileLock(request.cache / f"{name}.lock")


def _store(request: DatasetRequest) -> Store:
    with _lock(request, "store"):
        return Store.in_cache(request.cache)


def _shards_folder(request: DatasetRequest) -> Path:
    """Each results folder has its own, since pipelines may share the cache."""
    return owned.usable_place(request.cache / "shards" / value_digest(str(request.records))[:16])


def _suspects(request: DatasetRequest) -> set[str]:
    """Return the digests of the last tree's damaged files, if they may be hard links into the store."""
    record = DatasetRecord.find(request.record_file)
    if record is None or not seal.may_hold_links(tree := state.tree_of(request, record.digest)):
        return set()
    sealed = Manifest.load(seal.seal_of(tree)).digests
    return {sealed[path] for path in seal.faults(tree, layout_of(request.layout)) or () if path in sealed}


def _receipts(survey: SourceSurvey, store: Store) -> dict[Video, VideoReceipt]:
    receipts = {}
    for video, job in survey.jobs.items():
        receipt = store.receipt(job)
        if receipt is None or not store.is_intact(receipt):
            raise InputError(
                f"{survey.folder / job.source} is not transcoded: it changed, or the cache was wiped, "
                "during the staging. Run the staging again."
            )
        receipts[video] = receipt
    return receipts


def _usable_clips(
    request: DatasetRequest, survey: SourceSurvey, receipts: Mapping[Video, VideoReceipt], cores: int
) -> Selection:
    """Select the clips and list the others, or raise InputError if the dataset cannot be trained on."""
    selection = select(
        survey.folder,
        survey.manifest.digests,
        survey.listing,
        {video: receipt.facts or receipt.fault for video, receipt in receipts.items()},
        layout_of(request.layout),
        lambda video: bool(receipts[video].digest),
        cores,
    )
    table = io.StringIO()
    rows = [(spreadsheet_cell(each.clip), spreadsheet_cell(each.reason)) for each in selection.left_out]
    csv.writer(table).writerows([("clip", "reason"), *rows])
    owned.write(request.records / LEFT_OUT_FILE, table.getvalue())
    _require_usable(request, survey.folder, selection)
    return selection


def _require_usable(request: DatasetRequest, folder: Path, selection: Selection) -> None:
    item, loader = layout_of(request.layout).item, request.layout.reader or UNNAMED_LOADER
    if fatal := [finding for finding in selection.findings if finding.blocks(loader)]:
        raise InputError(
            f"The trainer's loader would fail on {folder}.", *(f"  {finding}" for finding in fatal)
        )
    if (corrupt := selection.corrupt) and not request.settings.skip_bad_clips:
        raise InputError(
            f"{folder} has {counted(len({finding.clip for finding in corrupt}), f'corrupt {item}')}. "
            "Correct or replace them, or set `dataset.skip_bad_clips: true` to leave them out.",
            *(f"  {finding.reason if finding.kind == CORRUPT else finding}" for finding in corrupt),
        )
    if not selection.clips:
        raise InputError(
            f"{folder} has no usable {item}. Check the dataset's path, and what is left out in "
            f"{request.records / LEFT_OUT_FILE}.",
            *(f"  {finding.clip}: {finding.reason}" for finding in selection.left_out[:_REASONS_SHOWN]),
        )


def _write_tree(
    request: DatasetRequest,
    tree: Path,
    survey: SourceSurvey,
    selection: Selection,
    footage: Mapping[Video, Footage],
    cores: int,
) -> int:
    """Return how many files had to be written."""
    layout, hard_links = layout_of(request.layout), request.settings.hard_links
    changes_links = hard_links or seal.may_hold_links(tree)
    files = layout.staged_files(survey.folder, survey.manifest.digests, selection, footage)
    verify = partial(layout.verify, tree, selection, cores)
    written = assemble(tree, layout, files, verify, cores, hard_links=hard_links)
    if changes_links:
        accept_links(request, survey)
    return written


def _record(
    request: DatasetRequest, survey: SourceSurvey, selection: Selection, digest: str
) -> DatasetRecord:
    layout, left_out = layout_of(request.layout), selection.left_out
    notes = [*survey.listing.notes, *layout.staging_notes(selection)]
    if repaired := sum(finding.repaired for finding in selection.findings):
        faults = counted(repaired, "fault")
        notes.append(f"Staging repaired {faults} in its copy; `seatrial audit` names them.")
    if request.source is None:
        notes.insert(0, "The clips are generated scenes.")
        source_digest = request.generator_digest
    else:
        source_digest = request.source_id or survey.manifest.content
    frames = {clip.name: layout.usable_frames(clip, selection) for clip in selection.clips}
    kept = [
        video for clip in selection.clips for video in clip.videos if not (request.transcodes or video.edges)
    ]
    return DatasetRecord(
        digest=digest,
        clips=count_distinct(selection.clips),
        clips_per_camera=clips_per_camera(selection.clips),
        frames=sum(frames.values()),
        kept_codecs=tuple(sorted({selection.facts[video].codec for video in kept})),
        left_out=tuple(LeftOut(clip=each.clip, reason=each.reason) for each in left_out[:LEFT_OUT_KEPT]),
        left_out_count=len({finding.clip for finding in left_out}),
        corrupt=len({finding.clip for finding in selection.corrupt}),
        notes=tuple(notes),
        transcoded=request.transcodes,
        size=sum(size for size, _, _ in seal.tree_stamps(state.tree_of(request, digest), layout).values()),
        settings_digest=request.settings_digest,
        source_digest=source_digest,
        checks=request.checks,
    )


def _audit(
    request: DatasetRequest,
    record: DatasetRecord,
    survey: SourceSurvey,
    selection: Selection,
    footage: Mapping[Video, Footage],
    cores: int,
) -> AuditSummary:
    """Write the audit's page, whose contact sheets show the videos as they are staged."""
    layout = layout_of(request.layout)
    audit = examine(survey.folder, survey.manifest.stamps, layout, selection, record.notes)
    videos = {video: (found.file.file, None if found.cut else video.span) for video, found in footage.items()}
    owned.write(request.records / audit.summary.page, render_page(audit, layout, selection, videos, cores))
    return audit.summary
