"""What the supervisor finds wrong or noteworthy once the trainer has ended, beyond what the logs say."""

from seatrial.job import ranks, reads, verify
from seatrial.job.progress import TrainerProgress
from seatrial.job.saves import Saves
from seatrial.job.stopping import StopRules
from seatrial.job.stragglers import describe_straggler
from seatrial.runs.attempt import DISK_WAS_FULL, Attempt
from seatrial.runs.markers import Problem
from seatrial.runs.probe import read_processes, training_ranks
from seatrial.runs.sanity import unused_node
from seatrial.runs.spec import Manifests
from seatrial.runs.telemetry import NodeReport
from seatrial.text import some

Remarks = list[Problem | str]
"""A problem fails the run. A string is a note."""

_LATE_READING_SECONDS = 5
"""Lines from before the disk was full may be read only after it has room again."""


def excuse_for_failure(
    manifests: Manifests, disk_full_at: float | None, progress: TrainerProgress
) -> Problem | None:
    """Find a full disk or a lost input, which would mean that a failure says nothing about the release."""
    # A trainer that cannot write its log dies, and cannot say why.
    if disk_full_at is not None and disk_full_at > progress.progressed_at - _LATE_READING_SECONDS:
        return Problem(cause="disk_full", message=DISK_WAS_FULL)
    return verify.lost_inputs(manifests)


def pointer_in_place_of_a_file(attempt: Attempt) -> Problem | None:
    """A training that has read a git-LFS pointer says nothing about the release, however it has ended."""
    if pointers := reads.pointers_read(attempt):
        message = f"the trainer read {some(pointers, 2)}, of which the release has only a git-LFS pointer"
        return Problem(cause="lfs_pointer", message=message)
    return None


def why_no_checkpoint(saves: Saves, rules: StopRules, damaged: str | None, complete: bool) -> Remarks:
    """Say why no checkpoint is on disk. `complete` tells whether the run came to its floor unharmed."""
    if damaged:
        return [Problem(cause="checkpoint_corrupt", message=damaged.rstrip("."))]
    # A trainer that writes each checkpoint over the last can be stopped with none whole.
    if rules.saves.complete:
        return [Problem(cause="checkpoint_corrupt", message="no complete checkpoint is left on disk")]
    if complete and (path := saves.only_untrained):
        return [
            Problem(cause="no_checkpoint", message=f"the only one, {path}, is from before the first step")
        ]
    return []


def rank_remarks(attempt: Attempt, progress: TrainerProgress) -> Remarks:
    processes = read_processes(attempt.probe)
    problem = ranks.rank_problem(processes, progress) or ranks.steps_problem(processes, progress)
    return [remark for remark in (problem, describe_straggler(training_ranks(processes))) if remark]


def node_remarks(nodes: list[NodeReport], progress: TrainerProgress) -> Remarks:
    remarks: Remarks = []
    if progress.step > progress.spec.resumed_from and (node := unused_node(nodes)):
        remarks.append(
            Problem(cause="no_gpu", message="the trainer made steps without using a GPU", node=node)
        )
    if far := [node.name for node in nodes if node.facts.get("gpus_without_cores")]:
        remarks.append(f"On {', '.join(far)} the job had none of the CPU cores local to some of its GPUs.")
    return remarks


def release_remarks(manifests: Manifests, ignored_before: set[str]) -> Remarks:
    change, ignored = verify.release_change(manifests)
    remarks: Remarks = []
    if change:
        remarks.append(
            Problem(cause="tree_modified", message=f"the release changed during the run: {change}")
        )
    if written := sorted(ignored - ignored_before):
        remarks.append(f"ignored files appeared in the release during the run: {', '.join(written[:5])}")
    return remarks
