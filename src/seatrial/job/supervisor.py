"""The program that each job runs: it starts the trainer, follows it, stops it and records what happened.

A failed training is a result, so this exits 0 whatever the trainer did.
"""

import signal
import sys
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import Any

from seatrial.backends import allocation_type
from seatrial.backends.base import Allocation
from seatrial.errors import InputError
from seatrial.files import is_disk_full, write_atomic
from seatrial.job import processes, stuck, verify
from seatrial.job.agents import Agents
from seatrial.job.evidence import GateWindow, NewCheckpoints, node_reports
from seatrial.job.follow import Follower
from seatrial.job.stopping import SIGNAL_GRACE, Decision, Watch
from seatrial.judge.logs.lines import Stream
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.markers import Checkpoint, End, Marker, Problem, Start, Stop, marker_line
from seatrial.runs.sanity import unused_node
from seatrial.runs.spec import Manifests

TICK = 0.1
SCAN_SECONDS = 2
STACKS_SECONDS = 10
AGENTS_SECONDS = 25
LONGEST_MARGIN = 120


class Supervisor:
    def __init__(self, attempt: Attempt, stack: ExitStack) -> None:
        self.attempt, self.spec, self.stack = attempt, attempt.spec, stack
        self.manifests = Manifests.load(attempt.manifests_file)
        self.record = RunRecord(job_id=allocation_type(self.spec.backend).job_id(), started_at=now_utc())
        self.out = stack.enter_context(attempt.out.open("ab", buffering=0))
        self.err = stack.enter_context(attempt.err.open("ab", buffering=0))
        self.followers: dict[Stream, Follower] = {
            "out": stack.enter_context(closing(Follower(attempt.out))),
            "err": stack.enter_context(closing(Follower(attempt.err))),
        }
        self.checkpoints = NewCheckpoints(attempt)
        self.gate = GateWindow(attempt)
        self.signalled: str | None = None

    def mark(self, marker: Marker) -> None:
        self.err.write(marker_line(marker))

    def save(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self.record.save(self.attempt.record_file)

    def on_signal(self, number: int, frame: object) -> None:
        self.signalled = signal.Signals(number).name

    def run(self) -> None:
        spec, shape = self.spec, self.spec.run.shape
        self.save()
        self.mark(
            Start(
                world=shape.gpus,
                gpus_per_node=shape.gpus_per_node,
                floor=spec.run.floor,
                resumed_from=spec.resumed_from,
                variables=spec.log_variables,
            )
        )
        allocation = allocation_type(spec.backend)(spec)
        if spec.device == "gpu":
            allocation.reserve_gpus(self.stack, lambda: self.signalled is not None)
        if problem := verify.refusal(self.manifests):
            self.mark(problem)
            self.mark(End(exit_code=None))
            self.save(refusal=problem.message, ended_at=now_utc())
            return
        ignored = verify.ignored_paths(self.manifests.release_dir)
        watch, agents = self.train(allocation)
        self.conclude(watch, ignored)
        # A job that its scheduler is ending can start nothing more.
        if agents.exit_code() and not self.signalled:
            agents.sweep_nodes()

    def stop_time(self, allocation: Allocation) -> float | None:
        """Return when to stop the run, on the monotonic clock; None leaves that to the scheduler."""
        margin = self.spec.supervisor.stop_margin
        margin = min(LONGEST_MARGIN, self.spec.minutes * 15) if margin is None else margin
        if allocation.deadline is None or (allocation.ends_job and not margin):
            return None
        return time.monotonic() + allocation.deadline - time.time() - margin * allocation.ends_job

    def train(self, allocation: Allocation) -> tuple[Watch, Agents]:
        watch = Watch(self.spec, time.monotonic(), self.stop_time(allocation))
        self.save(nodes=allocation.nodes, deadline=allocation.deadline)
        for index in range(self.spec.run.shape.nodes):
            write_atomic(self.attempt.node_file(index), "")
        self.spec.output_dir.mkdir(parents=True, exist_ok=True)
        agents = Agents(self.attempt, allocation, self.out, self.err)
        if decision := self.follow(watch, agents):
            self.announce(decision, watch, agents)
        agents.tell("stop")
        processes.wait_for(agents.processes, AGENTS_SECONDS)
        processes.terminate(agents.processes, 3)
        processes.kill_descendants()
        while self.read(watch):
            pass
        failed = watch.failed_task
        self.save(
            trainer_exit_code=failed.code if failed else 0 if watch.finished else agents.exit_code() or None
        )
        return watch, agents

    def read(self, watch: Watch) -> bool:
        """Read what the logs have gained, and tell whether more is waiting."""
        now = time.monotonic()
        for stream, follower in self.followers.items():
            for line in follower.lines():
                watch.read(line, stream, now)
        return any(follower.behind for follower in self.followers.values())

    def follow(self, watch: Watch, agents: Agents) -> Decision | None:
        """Follow the run until the trainer has ended by itself, or there is a reason to stop it."""
        scanned = 0.0
        while True:
            gone = agents.exit_code()
            behind, now = self.read(watch), time.monotonic()
            if self.signalled:
                return Decision(
                    "interrupted" if self.attempt.interrupt_file.exists() else "signal", self.signalled
                )
            if watch.finished:
                return None
            if now - scanned > (2 * TICK if watch.at_floor and not watch.checkpoints else SCAN_SECONDS):
                scanned = now
                self.scan(watch)
            found = self.gate.advance(watch, now)
            if found and found.state == "data_bound" and self.gate.rules.action == "stop":
                self.mark(Problem(cause="data_bound", message=found.summary))
                return Decision("gate", found.summary)
            if decision := watch.decide(now):
                return decision
            if gone is not None and not behind:
                time.sleep(SIGNAL_GRACE)
                if not self.signalled:
                    return Decision("crash", f"a node agent or its launcher exited with code {gone}")
            time.sleep(0 if behind else TICK)

    def scan(self, watch: Watch) -> None:
        for saved in self.checkpoints.scan():
            watch.checkpoints += 1
            self.mark(Checkpoint(path=saved.path, size=saved.size))
            self.save(checkpoints=[*self.record.checkpoints[-1:], saved])
        watch.saving = self.checkpoints.saving
        if watch.step != self.record.iters or self.gate.result != self.record.sanity:
            self.save(
                iters=watch.step, loss=watch.loss, step_seconds=watch.step_seconds, sanity=self.gate.result
            )

    def announce(self, decision: Decision, watch: Watch, agents: Agents) -> None:
        silent = time.monotonic() - watch.progressed_at
        if decision.reason == "hang":
            self.mark(self.hang(decision.detail, agents))
        stamp = datetime.now().isoformat(timespec="seconds")
        self.mark(Stop(reason=decision.reason, stamp=stamp, detail=decision.detail, silent_seconds=silent))
        self.save(stop_reason=decision.reason, stop_detail=decision.detail)

    def hang(self, detail: str, agents: Agents) -> Problem:
        agents.tell("stacks")
        deadline = time.monotonic() + STACKS_SECONDS
        while True:
            nodes = node_reports(self.attempt)
            if sum(node.stack_replies for node in nodes) >= self.spec.tasks or time.monotonic() > deadline:
                break
            time.sleep(0.5)
        stacks = [stack for node in nodes for stack in node.stacks]
        write_atomic(self.attempt.folder / "stacks.txt", stuck.stacks_text(stacks))
        if suspect := stuck.stuck_rank(stacks):
            message = f"{detail}; {stuck.describe(suspect)}"
            return Problem(cause="hang", message=message, rank=suspect.rank, node=suspect.node)
        return Problem(
            cause="hang", message=f"{detail}; no rank stands apart among the {len(stacks)} in stacks.txt"
        )

    def conclude(self, watch: Watch, ignored_before: set[str]) -> None:
        self.scan(watch)
        nodes, notes = node_reports(self.attempt), []
        on_disk = self.checkpoints.on_disk()
        # A trainer that writes each checkpoint over the last can be stopped with none whole.
        if watch.checkpoints and not on_disk:
            self.mark(Problem(cause="checkpoint_corrupt", message="no complete checkpoint is left on disk"))
        if watch.step > self.spec.resumed_from and (node := unused_node(nodes)):
            self.mark(
                Problem(cause="no_gpu", message="the trainer made steps without using a GPU", node=node)
            )
        if change := verify.release_change(self.manifests):
            self.mark(Problem(cause="tree_modified", message=f"the release changed during the run: {change}"))
        if written := sorted(verify.ignored_paths(self.manifests.release_dir) - ignored_before):
            notes.append(f"ignored files appeared in the release during the run: {', '.join(written[:5])}")
        self.mark(End(exit_code=self.record.trainer_exit_code))
        self.save(
            ended_at=now_utc(),
            checkpoints=on_disk,
            gpu_model=", ".join(sorted({gpu.name for node in nodes for gpu in node.gpus})) or None,
            sanity=self.gate.final(nodes),
            notes=notes,
        )


def main(folder: Path) -> None:
    attempt = Attempt(folder)
    if not attempt.claim():
        print(f"{folder} has run already, or was given up; nothing to do.", file=sys.stderr)
        return
    processes.adopt_orphans()
    with ExitStack() as stack:
        stack.callback(processes.kill_descendants)
        supervisor = Supervisor(attempt, stack)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, supervisor.on_signal)
        try:
            supervisor.run()
        except (InputError, OSError) as error:
            full = is_disk_full(error)
            supervisor.mark(Problem(cause="disk_full" if full else "launch_failed", message=str(error)))
            supervisor.mark(End(exit_code=None))
            supervisor.save(ended_at=now_utc())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
