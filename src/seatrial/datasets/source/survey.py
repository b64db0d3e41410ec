"""A source as it is now: its files' digests, its clips, and what each video needs."""

from pathlib import Path
from typing import NamedTuple

from seatrial.datasets.output.store import Job
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.clips import Listing, Video, for_robot
from seatrial.datasets.source.files import folder_of, locate, source_stamps
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import Selection, list_clips
from seatrial.files import value_digest


class Survey(NamedTuple):
    folder: Path
    manifest: Manifest
    listing: Listing
    jobs: dict[Video, Job]


def take_survey(request: DatasetRequest, cores: int, vouched: Manifest | None = None) -> Survey:
    """`vouched` has files whose digests are known from elsewhere, which need not be hashed again."""
    source = locate(request)
    folder, before = folder_of(source), Manifest.load(request.source_manifest)
    known = Manifest(before.stamps | vouched.stamps, before.digests | vouched.digests) if vouched else before
    manifest = known.refreshed(folder, source_stamps(source, request.layout.layout, request.origin), cores)
    if manifest != before:
        manifest.save(request.source_manifest)
    listing = list_clips(source, manifest.digests, request.layout)
    videos = [video for clip in listing.clips for video in clip.videos]
    jobs = {
        video: Job.of(
            video.source, manifest, for_robot(request.encoding_for(video), video, listing), video.span
        )
        for video in videos
    }
    return Survey(folder, manifest, listing, jobs)


def accept_links(request: DatasetRequest, survey: Survey) -> None:
    """Linking to source files changed their ctimes, which would have them all hashed again."""
    stamps = source_stamps(locate(request), request.layout.layout, request.origin)
    survey.manifest.after_linking(stamps).save(request.source_manifest)


def identity(request: DatasetRequest, survey: Survey, selection: Selection) -> str:
    """Return a digest of the usable clips alone: a stray file in the source changes no run.

    Stored runs are known by it. So repairs of indices, times and headers stay out of it, and anything
    new is added only for datasets that earlier releases refused or staged with other values.
    """
    clips, digests = selection.clips, survey.manifest.digests
    if request.source is None:
        return value_digest([request.content_settings, request.generator_digest, len(clips)])
    if request.layout.layout == "files":
        return value_digest(
            [request.content_settings, {clip.file: digests[clip.file] for clip in clips if clip.file}]
        )
    staged = [
        (
            clip.caption,
            clip.label,
            [(video.target, digests[video.source], video.edges) for video in clip.videos],
        )
        for clip in clips
    ]
    tables = {clip.episode.table for clip in clips if clip.episode}
    described = request.layout.layout == "lerobot" and {
        path: digest for path, digest in digests.items() if path in tables or path.startswith("meta/")
    }
    later = {
        "exact": [
            video.target
            for clip in clips
            for video in clip.videos
            if selection.facts[video].exact and survey.jobs[video].encoding.is_lossy
        ],
        "episodes": [clip.name for clip in clips if clip.episode and clip.episode.rows is not None],
    }
    return value_digest([request.content_settings, staged, described, *[later] * any(later.values())])
