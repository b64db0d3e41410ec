"""What is wrong with a dataset's clips."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from seatrial.config.dataset import DatasetLayout, Layout
from seatrial.config.encoding import BadVideoError, Encoding, Facts
from seatrial.datasets.findings import (
    KINDS,
    LARGEST_POINTER,
    POINTER,
    Finding,
    UnreadableError,
    is_pointer,
    some,
)
from seatrial.datasets.output.store import batched, threads_for
from seatrial.datasets.record import AuditSummary
from seatrial.datasets.source.clips import Clip, Listing, Video, clips_per_camera, distinct, for_robot
from seatrial.datasets.source.manifest import Stamps
from seatrial.datasets.source.selection import Selection, select
from seatrial.datasets.text import counted, tidy
from seatrial.datasets.workers import each
from seatrial.records import Frozen, Record
from seatrial.video.transcode import Processor

# Paired videos may differ this much by their last frame: Matroska rounds times to a millisecond.
DRIFT_SECONDS = 0.0011


class Problem(Frozen):
    clip: str
    kind: str
    reason: str
    left_out: bool
    remedy: str = ""
    repaired: bool = False
    """Whether staging puts it right in its copy."""


class Epoch(Frozen):
    experiment: str
    gpus: int
    dp: int
    clips_needed: int
    iterations_per_epoch: int


class Audit(Record):
    layout: Layout
    clips: int
    clips_per_camera: dict[str, int]
    frames: int
    findings: list[Problem]
    notes: list[str]
    shapes: tuple[Epoch, ...] = ()

    @property
    def summary(self) -> AuditSummary:
        clips = Counter(kind for _, kind in {(problem.clip, problem.kind) for problem in self.findings})
        counts = {kind: clips[kind] for kind in KINDS if clips[kind]}
        found = ", ".join(f"{count:,} {KINDS[kind].words}" for kind, count in counts.items())
        size = counted(self.clips, "usable file" if self.layout == "files" else "usable clip")
        size += "" if self.layout == "files" else f", {counted(self.frames, 'frame')}"
        return AuditSummary(
            summary=f"{size}. The audit found {found or 'nothing wrong'}.",
            counts=counts,
            unrepaired=sum(not (problem.repaired or problem.left_out) for problem in self.findings),
        )


def inspect(folder: Path, stamps: Stamps, listing: Listing, layout: DatasetLayout, cores: int) -> Selection:
    """Decode every video where it lies, writing nothing."""
    videos = [video for clip in listing.clips for video in clip.videos]
    different = {(video.source, video.span): video for video in videos}
    batches = batched(list(different.values()), cores)
    work = [(for_robot(Encoding("check"), batch[0], listing), batch) for batch in batches]
    done = each(partial(_check, folder, threads_for(len(different), cores)), work, cores, "decoding")
    shared: dict[Facts | str, Facts | str] = {}
    found = {
        (video.source, video.span): shared.setdefault(outcome, outcome)
        for batch, outcomes in zip(batches, done, strict=True)
        for video, outcome in zip(batch, outcomes, strict=True)
    }
    outcomes = {video: found[video.source, video.span] for video in videos}
    del different, batches, work, done, found

    def written(video: Video) -> bool:
        """Foretell whether staging would write the video anew."""
        outcome, cut = outcomes[video], video.span is not None
        encoded = layout.transcode and (cut or (isinstance(outcome, Facts) and not outcome.exact))
        return encoded or (cut and layout.version != "v3.0")

    return select(folder, stamps, listing, outcomes, layout, written, cores)


def _check(folder: Path, threads: int, batch: tuple[Encoding, list[Video]]) -> list[Facts | str]:
    encoding, videos = batch
    outcomes: list[Facts | str] = []
    with Processor(folder / videos[0].source, threads) as processor:
        for video in videos:
            try:
                outcomes.append(processor.process(Path(), encoding, video.span)[0])
            except BadVideoError as error:
                outcomes.append(str(error))
            except OSError as error:
                outcomes.append(f"it cannot be read: {error.strerror}")
    return outcomes


def examine(folder: Path, stamps: Stamps, layout: Layout, selection: Selection, notes: list[str]) -> Audit:
    """`stamps` has the files among which git-LFS pointers are looked for."""
    clips, facts, review = selection.clips, selection.facts, selection.review
    findings = [*selection.findings, *(finding for clip in clips for finding in _clip_findings(clip, facts))]
    pointers = _pointers(folder, stamps, [*selection.left_out, *findings])
    frames = (
        min([facts[video].frames for video in clip.videos] + _rows(clip, selection), default=0)
        for clip in clips
    )
    return Audit(
        layout=layout,
        clips=distinct(clips),
        clips_per_camera=clips_per_camera(clips),
        frames=sum(frames),
        findings=_problems(selection.left_out, findings + pointers),
        notes=[*notes, *(review.notes if review else ()), *_video_notes(clips, facts)],
    )


def unreadable(folder: Path, stamps: Stamps, layout: Layout, error: UnreadableError) -> Audit:
    """Return the audit of a dataset whose clips cannot be told."""
    name = str(error.file.relative_to(folder)) if error.file.is_relative_to(folder) else str(error.file)
    finding = error.finding._replace(clip=tidy(name))
    return Audit(
        layout=layout,
        clips=0,
        clips_per_camera={},
        frames=0,
        findings=_problems([], [finding, *_pointers(folder, stamps, [finding])]),
        notes=[f"No clip can be checked until {finding.clip} can be read."],
    )


def _rows(clip: Clip, selection: Selection) -> list[int]:
    if not (selection.review and clip.episode):
        return []
    return [selection.review.seen[clip.episode.number].rows, clip.episode.length]


def _problems(left_out: list[Finding], kept: list[Finding]) -> list[Problem]:
    gone, order = {finding.clip for finding in left_out}, list(KINDS)
    problems = [
        Problem(
            clip=f.clip,
            kind=f.kind,
            reason=f.reason,
            left_out=f.clip in gone,
            remedy=f.remedy,
            repaired=f.repaired,
        )
        for f in (*left_out, *kept)
    ]
    return sorted(problems, key=lambda problem: (order.index(problem.kind), problem.clip))


def _pointers(folder: Path, stamps: Stamps, known: list[Finding]) -> list[Finding]:
    """Return a finding for each git-LFS pointer that no other finding names."""
    said = [finding for finding in known if POINTER in finding.reason]
    named = {finding.clip for finding in said}
    named |= {part.rpartition("; ")[2] for finding in said for part in finding.reason.split(f": {POINTER}")}
    small = (
        path for path, (size, _, _) in stamps.items() if size <= LARGEST_POINTER and tidy(path) not in named
    )
    return [Finding(tidy(path), POINTER, "lfs_pointer") for path in small if is_pointer(folder / path)]


def _clip_findings(clip: Clip, facts: Mapping[Video, Facts]) -> Iterator[Finding]:
    for video in clip.videos:
        if video.edges:
            continue
        if facts[video].black:
            yield Finding(clip.title, f"{video.role} is black throughout", "black")
        # A map stands still whenever the car does.
        if facts[video].frozen and video.role != "hdmap":
            yield Finding(clip.title, f"{video.role} never changes", "frozen")
    if clip.caption is not None and not clip.caption.strip():
        yield Finding(clip.title, "its caption is empty", "empty_caption")
    if not clip.episode and len(clip.videos) == 2:
        yield from _pair_findings(clip.title, *(facts[video] for video in clip.videos))


def _pair_findings(title: str, video: Facts, hdmap: Facts) -> Iterator[Finding]:
    """The trainer lays an hdmap over its video, frame by frame."""
    if video.frames != hdmap.frames:
        reason = f"frame counts differ: video has {video.frames}, hdmap has {hdmap.frames}"
        yield Finding(title, reason, "frame_mismatch")
    if (video.width, video.height) != (hdmap.width, hdmap.height):
        reason = f"sizes differ: video is {video.width}x{video.height}, hdmap is {hdmap.width}x{hdmap.height}"
        yield Finding(title, reason, "size_mismatch")
    if (video.rotation - hdmap.rotation) % 360:
        reason = f"rotation tags differ: video has {video.rotation} degrees, hdmap has {hdmap.rotation}"
        yield Finding(title, reason, "size_mismatch", advice="Give both the same orientation.")
    if video.seconds and hdmap.seconds:
        ours, theirs = (facts.seconds / (facts.frames - 1) for facts in (video, hdmap))
        if abs(ours - theirs) * (min(video.frames, hdmap.frames) - 1) > DRIFT_SECONDS:
            reason = f"frame rates differ: video has {1 / ours:.4g} fps, hdmap has {1 / theirs:.4g}"
            yield Finding(title, reason, "rate_mismatch")


def _video_notes(clips: list[Clip], facts: Mapping[Video, Facts]) -> Iterator[str]:
    remarks = {
        "rotation": "A rotation tag, which some loaders ignore, is on {}.",
        "uneven": "The frame rate varies in {}.",
        "hidden": "An edit list hides frames that the header counts in {}; transcoding puts that right.",
        "exact": "Depth, or other values that H.264 would change, are kept exact in {}.",
    }
    for field, remark in remarks.items():
        if titles := [clip.title for clip in clips if any(getattr(facts[v], field) for v in clip.videos)]:
            yield remark.format(f"{counted(len(titles), 'clip')} ({some(titles, 3)})")
