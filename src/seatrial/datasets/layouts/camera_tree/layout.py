"""Clips are staged as video/CAMERA/CLIP.mp4, with hdmap/ and caption/ beside it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets.findings import DataFinding
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.layouts.camera_tree.listing import DEFAULT_CAMERA, has_paired_videos, list_clips
from seatrial.datasets.output.entries import Entry, Footage
from seatrial.datasets.source.clips import Clip, Listing, Selection, Video
from seatrial.datasets.source.manifest import scan
from seatrial.video.facts import VIDEO_SUFFIXES

if TYPE_CHECKING:
    from seatrial.datasets.generate.scenes import GeneratedSource

MAX_DRIFT_SECONDS = 0.0011
"""A video and its hdmap may drift this far apart: Matroska rounds times to a millisecond."""
_SUFFIXES = (*VIDEO_SUFFIXES, ".txt")


class CameraTree(Layout):
    name = "camera_tree"

    @staticmethod
    def recognises(source: Path) -> bool:
        return source.is_dir() and has_paired_videos(scan(source))

    def reads(self, path: str) -> bool:
        return path.lower().endswith(_SUFFIXES)

    def list_clips(self, source: Path, paths: Collection[str]) -> Listing:
        return list_clips(source, paths, self.section)

    def review(
        self,
        selection: Selection,
        listing: Listing,
        paths: Collection[str],
        is_rewritten: Callable[[Video], bool],
        cores: int,
    ) -> Selection:
        """Leave out the clips that lack one of the cameras that the recipe reads."""
        lacking: dict[str, set[str]] = defaultdict(lambda: set(self.section.cameras))
        for clip in selection.clips:
            lacking[clip.name].discard(clip.camera)
        incomplete = [
            DataFinding(clip.title, f"it is not usable for {', '.join(sorted(lacking[clip.name]))}")
            for clip in selection.clips
            if lacking[clip.name]
        ]
        complete = [clip for clip in selection.clips if not lacking[clip.name]]
        return selection._replace(clips=complete, left_out=selection.left_out + incomplete)

    def generated_source(self, settings: GeneratorSettings) -> "GeneratedSource":
        from seatrial.datasets.generate.scenes import Film, GeneratedSource, Scene

        source = GeneratedSource([], {})
        for number, camera in enumerate(self.section.cameras or (DEFAULT_CAMERA,)):
            for clip in range(settings.clips):
                scene, name = Scene(settings, clip, number), f"{camera}/clip_{clip:06d}"
                source.films.append(Film(f"video/{name}.mp4", scene))
                source.films.append(Film(f"hdmap/{name}.mp4", scene, hdmap=True))
                source.other_files[f"caption/{name}.txt"] = f"{scene.caption}\n".encode()
        return source

    def staged_files(
        self, folder: Path, digests: Mapping[str, str], selection: Selection, footage: Mapping[Video, Footage]
    ) -> dict[str, Entry]:
        files: dict[str, Entry] = {}
        for clip in selection.clips:
            files.update({video.target: footage[video].file for video in clip.videos})
            files[f"caption/{clip.camera}/{clip.name}.txt"] = (clip.caption or "").encode()
        return files

    def clip_findings(self, clip: Clip, selection: Selection) -> Iterator[DataFinding]:
        """The trainer lays an hdmap over its video, frame by frame, so the two must agree."""
        video, hdmap = (selection.facts[each] for each in clip.videos)
        if video.frames != hdmap.frames:
            reason = f"frame counts differ: video has {video.frames}, hdmap has {hdmap.frames}"
            yield DataFinding(clip.title, reason, "frame_mismatch")
        video_size, hdmap_size = (f"{facts.width}x{facts.height}" for facts in (video, hdmap))
        if video_size != hdmap_size:
            reason = f"sizes differ: video is {video_size}, hdmap is {hdmap_size}"
            yield DataFinding(clip.title, reason, "size_mismatch")
        if (video.rotation - hdmap.rotation) % 360:
            reason = f"rotation tags differ: video has {video.rotation} degrees, hdmap has {hdmap.rotation}"
            yield DataFinding(clip.title, reason, "size_mismatch", advice="Give both the same orientation.")
        if video.seconds and hdmap.seconds:
            video_period, hdmap_period = (facts.seconds / (facts.frames - 1) for facts in (video, hdmap))
            drift = abs(video_period - hdmap_period) * (min(video.frames, hdmap.frames) - 1)
            if drift > MAX_DRIFT_SECONDS:
                rates = f"video has {1 / video_period:.4g} fps, hdmap has {1 / hdmap_period:.4g}"
                yield DataFinding(clip.title, f"frame rates differ: {rates}", "rate_mismatch")
