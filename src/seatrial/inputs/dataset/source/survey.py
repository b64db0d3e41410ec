"""A source as it is now: its files' digests, its clips, and what each video needs."""

from pathlib import Path
from typing import NamedTuple

from seatrial.files import value_digest
from seatrial.inputs.dataset.output.store import Job
from seatrial.inputs.dataset.request import DatasetRequest
from seatrial.inputs.dataset.source.clips import Clip, Listing, Video
from seatrial.inputs.dataset.source.files import folder_of, locate, source_stamps
from seatrial.inputs.dataset.source.manifest import Manifest
from seatrial.inputs.dataset.source.selection import list_clips


class Survey(NamedTuple):
    folder: Path
    manifest: Manifest
    listing: Listing
    jobs: dict[Video, Job]


def take_survey(request: DatasetRequest, cores: int) -> Survey:
    source = locate(request)
    folder, before = folder_of(source), Manifest.load(request.source_manifest)
    manifest = before.refreshed(folder, source_stamps(source, request.layout.layout, request.origin), cores)
    if manifest != before:
        manifest.save(request.source_manifest)
    listing = list_clips(source, manifest.digests, request.layout)
    videos = [video for clip in listing.clips for video in clip.videos]
    jobs = {video: Job.of(video.source, manifest, request.encoding_for(video)) for video in videos}
    return Survey(folder, manifest, listing, jobs)


def accept_links(request: DatasetRequest, survey: Survey) -> None:
    """Linking to source files changed their ctimes, which would have them all hashed again."""
    stamps = source_stamps(locate(request), request.layout.layout, request.origin)
    survey.manifest.after_linking(stamps).save(request.source_manifest)


def identity(request: DatasetRequest, survey: Survey, clips: list[Clip]) -> str:
    """A digest of the usable clips alone: a stray file in the source changes no run."""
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
