"""The audit's record: what is wrong with a dataset whose videos have been decoded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from seatrial.config.dataset import LayoutName
from seatrial.datasets.findings import (
    KINDS,
    LARGEST_POINTER,
    POINTER,
    DataFinding,
    UnreadableError,
    is_pointer,
)
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.layouts.registry import LAYOUTS
from seatrial.datasets.record import AuditSummary
from seatrial.datasets.source.clips import Clip, Selection, Video, clips_per_camera, count_distinct
from seatrial.datasets.source.manifest import Stamps
from seatrial.datasets.source.text_files import tidy
from seatrial.records import Frozen, Record
from seatrial.text import counted, some
from seatrial.video.facts import Facts

_NOTES_BY_FACT = {
    "rotation": "A rotation tag, which some loaders ignore, is on {}.",
    "uneven": "The frame rate varies in {}.",
    "hidden": "An edit list hides frames that the header counts in {}; transcoding puts that right.",
    "exact": "Depth, or other values that H.264 would change, are kept exact in {}.",
}


class AuditFinding(Frozen):
    clip: str
    kind: str
    reason: str
    left_out: bool
    remedy: str = ""
    repaired: bool = False
    """Whether staging puts it right in its copy."""


class EpochLength(Frozen):
    """How many iterations the dataset gives one experiment at one shape."""

    experiment: str
    gpus: int
    dp: int
    clips_needed: int
    iterations_per_epoch: int


class Audit(Record):
    layout: LayoutName
    clips: int
    clips_per_camera: dict[str, int]
    frames: int
    findings: list[AuditFinding]
    notes: list[str]
    shapes: tuple[EpochLength, ...] = ()

    @property
    def summary(self) -> AuditSummary:
        clips = Counter(kind for _, kind in {(finding.clip, finding.kind) for finding in self.findings})
        counts = {kind: clips[kind] for kind in KINDS if clips[kind]}
        found = ", ".join(f"{count:,} {KINDS[kind].words}" for kind, count in counts.items())
        layout = LAYOUTS[self.layout]
        size = counted(self.clips, f"usable {layout.item}")
        if layout.has_clips:
            size += f", {counted(self.frames, 'frame')}"
        return AuditSummary(
            summary=f"{size}. The audit found {found or 'nothing wrong'}.",
            counts=counts,
            unrepaired=sum(not (finding.repaired or finding.left_out) for finding in self.findings),
        )


def examine(
    folder: Path, stamps: Stamps, layout: Layout, selection: Selection, notes: Iterable[str]
) -> Audit:
    """`stamps` has the files among which git-LFS pointers are looked for."""
    clips, findings = selection.clips, list(selection.findings)
    for clip in clips:
        findings += _blank_content(clip, selection.facts)
        findings += layout.clip_findings(clip, selection)
    findings += _other_pointers(folder, stamps, selection.left_out + findings)
    return Audit(
        layout=layout.name,
        clips=count_distinct(clips),
        clips_per_camera=clips_per_camera(clips),
        frames=sum(layout.usable_frames(clip, selection) for clip in clips),
        findings=_for_the_record(selection.left_out, findings),
        notes=[*notes, *selection.notes, *_video_notes(clips, selection.facts)],
    )


def unreadable(folder: Path, stamps: Stamps, layout: Layout, error: UnreadableError) -> Audit:
    """Return the audit of a dataset whose clips cannot be listed, because a file cannot be read."""
    name = str(error.file.relative_to(folder)) if error.file.is_relative_to(folder) else str(error.file)
    finding = error.finding._replace(clip=tidy(name))
    return Audit(
        layout=layout.name,
        clips=0,
        clips_per_camera={},
        frames=0,
        findings=_for_the_record([], [finding, *_other_pointers(folder, stamps, [finding])]),
        notes=[f"No clip can be checked until {finding.clip} can be read."],
    )


def _for_the_record(left_out: list[DataFinding], others: list[DataFinding]) -> list[AuditFinding]:
    """Return all findings, sorted by kind and clip."""
    clips_left_out, kinds = {finding.clip for finding in left_out}, list(KINDS)
    return [
        AuditFinding(
            clip=finding.clip,
            kind=finding.kind,
            reason=finding.reason,
            left_out=finding.clip in clips_left_out,
            remedy=finding.remedy,
            repaired=finding.repaired,
        )
        for finding in sorted(left_out + others, key=lambda each: (kinds.index(each.kind), each.clip))
    ]


def _other_pointers(folder: Path, stamps: Stamps, known: list[DataFinding]) -> list[DataFinding]:
    """Return a finding for each git-LFS pointer that none of the known findings names."""
    named = set()
    for finding in known:
        if POINTER in finding.reason:
            named.add(finding.clip)
            # The reason of a clip is "PATH: FAULT; PATH: FAULT".
            named.update(part.rpartition("; ")[2] for part in finding.reason.split(f": {POINTER}"))
    small = (path for path, (size, _, _) in stamps.items() if size <= LARGEST_POINTER)
    return [
        DataFinding(tidy(path), POINTER, "lfs_pointer")
        for path in small
        if tidy(path) not in named and is_pointer(folder / path)
    ]


def _blank_content(clip: Clip, facts: Mapping[Video, Facts]) -> Iterator[DataFinding]:
    for video in clip.videos:
        if facts[video].black and not video.edges:
            yield DataFinding(clip.title, f"{video.role} is black throughout", "black")
        if facts[video].frozen and not video.may_stand_still:
            yield DataFinding(clip.title, f"{video.role} never changes", "frozen")
    if clip.caption is not None and not clip.caption.strip():
        yield DataFinding(clip.title, "its caption is empty", "empty_caption")


def _video_notes(clips: list[Clip], facts: Mapping[Video, Facts]) -> Iterator[str]:
    for fact, note in _NOTES_BY_FACT.items():
        titles = [clip.title for clip in clips if any(getattr(facts[video], fact) for video in clip.videos)]
        if titles:
            yield note.format(f"{counted(len(titles), 'clip')} ({some(titles, 3)})")
