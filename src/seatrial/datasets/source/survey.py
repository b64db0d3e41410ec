"""A source as it is now: its files' digests, its clips, and what each video needs."""

from pathlib import Path
from typing import NamedTuple

from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.output.store import VideoJob
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.clips import Listing, Selection, Video
from seatrial.datasets.source.files import folder_of, locate, source_stamps
from seatrial.datasets.source.manifest import Manifest
from seatrial.files import value_digest


class SourceSurvey(NamedTuple):
    folder: Path
    manifest: Manifest
    listing: Listing
    jobs: dict[Video, VideoJob]


def take_survey(request: DatasetRequest, cores: int, hashed: Manifest | None = None) -> SourceSurvey:
    """`hashed` has files whose digests are known from elsewhere, and need not be computed again."""
    source, layout = locate(request), layout_of(request.layout)
    folder, before = folder_of(source), Manifest.load(request.source_manifest)
    known = Manifest(before.stamps | hashed.stamps, before.digests | hashed.digests) if hashed else before
    manifest = known.refreshed(folder, source_stamps(source, layout, request.origin), cores)
    if manifest != before:
        manifest.save(request.source_manifest)
    listing = layout.list_clips(source, manifest.digests)
    jobs = {
        video: VideoJob.of(video.source, manifest, request.encoding_for(video), video.span)
        for clip in listing.clips
        for video in clip.videos
    }
    return SourceSurvey(folder, manifest, listing, jobs)


def accept_links(request: DatasetRequest, survey: SourceSurvey) -> None:
    """Making or removing hard links changed the source files' ctimes. Spare them another hashing."""
    stamps = source_stamps(locate(request), layout_of(request.layout), request.origin)
    survey.manifest.after_linking(stamps).save(request.source_manifest)


def identity(request: DatasetRequest, survey: SourceSurvey, selection: Selection) -> str:
    """Return the digest of the staged dataset. It is part of every run's identity, so it must not change."""
    if request.source is None:
        return value_digest([request.content_settings, request.generator_digest, len(selection.clips)])
    kept_exact = [
        video.target
        for clip in selection.clips
        for video in clip.videos
        if selection.facts[video].exact and survey.jobs[video].encoding.is_lossy
    ]
    fingerprint = layout_of(request.layout).fingerprint(selection, survey.manifest.digests, kept_exact)
    return value_digest([request.content_settings, *fingerprint])
