"""From a source's files to its usable clips."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from seatrial.config.dataset import DatasetLayout, Layout
from seatrial.config.encoding import Facts
from seatrial.datasets.findings import ANOTHER, CORRUPT, GROOT, Finding
from seatrial.datasets.layouts import camera_tree, files, video_list
from seatrial.datasets.lerobot.metadata import INFO, MODALITY
from seatrial.datasets.source.clips import Clip, Listing, Video
from seatrial.datasets.source.files import folder_of
from seatrial.datasets.source.manifest import scan
from seatrial.datasets.text import tidy

if TYPE_CHECKING:
    from seatrial.datasets.lerobot.review import Review

Outcomes = Mapping[Video, Facts | str]
"""Each video's facts, or why it is bad."""


class Selection(NamedTuple):
    clips: list[Clip]
    left_out: list[Finding]
    facts: dict[Video, Facts]
    review: "Review | None" = None
    findings: Sequence[Finding] = ()
    """What the review found beyond the reasons for leaving clips out."""

    @property
    def corrupt(self) -> list[Finding]:
        """The reasons for leaving out clips that the trainer would have failed on."""
        return [finding for finding in self.left_out if finding.is_grave]


def detect_layout(source: Path) -> Layout:
    if (source / INFO).exists():
        return "lerobot"
    return "camera_tree" if source.is_dir() and camera_tree.recognises(scan(source)) else "video_list"


def list_clips(source: Path, paths: Collection[str], layout: DatasetLayout) -> Listing:
    if layout.layout == "lerobot":
        from seatrial.datasets.lerobot import reading  # pyarrow is slow to import

        listing = reading.list_clips(source, paths, layout.cameras)
        if layout.loader == GROOT and MODALITY not in paths:
            listing.notes.append(f"There is no {MODALITY}. GR00T needs one, so preflight will ask for it.")
        return listing
    if layout.layout == "files":
        return files.list_clips(paths)
    if layout.layout == "video_list":
        return video_list.list_clips(folder_of(source), paths, source.name if source.is_file() else None)
    return camera_tree.list_clips(source, paths, layout)


def select(
    folder: Path,
    paths: Collection[str],
    listing: Listing,
    outcomes: Outcomes,
    layout: DatasetLayout,
    written: Callable[[Video], bool],
    cores: int,
) -> Selection:
    """Leave out the clips that are corrupt, too short, or lack a camera that the recipe reads.

    `written` says whether the copy gets a new file for a video, and not the source's.
    """
    facts = {video: outcome for video, outcome in outcomes.items() if isinstance(outcome, Facts)}
    faults = files.faulty_files(folder, [clip.file for clip in listing.clips if clip.file], cores)
    sound, left_out = [], [*listing.left_out, *faults.values()]
    for clip in listing.clips:
        if bad := {video.source: outcomes[video] for video in clip.videos if video not in facts}:
            reason = "; ".join(f"{tidy(path)}: {fault}" for path, fault in bad.items())
            left_out.append(Finding(clip.title, reason, CORRUPT))
        elif short := [count for v in clip.videos if (count := _frames(v, facts)) < layout.min_frames]:
            reason = f"it has {min(short)} frames, and the recipe needs {layout.min_frames}"
            left_out.append(Finding(clip.title, reason, "too_short"))
        elif clip.file not in faults:
            sound.append(clip)
    selection = Selection(sound, left_out, facts)
    if listing.robot:
        from seatrial.datasets.lerobot.review import review

        return _loadable(selection, review(listing.robot, paths, sound, facts, written, cores), layout)
    return _with_every_camera(selection, layout.cameras) if layout.layout == "camera_tree" else selection


def _frames(video: Video, facts: Mapping[Video, Facts]) -> int:
    return video.span.frames if video.span else facts[video].frames


def _loadable(selection: Selection, review: "Review", layout: DatasetLayout) -> Selection:
    """Leave out the episodes that the recipe's loader would fail on even after repairs."""
    names, loader = {clip.name for clip in selection.clips}, layout.reader or ANOTHER
    fatal, others = list[Finding](), list[Finding]()
    for finding in review.findings:
        (fatal if finding.clip in names and finding.blocks(loader) else others).append(finding)
    unloadable = {finding.clip for finding in fatal}
    clips = [clip for clip in selection.clips if clip.name not in unloadable]
    return Selection(clips, selection.left_out + fatal, selection.facts, review, others)


def _with_every_camera(selection: Selection, cameras: tuple[str, ...]) -> Selection:
    lacking: dict[str, set[str]] = defaultdict(lambda: set(cameras))
    for clip in selection.clips:
        lacking[clip.name].discard(clip.camera)
    for clip in selection.clips:
        if absent := lacking[clip.name]:
            selection.left_out.append(
                Finding(clip.title, f"it is not usable for {', '.join(sorted(absent))}")
            )
    return selection._replace(clips=[clip for clip in selection.clips if not lacking[clip.name]])
