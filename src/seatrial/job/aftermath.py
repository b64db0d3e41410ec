"""What is found wrong or noteworthy once the trainer has ended, beyond what its logs say."""

from collections.abc import Iterator

from seatrial.job import ranks, verify
from seatrial.job.saves import Saves
from seatrial.job.stopping import Watch
from seatrial.runs.markers import Problem
from seatrial.runs.probe import read_processes
from seatrial.runs.sanity import unused_node
from seatrial.runs.spec import Manifests
from seatrial.runs.telemetry import NodeReport

Findings = Iterator[Problem | str]
"""A problem fails the run. A string is a note."""


def of_checkpoints(saves: Saves, watch: Watch, damaged: str | None, complete: bool) -> Findings:
    """Say why no checkpoint is on disk. `complete` tells whether the run came to its floor unharmed."""
    if damaged:
        yield Problem(cause="checkpoint_corrupt", message=damaged.rstrip("."))
    # A trainer that writes each checkpoint over the last can be stopped with none whole.
    elif watch.checkpoints and not watch.spec.same_batch:
        yield Problem(cause="checkpoint_corrupt", message="no complete checkpoint is left on disk")
    elif complete and (path := saves.only_untrained):
        yield Problem(cause="no_checkpoint", message=f"the only one, {path}, is from before the first step")


def of_ranks(saves: Saves, watch: Watch) -> Findings:
    seen = read_processes(saves.attempt.probe)
    problem = ranks.rank_problem(watch.spec, seen, watch) or ranks.steps_problem(watch.spec, seen, watch)
    yield from filter(None, [problem, ranks.straggler(seen)])


def of_nodes(nodes: list[NodeReport], watch: Watch) -> Findings:
    if watch.step > watch.spec.resumed_from and (node := unused_node(nodes)):
        yield Problem(cause="no_gpu", message="the trainer made steps without using a GPU", node=node)
    if far := [node.name for node in nodes if node.facts.get("gpus_without_cores")]:
        yield f"On {', '.join(far)} the job had none of the cores beside some of its GPUs."


def of_release(manifests: Manifests, ignored_before: set[str]) -> Findings:
    change, ignored = verify.release_change(manifests)
    if change:
        yield Problem(cause="tree_modified", message=f"the release changed during the run: {change}")
    if written := sorted(ignored - ignored_before):
        yield f"ignored files appeared in the release during the run: {', '.join(written[:5])}"
