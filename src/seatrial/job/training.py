"""The run's own training: starting it, following it to its stop, and recording what it left."""

import sys
import time

from seatrial import owned
from seatrial.job import final_checks, hangs
from seatrial.job.context import JobContext
from seatrial.job.early_checkpoint import EarlyCheckpoint
from seatrial.job.flight_recorder import find_suspect
from seatrial.job.gate import GateWindow
from seatrial.job.logs import Logs
from seatrial.job.preparing import NotPreparedError, prepare_once
from seatrial.job.progress import Decision, TrainerProgress
from seatrial.job.recorder import Recorder
from seatrial.job.saves import Saves
from seatrial.job.stopping import StopRules
from seatrial.job.supervision import Supervision
from seatrial.probe import schema
from seatrial.runs.attempt import Attempt, now_utc
from seatrial.runs.checkpoints import complete_checkpoints, discard_unfinished, newest
from seatrial.runs.markers import Checkpoint, End, Problem, Start
from seatrial.runs.output_folder import make_output
from seatrial.runs.probe import save_options
from seatrial.runs.spec import Manifests, Resume, Spec
from seatrial.runs.telemetry import NodeReport

UNFIT_NODE_EXIT_CODE = 125
"""The exit code on record for a trainer that a node's check or `prepare_once` kept from starting."""

# The output folder is scanned often while the first checkpoint or the last may be about to appear.
_SCAN_SECONDS = 2
_QUICK_SCAN_SECONDS = 0.2
_QUICK_SCANS_FOR_SECONDS = 60


def start_marker(spec: Spec) -> Start:
    return Start(
        world=spec.run.shape.gpus,
        gpus_per_node=spec.run.shape.gpus_per_node,
        floor=spec.run.floor,
        resumed_from=spec.resumed_from,
        variables=spec.log_variables,
        measuring=spec.run.evaluates is not None,
    )


