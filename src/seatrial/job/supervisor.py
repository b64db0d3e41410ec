"""The program that each job runs: it starts the trainer, follows it, stops it and records what happened.

A failed training is a result, so this exits 0 whatever the trainer did.
"""

import shutil
import signal
import sys
import time
import traceback
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import Any

from seatrial.backends import allocation_type
from seatrial.backends.base import Allocation
from seatrial.files import is_disk_full, write_atomic
from seatrial.job import aftermath, processes, stuck, verify
from seatrial.job.agents import Agents
from seatrial.job.evidence import GateWindow, node_reports
from seatrial.job.flight_recorder import find_suspect
from seatrial.job.logs import Logs
from seatrial.job.saves import Saves
from seatrial.job.stopping import SIGNAL_GRACE, Decision, Watch
from seatrial.job.trials import Trials
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.checkpoints import complete_checkpoints
from seatrial.runs.markers import Checkpoint, End, Problem, Start, Stop
from seatrial.runs.probe import ProbeOptions, read_ranks
from seatrial.runs.spec import Manifests, Resume

TICK = 0.1
SCAN_SECONDS = 2
OVERWRITE_PAUSE = 1.0
LONGEST_MARGIN = 120
UNFIT = 125
"""The exit code on record for a trainer that a node's check kept from starting."""


