"""What is wrong with a dataset's clips."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from seatrial.config.dataset import DatasetLayout, Layout
from seatrial.config.encoding import BadVideoError, Encoding, Facts
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.output.store import threads_for
from seatrial.inputs.dataset.record import AuditSummary
from seatrial.inputs.dataset.source.clips import Clip, Finding, Listing, Video, clips_per_camera, distinct
from seatrial.inputs.dataset.source.selection import Selection, select
from seatrial.inputs.dataset.text import counted
from seatrial.inputs.dataset.workers import each
from seatrial.inputs.video.transcode import process
from seatrial.records import Frozen, Record

KINDS = {
    "undecodable": "undecodable",
    "missing_partner": "missing a partner",
    "ambiguous": "named twice",
    "too_short": "too short",
    "unlisted": "not listed",
    "frame_mismatch": "with frame counts that differ",
    "black": "black",
    "frozen": "frozen",
    "empty_caption": "with an empty caption",
    "bad_values": "with bad joint values",
    "no_motion": "with no motion",
    "no_gripper_action": "with no gripper action",
    "joint_jump": "with a joint jump",
}


class Problem(Frozen):
    clip: str
    kind: str
    reason: str
    left_out: bool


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
        found = ", ".join(f"{count:,} {KINDS[kind]}" for kind, count in counts.items())
        size = f"{counted(self.clips, 'usable clip')}, {counted(self.frames, 'frame')}."
        return AuditSummary(summary=f"{size} The audit found {found or 'nothing wrong'}.", counts=counts)


def inspect(folder: Path, listing: Listing, layout: DatasetLayout, cores: int) -> Selection:
    """Decode every video where it lies, writing nothing."""
    videos = [video for clip in listing.clips for video in clip.videos]
    sources = sorted({video.source for video in videos})
    found = each(partial(_check, folder, threads_for(len(sources), cores)), sources, cores, "decoding")
    by_source = dict(zip(sources, found, strict=True))
    return select(folder, listing, {video: by_source[video.source] for video in videos}, layout)


def _check(folder: Path, threads: int, source: str) -> Facts | str:
    try:
        return process(folder / source, Path(), Encoding("check"), threads)[0]
    except BadVideoError as error:
        return str(error)
    except OSError as error:
        return f"it cannot be read: {error.strerror}"


def examine(folder: Path, layout: Layout, selection: Selection, notes: list[str]) -> Audit:
    clips, facts = selection.clips, selection.facts
    counts = {clip.title: {video.role: facts[video].frames for video in clip.videos} for clip in clips}
    findings = [finding for clip in clips for finding in _clip_findings(clip, facts)]
    notes = list(notes)
    if layout == "lerobot" and clips:
        from seatrial.inputs.dataset.lerobot import motion  # pyarrow is slow to import

        review, episodes = motion.review(folder, clips), lerobot.read_metadata(folder).episodes
        findings += review.findings
        notes += review.notes
        for clip in clips:
            stated = episodes[lerobot.episode_of(clip)]["length"]
            counts[clip.title] |= {"parquet": review.rows[clip.name], "episodes.jsonl": stated}
    for title, frames in counts.items():
        if len(set(frames.values())) > 1:
            reason = ", ".join(f"{role} has {count}" for role, count in frames.items())
            findings.append(Finding(title, f"frame counts differ: {reason}", "frame_mismatch"))
    if rotated := sum(any(facts[video].rotation for video in clip.videos) for clip in clips):
        notes.append(f"A rotation tag, which some loaders ignore, is on {counted(rotated, 'clip')}.")
    problems = [
        Problem(clip=finding.clip, kind=finding.kind, reason=finding.reason, left_out=left_out)
        for left_out, group in ((True, selection.left_out), (False, findings))
        for finding in group
    ]
    return Audit(
        layout=layout,
        clips=distinct(clips),
        clips_per_camera=clips_per_camera(clips),
        frames=sum(min(frames.values()) for frames in counts.values()),
        findings=sorted(problems, key=lambda problem: (list(KINDS).index(problem.kind), problem.clip)),
        notes=notes,
    )


def _clip_findings(clip: Clip, facts: dict[Video, Facts]) -> Iterator[Finding]:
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
