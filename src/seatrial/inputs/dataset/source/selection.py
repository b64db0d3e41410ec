"""From a source's files to its usable clips."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from seatrial.config.dataset import DatasetLayout, Layout
from seatrial.config.encoding import BadVideoError, Facts
from seatrial.inputs.dataset.layouts import camera_tree, video_list
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.source.clips import Clip, Finding, Listing, Video
from seatrial.inputs.dataset.source.files import folder_of
from seatrial.inputs.dataset.source.manifest import scan
from seatrial.inputs.dataset.text import tidy

CORRUPT = "undecodable"

Outcomes = Mapping[Video, Facts | str]
"""Each video's facts, or why it is bad."""


class Selection(NamedTuple):
    clips: list[Clip]
    left_out: list[Finding]
    facts: dict[Video, Facts]

    @property
    def corrupt(self) -> list[Finding]:
        return [finding for finding in self.left_out if finding.kind == CORRUPT]


def detect_layout(source: Path) -> Layout:
    if (source / lerobot.INFO).exists():
        return "lerobot"
    return "camera_tree" if source.is_dir() and camera_tree.recognises(scan(source)) else "video_list"


def list_clips(source: Path, paths: Collection[str], layout: DatasetLayout) -> Listing:
    if layout.layout == "lerobot":
        return lerobot.list_clips(source, paths)
    if layout.layout == "video_list":
        return video_list.list_clips(folder_of(source), paths, source.name if source.is_file() else None)
    return camera_tree.list_clips(source, paths, layout)


def select(folder: Path, listing: Listing, outcomes: Outcomes, layout: DatasetLayout) -> Selection:
    """Leave out the clips that are corrupt, too short, or lack a camera that the recipe reads."""
    facts = {video: outcome for video, outcome in outcomes.items() if isinstance(outcome, Facts)}
    sound, left_out = [], list(listing.left_out)
    for clip in listing.clips:
        bad = {video.source: outcomes[video] for video in clip.videos if video not in facts}
        if bad := bad or _table_fault(folder, clip):
            reason = "; ".join(f"{tidy(path)}: {fault}" for path, fault in bad.items())
            left_out.append(Finding(clip.title, reason, CORRUPT))
        elif short := [count for v in clip.videos if (count := facts[v].frames) < layout.min_frames]:
            reason = f"it has {min(short)} frames, and the recipe needs {layout.min_frames}"
            left_out.append(Finding(clip.title, reason, "too_short"))
        else:
            sound.append(clip)
    if layout.layout != "camera_tree" or len(layout.cameras) < 2:
        return Selection(sound, left_out, facts)
    lacking: dict[str, set[str]] = defaultdict(lambda: set(layout.cameras))
    for clip in sound:
        lacking[clip.name].discard(clip.camera)
    for clip in sound:
        if absent := lacking[clip.name]:
            left_out.append(Finding(clip.title, f"it is not usable for {', '.join(sorted(absent))}"))
    return Selection([clip for clip in sound if not lacking[clip.name]], left_out, facts)


def _table_fault(folder: Path, clip: Clip) -> dict[str, Facts | str]:
    if clip.table:
        from seatrial.inputs.dataset.lerobot.writing import read_table  # pyarrow is slow to import

        try:
            read_table(folder / clip.table)
        except BadVideoError as error:
            return {clip.table: str(error)}
    return {}