class RunTraining:
    def __init__(self, job: JobContext, logs: Logs, recorder: Recorder, early: EarlyCheckpoint) -> None:
        self.job, self.logs, self.recorder, self.early = job, logs, recorder, early
        self.attempt: Attempt = job.attempt
        self.spec = job.spec
        """After a restart inside the job, this names the checkpoint from which the trainer went on."""
        self.supervision = Supervision(job, logs)
        self.agents = self.supervision.agents
        self.rules = StopRules(self.progress, time.monotonic() + job.seconds_left())
        self.saves, self.gate = Saves(self.attempt), GateWindow(self.attempt)
        self._scanned_at = 0.0

    @property
    def progress(self) -> TrainerProgress:
        return self.supervision.progress

    def prepare(self) -> bool:
        """Get the nodes ready, and tell whether the trainer may start. If not, the record says why."""
        self.recorder.save(deadline=self.job.allocation.deadline)
        make_output(self.spec)
        if not self._has_what_is_prepared_once():
            return False
        failure = self.supervision.start_agents()
        is_ready = not (failure or self.agents.problems or self.job.signal)
        if not is_ready:
            self.agents.stop()
        # What the launcher said on the way is no evidence about the trainer, so it moves to our own log.
        print(self.attempt.err.read_text(errors="replace"), file=sys.stderr, flush=True)
        self._begin_evidence()
        if not is_ready:
            self._record_no_start(failure)
        return is_ready

    def _has_what_is_prepared_once(self) -> bool:
        try:
            if self.spec.preparation:
                prepare_once(self.job, self.spec.preparation)
        except NotPreparedError as error:
            if self.job.signal:
                self._record_no_start(None)
            elif error.is_a_result:
                self.recorder.end_early(error.problem, UNFIT_NODE_EXIT_CODE, trainer_started=True)
            else:
                self.recorder.end_early(error.problem, start_failure=error.problem)
            return False
        return True

    def _begin_evidence(self) -> None:
        """Empty the logs and the probe's folder."""
        spec = self.spec
        self.logs.clear()
        self.recorder.mark(start_marker(spec))
        if spec.checks:
            owned.discard(self.attempt.probe)
            options = schema.Options(
                training=spec.checks.need_the_probe,
                stop=spec.stop_step and spec.stop_step - spec.resumed_from,
                saves=bool(spec.trials),
            )
            self.recorder.write(lambda: save_options(self.attempt.probe, self.early.with_probe_copy(options)))

    def _record_no_start(self, failure: Problem | None) -> None:
        agents, recorder = self.agents, self.recorder
        recorder.save(nodes=sorted({status.node for status in agents.statuses.values()}))
        # A node that lacks what the config asks for fails the run. A faulty one leaves it NOT_RUN.
        setup_problems = [problem for problem in agents.problems if problem.cause != "node_unfit"]
        if self.job.signal or agents.signal:
            recorder.save(ended_at=now_utc(), preempted=self.job.allocation.was_preempted())
        elif setup_problems:
            recorder.end_early(setup_problems[0], UNFIT_NODE_EXIT_CODE, trainer_started=True)
        elif problem := next(iter(agents.problems), failure):
            recorder.end_early(problem, start_failure=problem)

    def run(self) -> None:
        """Train until the trainer ends or is stopped, and again after each restart by the scheduler."""
        self.recorder.save(trainer_started=True)
        decision = self._train(checkpoint=None)
        while decision and self._is_restarted(decision):
            decision = self._train(self._prepare_restart(decision))
        self.supervision.stop()
        signalled = self.recorder.record.stop_reason == "signal"
        self.recorder.save(
            trainer_exit_code=self._exit_code(), preempted=signalled and self.job.allocation.was_preempted()
        )

    def _train(self, checkpoint: str | None) -> Decision | None:
        if resume := self.spec.resume:
            discard_unfinished(self.spec.output_dir, self.spec.checkpoints, resume.step)
        self.recorder.save(nodes=self.supervision.start_trainer(self.spec, checkpoint))
        self.rules = StopRules(self.progress, time.monotonic() + self.job.seconds_left())
        if decision := self.supervision.follow(self._decide):
            self._announce(decision)
        return decision

    def _exit_code(self) -> int | None:
        if failed := self.progress.failed_task:
            return failed.code
        if self.progress.finished:
            return 0
        return self.agents.exit_code() or None

    def _decide(self, now: float) -> Decision | None:
        if now - self._scanned_at > self._scan_interval(now):
            self._scanned_at = now
            self._scan()
        found = self.gate.advance(self.progress, now)
        if found and found.state == "data_bound" and self.gate.rules.action == "stop":
            return Decision("gate", found.summary, Problem(cause="data_bound", message=found.summary))
        return self.rules.decide(now)

    def _scan_interval(self, now: float) -> float:
        awaits_first = not self.rules.saves.complete and now - self.progress.began < _QUICK_SCANS_FOR_SECONDS
        if self.spec.stop_step and (awaits_first or self.progress.at_floor):
            return _QUICK_SCAN_SECONDS
        return _SCAN_SECONDS

    def _scan(self, last: bool = False) -> None:
        """Look for new checkpoints, and bring run.json up to date."""
        progress, status, recorder = self.progress, self.rules.saves, self.recorder
        for saved in self.saves.scan(progress, last):
            status.complete += 1
            recorder.mark(Checkpoint(path=saved.path, size=saved.size))
            recorder.save(checkpoints=[*recorder.record.checkpoints[-1:], saved])
            if not last:
                self.early.offer(saved)
        status.in_progress = self.saves.in_progress
        if self.rules.has_evidence:
            status.last_is_done = self.saves.has_final(progress)
            status.parts_to_come = self.saves.parts_to_come
            status.lacks_later_steps = bool(self.spec.trials) and self.saves.lacks_later_steps()
        if progress.step != recorder.record.iters or self.gate.result != recorder.record.sanity:
            recorder.save(
                iters=progress.step,
                loss=progress.loss,
                step_seconds=progress.step_seconds,
                sanity=self.gate.result,
            )

    def _announce(self, decision: Decision) -> None:
        """Put the reason on record before the trainer is signalled."""
        silent = time.monotonic() - self.progress.progressed_at
        if decision.reason == "hang":
            decision = self._examine_silence(decision, silent)
        if decision.problem:
            self.recorder.mark(decision.problem)
        if decision.reason == "crash" and (suspect := find_suspect(self.attempt.probe)):
            self.recorder.mark(suspect)
        self.recorder.mark(decision.marker(silent))
        self.recorder.save(stop_reason=decision.reason, stop_detail=decision.detail)

    def _examine_silence(self, hang: Decision, seconds: float) -> Decision:
        stacks = hangs.gather_stacks(self.attempt, self.agents)
        # With an earlier checkpoint on disk, a long silence after the last step may be an evaluation.
        if self.rules.has_evidence and not (self.rules.saves.in_progress or hangs.is_saving(stacks)):
            self.recorder.note(
                f"The trainer neither saved nor exited in the {seconds:.0f} s after its last step; "
                "see stacks.txt."
            )
            return Decision("evidence", f"{self.progress.step} iterations and a complete checkpoint")
        return hang._replace(problem=hangs.explain_hang(hang.detail, self.attempt, stacks))

    def _is_restarted(self, decision: Decision) -> bool:
        """After a failure, let a scheduler that can replace faulty nodes do so, and tell whether it did."""
        if self.job.signal or not self.job.allocation.restarts_agents:
            return False
        if decision.reason not in ("crash", "hang", "signal"):
            return False
        self.agents.tell("fail")
        is_ready = self.agents.wait_until_ready(self.supervision.read_logs, self.job.must_give_up)
        return is_ready and not self.agents.problems

    def _prepare_restart(self, decision: Decision) -> str | None:
        """Put the logs so far aside, and return the checkpoint to go on from, if there is one."""
        restarts, spec = self.recorder.record.restarts + 1, self.spec
        lost = Problem(cause="node_failure", message=f"the scheduler restarted the step: {decision.detail}")
        self.logs.copy_to(self.attempt.before_restart(restarts), lost)
        saved = next(iter(newest(complete_checkpoints(spec.output_dir, spec.checkpoints))), None)
        if saved:
            path = spec.output_dir / saved.path
            resume = Resume(attempt=self.attempt.number, step=saved.step or 0, path=path)
            self.spec = spec.model_copy(update={"resume": resume})
        start = f"from its checkpoint {saved.path}" if saved else "from the start, with no checkpoint yet"
        self.recorder.note(f"The scheduler's auto-resume restarted the trainer, {start}.")
        self.recorder.save(restarts=restarts, stop_reason=None, stop_detail="")
        self._begin_evidence()
        return saved.path if saved else None

    @property
    def ended_well(self) -> bool:
        """Whether the trainer exited with 0, or was stopped with its evidence complete."""
        reason = self.recorder.record.stop_reason
        if reason:
            return reason == "evidence"
        return not self.progress.failed_task

    def conclude(self, manifests: Manifests, ignored_before: set[str]) -> None:
        """Record what the trainer has left, and end its log.

        `ignored_before` has the paths in the release that git ignored before the training.
        """
        self._scan(last=True)
        progress, recorder, nodes = self.progress, self.recorder, self.attempt.node_reports()
        unharmed = self.ended_well or recorder.record.stop_reason == "wall_clock"
        damaged = self.saves.damage(trainer_finished=not recorder.record.stop_reason) if unharmed else None
        on_disk = self.saves.on_disk()
        complete = unharmed and progress.step >= self.spec.run.floor
        remarks: final_checks.Remarks = []
        if recorder.disk_full_at is not None:
            remarks.append("For a while the disk of `results_dir` was full, so the logs may lack lines.")
        if not on_disk:
            remarks += final_checks.why_no_checkpoint(self.saves, self.rules, damaged, complete)
        if complete:
            remarks += final_checks.rank_remarks(self.attempt, progress)
        remarks += final_checks.node_remarks(nodes, progress)
        remarks += self._excuse(manifests) or final_checks.release_remarks(manifests, ignored_before)
        for problem in (remark for remark in remarks if isinstance(remark, Problem)):
            recorder.mark(problem)
        recorder.mark(End(exit_code=recorder.record.trainer_exit_code))
        recorder.save(
            first_step=progress.first_step,
            damaged=damaged,
            checkpoints=on_disk,
            gpu_model=_gpu_model(nodes),
            sanity=self.gate.final(nodes),
            notes=[*recorder.record.notes, *(remark for remark in remarks if isinstance(remark, str))],
        )

    def _excuse(self, manifests: Manifests) -> final_checks.Remarks:
        """Withhold a training from judgement, if it has an excuse. It is then submitted again."""
        problem = final_checks.pointer_in_place_of_a_file(self.attempt)
        has_failed = not self.ended_well and self.recorder.record.stop_reason in (None, "crash", "hang")
        if has_failed and not problem:
            problem = final_checks.excuse_for_failure(manifests, self.recorder.disk_full_at, self.progress)
        if problem is None:
            return []
        self.recorder.save(
            refusal=problem.message, start_failure=problem if problem.cause != "inputs_changed" else None
        )
        return [problem]


def _gpu_model(nodes: list[NodeReport]) -> str | None:
    return ", ".join(sorted({gpu.name for node in nodes for gpu in node.gpus})) or None