class Supervisor:
    def __init__(self, attempt: Attempt, stack: ExitStack) -> None:
        self.attempt, self.spec, self.stack = attempt, attempt.spec, stack
        job_id = allocation_type(self.spec.backend).job_id()
        self.record = RunRecord(job_id=job_id, started_at=now_utc(), trainer_started=False)
        self.logs = stack.enter_context(closing(Logs(attempt)))
        self.mark = self.logs.mark
        self.saves = Saves(attempt)
        self.trials = Trials(attempt, lambda: self.signalled is not None)
        stack.callback(self.trials.clean_up)
        self.gate = GateWindow(attempt)
        self.signalled: str | None = None

    def save(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self.record.save(self.attempt.record_file)

    def on_signal(self, number: int, frame: object) -> None:
        self.signalled = signal.Signals(number).name

    def run(self) -> None:
        self.save()
        self.begin_logs()
        allocation = allocation_type(self.spec.backend)(self.spec)
        if self.spec.device == "gpu":
            allocation.reserve_gpus(self.stack, lambda: self.signalled is not None)
        manifests = Manifests.load(self.attempt.manifests_file)
        change, ignored = verify.release_change(manifests)
        if problem := verify.refusal(manifests, change):
            return self.end_early(problem, refusal=problem.message)
        agents = Agents(self.attempt, allocation, self.logs.out, self.logs.err)
        if self.start(agents):
            watch = self.train(agents)
            self.conclude(watch, manifests, ignored)
            self.try_resuming(watch, allocation)
            self.save(ended_at=now_utc())
        # A job that its scheduler is ending can start nothing more.
        if agents.exit_code() and not self.signalled:
            agents.sweep_nodes()
        return None

    def begin_logs(self) -> None:
        spec, shape = self.spec, self.spec.run.shape
        self.logs.clear()
        self.mark(
            Start(
                world=shape.gpus,
                gpus_per_node=shape.gpus_per_node,
                floor=spec.run.floor,
                resumed_from=spec.resumed_from,
                variables=spec.log_variables,
                measuring=spec.same_batch is not None,
            )
        )
        if spec.checks:
            shutil.rmtree(self.attempt.probe, ignore_errors=True)
            ProbeOptions(
                training=spec.checks.need_the_probe,
                stop=spec.stop_step and spec.stop_step - spec.resumed_from,
                saves=bool(spec.trials),
                overwrite_pause=OVERWRITE_PAUSE
                * bool(spec.trials and not {*"*?["} & {*spec.checkpoints.glob}),
                same_batch=spec.same_batch and str(spec.same_batch),
            ).save(self.attempt.probe / "options.json")

    def end_early(self, problem: Problem, exit_code: int | None = None, **changes: Any) -> None:
        self.mark(problem)
        self.mark(End(exit_code=exit_code))
        self.save(ended_at=now_utc(), trainer_exit_code=exit_code, **changes)

    def stop_time(self, allocation: Allocation) -> float | None:
        """Return when to stop the run, on the monotonic clock; None leaves that to the scheduler."""
        margin = self.spec.supervisor.stop_margin
        margin = min(LONGEST_MARGIN, self.spec.minutes * 15) if margin is None else margin
        if allocation.deadline is None or (allocation.ends_job and not margin):
            return None
        return time.monotonic() + allocation.deadline - time.time() - margin * allocation.ends_job

    def must_give_up(self, allocation: Allocation) -> bool:
        return bool(self.signalled) or time.monotonic() > (self.stop_time(allocation) or float("inf"))

    def start(self, agents: Agents) -> bool:
        """Get the nodes ready, and tell whether the trainer may start. If not, the record says why."""
        self.save(deadline=agents.allocation.deadline)
        for index in range(self.spec.run.shape.nodes):
            write_atomic(self.attempt.node_file(index), "")
        self.spec.output_dir.mkdir(parents=True, exist_ok=True)
        failure = agents.start(lambda: self.must_give_up(agents.allocation))
        # What the launcher said on the way is no evidence about the trainer.
        print(self.attempt.err.read_text(errors="replace"), file=sys.stderr, flush=True)
        if not (failure or agents.problems or self.signalled):
            self.begin_logs()
            return True
        agents.stop()
        self.begin_logs()
        # A node that lacks what the config asks for fails the run. A faulty one leaves it NOT_RUN.
        of_the_setup = [problem for problem in agents.problems if problem.cause != "node_unfit"]
        self.save(nodes=sorted({status.node for status in agents.statuses.values()}))
        if self.signalled or agents.signal:
            self.save(ended_at=now_utc(), preempted=agents.allocation.was_preempted())
        elif of_the_setup:
            self.end_early(of_the_setup[0], UNFIT, trainer_started=True)
        elif problem := next(iter(agents.problems), failure):
            self.end_early(problem, start_failure=problem)
        return False

    def train(self, agents: Agents) -> Watch:
        allocation, checkpoint = agents.allocation, None
        self.save(trainer_started=True)
        while True:
            self.save(nodes=agents.go(checkpoint))
            watch = Watch(self.spec, time.monotonic(), self.stop_time(allocation))
            if decision := self.follow(watch, agents):
                self.announce(decision, watch, agents)
            if not (decision and self.is_restarted(decision, watch, agents)):
                break
            checkpoint = self.resume_after_restart(decision)
        agents.stop()
        while self.read(watch, agents):
            pass
        failed = watch.failed_task
        self.save(
            trainer_exit_code=failed.code if failed else 0 if watch.finished else agents.exit_code() or None,
            preempted=self.record.stop_reason == "signal" and allocation.was_preempted(),
        )
        return watch

    def is_restarted(self, decision: Decision, watch: Watch, agents: Agents) -> bool:
        """After a failure, let a scheduler that can replace faulty nodes do so, and tell whether it did."""
        if self.signalled or not agents.allocation.restarts_agents:
            return False
        if decision.reason not in ("crash", "hang", "signal"):
            return False
        agents.tell("fail")
        ready = agents.wait_until_ready(
            lambda: self.read(watch, agents), lambda: self.must_give_up(agents.allocation)
        )
        return ready and not agents.problems

    def resume_after_restart(self, decision: Decision) -> str | None:
        """Put the logs so far aside, and return the checkpoint to go on from, if there is one."""
        restarts, spec = self.record.restarts + 1, self.spec
        lost = Problem(cause="node_failure", message=f"the scheduler restarted the step: {decision.detail}")
        self.logs.copy_to(self.attempt.before_restart(restarts), lost)
        newest = next(reversed(complete_checkpoints(spec.output_dir, spec.checkpoints)), None)
        if newest:
            resume = Resume(
                attempt=self.attempt.number, step=newest.step or 0, path=spec.output_dir / newest.path
            )
            self.spec = spec.model_copy(update={"resume": resume})
        start = f"from its checkpoint {newest.path}" if newest else "from the start, with no checkpoint yet"
        note = f"The scheduler's auto-resume restarted the trainer, {start}."
        self.save(restarts=restarts, stop_reason=None, stop_detail="", notes=[*self.record.notes, note])
        self.begin_logs()
        return newest.path if newest else None

    def read(self, watch: Watch, agents: Agents) -> bool:
        """Read what the logs have gained, and tell whether more is waiting."""
        now = time.monotonic()
        for stream, line in self.logs.lines():
            watch.read(line, stream, now)
            if stream == "err":
                agents.hear(line)
        return self.logs.behind

    def follow(self, watch: Watch, agents: Agents) -> Decision | None:
        """Follow the run until the trainer has ended by itself, or there is a reason to stop it."""
        scanned, gone_at = 0.0, None
        while True:
            gone = agents.exit_code()
            behind, now = self.read(watch, agents), time.monotonic()
            if signalled := self.signalled or agents.signal:
                return Decision(
                    "interrupted" if self.attempt.interrupt_file.exists() else "signal", signalled
                )
            if agents.statuses:
                return Decision("crash", "the agents were started again")
            if watch.finished:
                return None
            # The first checkpoint, and the last, must be seen soon.
            soon = self.spec.stop_step and (
                watch.at_floor or (not watch.checkpoints and now - watch.began < 60)
            )
            if now - scanned > (2 * TICK if soon else SCAN_SECONDS):
                scanned = now
                self.scan(watch)
                if self.spec.same_batch and self.has_first_gradients():
                    return Decision("evidence", "every rank has made its first gradient")
            found = self.gate.advance(watch, now)
            if found and found.state == "data_bound" and self.gate.rules.action == "stop":
                self.mark(Problem(cause="data_bound", message=found.summary))
                return Decision("gate", found.summary)
            if decision := watch.decide(now):
                return decision
            gone_at = gone_at or (now if gone is not None and not behind else None)
            if gone_at and now - gone_at > SIGNAL_GRACE:
                message = f"a node agent or its launcher exited with code {gone}"
                self.mark(Problem(cause="launcher_failed", message=message))
                return Decision("crash", message)
            time.sleep(0 if behind else TICK)

    def has_first_gradients(self) -> bool:
        made = [rank for rank in read_ranks(self.attempt.probe) if rank.updates and rank.events["stepped"]]
        return len(made) == self.spec.run.shape.gpus

    def scan(self, watch: Watch, last: bool = False) -> None:
        for saved in self.saves.scan(watch, last):
            watch.checkpoints += 1
            self.mark(Checkpoint(path=saved.path, size=saved.size))
            self.save(checkpoints=[*self.record.checkpoints[-1:], saved])
            if not last:
                self.trials.keep_early(saved)
        watch.saving = self.saves.saving
        if watch.at_floor and watch.checkpoints:
            watch.last_save_done, watch.parts_to_come = self.saves.has_final(watch), self.saves.parts_to_come
            watch.wants_more_steps = bool(self.spec.trials) and self.saves.lacks_later_steps()
        if watch.step != self.record.iters or self.gate.result != self.record.sanity:
            self.save(
                iters=watch.step, loss=watch.loss, step_seconds=watch.step_seconds, sanity=self.gate.result
            )

    def announce(self, decision: Decision, watch: Watch, agents: Agents) -> None:
        silent = time.monotonic() - watch.progressed_at
        if decision.reason == "hang":
            stacks = stuck.gather_stacks(self.attempt, agents)
            # With an earlier checkpoint on disk, a long silence after the last step may be an evaluation.
            if watch.at_floor and watch.checkpoints and not (watch.saving or stuck.is_saving(stacks)):
                decision = Decision("evidence", f"{watch.step} iterations and a complete checkpoint")
                note = (
                    f"The trainer neither saved nor exited in the {silent:.0f} s after its last step; "
                    "see stacks.txt."
                )
                self.save(notes=[*self.record.notes, note])
            else:
                self.mark(stuck.explain_hang(decision.detail, self.attempt, stacks))
        elif decision.reason == "crash" and (suspect := find_suspect(self.attempt.probe)):
            self.mark(suspect)
        stamp = datetime.now().isoformat(timespec="seconds")
        self.mark(Stop(reason=decision.reason, stamp=stamp, detail=decision.detail, silent_seconds=silent))
        self.save(stop_reason=decision.reason, stop_detail=decision.detail)

    def conclude(self, watch: Watch, manifests: Manifests, ignored_before: set[str]) -> None:
        self.scan(watch, last=True)
        nodes, reason = node_reports(self.attempt), self.record.stop_reason
        finished = watch.finished and not reason
        unharmed = not watch.failed_task if finished else reason in ("evidence", "wall_clock")
        damaged = self.saves.damage(finished) if unharmed else None
        complete = unharmed and watch.step >= self.spec.run.floor
        on_disk = self.saves.on_disk()
        findings = [
            *(() if on_disk else aftermath.of_checkpoints(self.saves, watch, damaged, complete)),
            *(aftermath.of_ranks(self.saves, watch) if complete and not self.spec.same_batch else ()),
            *aftermath.of_nodes(nodes, watch),
            *aftermath.of_release(manifests, ignored_before),
        ]
        for problem in (each for each in findings if isinstance(each, Problem)):
            self.mark(problem)
        self.mark(End(exit_code=self.record.trainer_exit_code))
        self.save(
            first_step=watch.first_step,
            damaged=damaged,
            checkpoints=on_disk,
            gpu_model=", ".join(sorted({gpu.name for node in nodes for gpu in node.gpus})) or None,
            sanity=self.gate.final(nodes),
            notes=[*self.record.notes, *(each for each in findings if isinstance(each, str))],
        )

    def try_resuming(self, watch: Watch, allocation: Allocation) -> None:
        """Make the resume trials, if the run has given no reason to fail it."""
        saved, stop_at = self.record.checkpoints, self.stop_time(allocation)
        clean = self.record.stop_reason in (None, "evidence") and not (
            watch.failed_task and not self.record.stop_reason
        )
        if not self.spec.trials or self.signalled or self.logs.problems or self.record.damaged or not saved:
            return
        if not clean or watch.step < self.spec.run.floor:
            return self.save(no_trial="Too little time was left: the run used all of it.")
        start_up, now = (watch.first_step_at or watch.began) - watch.began, time.monotonic()
        left = float("inf") if stop_at is None else stop_at - now
        if reason := self.trials.why_not(saved, left, start_up, watch.step_seconds or 0):
            return self.save(no_trial=reason)
        self.save(trained_at=now_utc())
        rules = self.spec.supervisor.watchdog
        # A trainer may go through its data again to find its place.
        to_start = min(rules.first_step, max(rules.at_least, 5 * start_up + now - watch.began))
        patience = to_start + (4 * watch.patience() if watch.step_seconds else 0)
        try:
            self.trials.run(allocation, saved, watch.step, stop_at, patience)
        except Exception as error:  # the training has its result, whatever befalls the trial
            traceback.print_exc()
            self.save(no_trial=f"The trial could not be made: {error}.")
        return None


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
        except Exception as error:  # whatever goes wrong here, the release must not be blamed for it
            traceback.print_exc()
            problem = Problem(
                cause="disk_full" if is_disk_full(error) else "seatrial_failed", message=str(error)
            )
            supervisor.end_early(
                problem, start_failure=None if supervisor.record.trainer_started else problem
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
