"""From a source's clips to those that can be used."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from seatrial.datasets.findings import CORRECT_OFFSETS, CORRUPT, EVERY, DataFinding
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.source.clips import Clip, Listing, Selection, Video
from seatrial.datasets.source.plain_files import faulty_files
from seatrial.datasets.source.text_files import tidy
from seatrial.video.facts import PAST_THE_END, Facts


def select(
    folder: Path,
    paths: Collection[str],
    listing: Listing,
    outcomes: Mapping[Video, Facts | str],
    layout: Layout,
    is_rewritten: Callable[[Video], bool],
    cores: int,
) -> Selection:
    """Leave out the clips that are corrupt or too short, and those that fail the layout's own checks.

    `outcomes` has each video's facts, or why it is bad. `is_rewritten` tells whether a copy gets a newly
    encoded file for a video.
    """
    facts = {video: outcome for video, outcome in outcomes.items() if isinstance(outcome, Facts)}
    faulty = faulty_files(folder, [clip.file for clip in listing.clips if clip.file], cores)
    sound, left_out = [], [*listing.left_out, *faulty.values()]
    needed = layout.section.min_frames
    for clip in listing.clips:
        if bad := {video.source: outcomes[video] for video in clip.videos if video not in facts}:
            left_out.append(_unusable(clip, {path: str(fault) for path, fault in bad.items()}))
        elif (frames := min((_frames(video, facts) for video in clip.videos), default=needed)) < needed:
            reason = f"it has {frames} frames, and the recipe needs {needed}"
            left_out.append(DataFinding(clip.title, reason, "too_short"))
        elif clip.file not in faulty:
            sound.append(clip)
    return layout.review(Selection(sound, left_out, facts), listing, paths, is_rewritten, cores)


def _unusable(clip: Clip, faults: Mapping[str, str]) -> DataFinding:
    reason = "; ".join(f"{tidy(path)}: {fault}" for path, fault in faults.items())
    if all(fault.startswith(PAST_THE_END) for fault in faults.values()):
        reason = f"its from_timestamp in the metadata lies past the end of {reason}"
        return DataFinding(clip.title, reason, "bad_metadata", EVERY, advice=CORRECT_OFFSETS)
    return DataFinding(clip.title, reason, CORRUPT)


def _frames(video: Video, facts: Mapping[Video, Facts]) -> int:
    return video.span.frames if video.span else facts[video].frames
