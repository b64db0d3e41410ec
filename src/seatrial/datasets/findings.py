"""What can be wrong with a dataset, what it does to a loader, and what to do about it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seatrial.errors import InputError
from seatrial.files import GIT_LFS_POINTER

CORRUPT = "undecodable"
POINTER = "it is a git-LFS pointer"
PULL = "; run `git lfs pull`"
LARGEST_POINTER = 1024
"""In bytes, by the specification of git-LFS."""

GROOT, LEROBOT = "groot", "lerobot"
UNNAMED_LOADER = "another"
"""A loader that the recipe does not name. It is taken to fail only on what every loader fails on."""
EVERY = (GROOT, LEROBOT, UNNAMED_LOADER)


class FindingKind(NamedTuple):
    words: str
    """How the summary counts it."""
    remedy: str


CORRECT_OFFSETS = (
    "Correct its from_timestamp, to_timestamp and file_index in meta/episodes, "
    "or merge the datasets again with a newer lerobot."
)
_DROP = "Drop it with `seatrial drop-episodes`"
KINDS = {
    CORRUPT: FindingKind("undecodable", "Fetch or record the file again, or leave the clip out."),
    "lfs_pointer": FindingKind(
        "left as a git-LFS pointer", "Run `git lfs pull` in the dataset's repository."
    ),
    "missing_partner": FindingKind("missing a partner", "Restore what is missing, or leave the clip out."),
    "ambiguous": FindingKind("named twice", "Keep one of them."),
    "too_short": FindingKind("too short", "Use longer clips."),
    "unlisted": FindingKind("not listed", "List it or remove it."),
    "frame_mismatch": FindingKind("with frame counts that differ", "Export it again, or leave it out."),
    "rate_mismatch": FindingKind("with frame rates that differ", "Encode the video again at the right rate."),
    "size_mismatch": FindingKind("with sizes that differ", "Encode the video again at the right size."),
    "timestamps": FindingKind("with timestamps off the frames", f"{_DROP}, or export it again."),
    "bad_index": FindingKind("with wrong indices", "Number its rows again."),
    "numbering": FindingKind("numbered out of turn", "Number the episodes from 0, without gaps."),
    "bad_task": FindingKind("with a wrong task", "Make the list of tasks and the episode's indices agree."),
    "bad_columns": FindingKind("with columns unlike the metadata", "Make the table and `features` agree."),
    "totals": FindingKind("with wrong totals", "Correct the totals."),
    "modality": FindingKind("at odds with the features", "Correct modality.json."),
    "strict_json": FindingKind(
        "with lines that a trainer cannot parse", "Save it as plain UTF-8, with no blank line."
    ),
    "bad_metadata": FindingKind("with faulty metadata", "Correct the file, or fetch it again."),
    "black": FindingKind("black", "Check the camera, and leave the clip out."),
    "frozen": FindingKind("frozen", "Check the camera, and leave the clip out."),
    "empty_caption": FindingKind("with an empty caption", "Write one, or leave the clip out."),
    "bad_values": FindingKind("with bad joint values", f"{_DROP}."),
    "no_motion": FindingKind("with no motion", f"{_DROP}."),
    "no_gripper_action": FindingKind("with no gripper action", f"{_DROP}, if the task needs a grasp."),
    "joint_jump": FindingKind("with a joint jump", f"Look at its plot. {_DROP}, if the jump is a fault."),
}


class DataFinding(NamedTuple):
    clip: str
    """The clip's title, or the path of a file that concerns them all."""
    reason: str
    kind: str = "missing_partner"
    stops: tuple[str, ...] = ()
    """The loaders that would fail on it, or pair rows with the wrong frames."""
    repaired: bool = False
    """Whether a copy that Seatrial writes is free of it."""
    advice: str = ""
    """A remedy in place of that of its kind."""

    @property
    def remedy(self) -> str:
        if POINTER in self.reason:
            return KINDS["lfs_pointer"].remedy
        return self.advice or KINDS[self.kind].remedy

    @property
    def is_grave(self) -> bool:
        return bool(self.stops) or self.kind == CORRUPT

    def blocks(self, loader: str) -> bool:
        return loader in self.stops and not self.repaired

    def __str__(self) -> str:
        return f"{self.clip}: {self.reason.removesuffix(PULL)}. {self.remedy}"


class UnreadableError(InputError):
    """A file of the dataset cannot be read as what it should be. The audit gives this as a finding."""

    def __init__(self, file: Path, reason: str, kind: str = "bad_metadata", advice: str = "") -> None:
        self.file, self.finding = file, DataFinding(str(file), reason, kind, EVERY, advice=advice)
        super().__init__(str(self.finding))


def is_pointer(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(GIT_LFS_POINTER)) == GIT_LFS_POINTER


def repairs(findings: Sequence[DataFinding], most: int = 20) -> list[str]:
    """Return lines that say what is still wrong in a copy, and what was repaired; the gravest first."""
    kept = [finding for finding in findings if not finding.repaired]
    lines = [f"warning: {finding}" for finding in kept if finding.is_grave]
    lines += [f"repaired in the copy: {each.clip}: {each.reason}" for each in findings if each.repaired]
    lines += [f"note: {finding}" for finding in kept if not finding.is_grave]
    if len(lines) > most:
        return [*lines[:most], f"and {len(lines) - most:,} more; `seatrial audit` lists them"]
    return lines
