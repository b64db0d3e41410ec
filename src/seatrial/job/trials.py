"""Resume trials: once the evidence is complete, the trainer is started again from a copy of a checkpoint.

The first trial is from a checkpoint that the run went past, if there is one. A trainer that does not get
going from it has a second chance from its newest, as `retry --extend` would start it.
"""

import copy
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from typing import Any

from seatrial.backends.base import Allocation
from seatrial.checks.resume import Resumed
from seatrial.files import write_atomic
from seatrial.job.agents import Agents
from seatrial.job.logs import Logs
from seatrial.job.stopping import Watch
from seatrial.job.trial_folder import copy_checkpoint, copy_the_rest
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoints import SavedCheckpoint
from seatrial.runs.markers import End, Start, Stop
from seatrial.runs.probe import ProbeOptions, Process, read_ranks
from seatrial.runs.spec import ANY_CHECKPOINT, Resume
from seatrial.runs.trials import Trial, TrialKind

_TICK = 0.1
_COPY_BYTES_A_SECOND = 2e8


class Trials:
    def __init__(self, attempt: Attempt, signalled: Callable[[], bool]) -> None:
        self.attempt, self.spec, self.signalled = attempt, attempt.spec, signalled
        self.root = checkpoints.trial_folder(self.spec.output_dir)
        self.output_dir = self.root / self.spec.output_dir.name
        self._kept: Future[SavedCheckpoint | None] | None = None
        self._made = 0

    def keep_early(self, saved: SavedCheckpoint) -> None:
        """Copy a checkpoint that will be saved over, in the background, while the training goes on."""
        if self.spec.trials and self.spec.stop_step and saved.step is None and self._kept is None:
            self._kept = ThreadPoolExecutor(1).submit(self._copy_unchanged, saved)

    def _copy_unchanged(self, saved: SavedCheckpoint) -> SavedCheckpoint | None:
        source = self.spec.output_dir
        copy_checkpoint([saved], source, self.output_dir)
        return (
            saved
            if checkpoints.inspect(source / saved.path, source, self.spec.checkpoints) == saved
            else None
        )

    def clean_up(self) -> None:
        if self._kept:
            self._kept.exception()
        shutil.rmtree(self.root, ignore_errors=True)

    def why_not(
        self, saved: list[SavedCheckpoint], seconds_left: float, start_up: float, step: float
    ) -> str | None:
        """Say why no trial is worth starting. `start_up` is how long the run took to its first step."""
        if not (self.spec.resumes or read_ranks(self.attempt.probe, first_only=True)):
            return "The probe saw no training with torch, and the recipe has no `launch.resume`."
        size = sum(each.size for each in checkpoints.newest(saved))
        needed = 1.5 * start_up + (STEPS_AFTER_RESUME + 1) * step + size / _COPY_BYTES_A_SECOND
        if seconds_left < needed:
            return f"Too little time was left: a trial needs about {needed:.0f} s more. Raise `time`."
        if shutil.disk_usage(self.spec.output_dir).free < 2.2 * size:
            return "`checkpoint_dir` has no room for a copy of the checkpoint."
        return None

    def run(
        self,
        allocation: Allocation,
        saved: list[SavedCheckpoint],
        last_step: int,
        stop_at: float | None,
        patience: float,
    ) -> None:
        self.allocation, self.stop_at, self.patience = allocation, stop_at, patience
        unbroken, newest = read_ranks(self.attempt.probe), checkpoints.newest(saved)
        kept = self._kept.result() if self._kept and not self._kept.exception() else None
        went_past = [each for each in saved if each.step and each.step < min(last_step, newest[-1].step or 0)]
        far_enough = [each for each in went_past if (each.step or 0) + STEPS_AFTER_RESUME <= last_step]
        early = [kept] if kept and kept not in saved else checkpoints.newest(far_enough or went_past)
        if early:
            later = [each for each in saved if each not in early and each.written_ns >= early[-1].written_ns]
            first, left_out = self._trial("unchanged", early, later, unbroken, copied=early == [kept])
            if not first.got_going and (self.spec.resumes or left_out) and first.trial.ending != "cut_short":
                self._trial("extended", newest, [], unbroken)
        else:
            steps_left = (
                unbroken
                and unbroken[0].events["save"]
                and unbroken[0].events["save"][-1]["updates"] < unbroken[0].updates
            )
            goes_on = last_step > (self.spec.stop_step or last_step) or steps_left
            first, _ = self._trial(
                "unchanged" if goes_on else "extended", newest, [], unbroken, copied=newest == [kept]
            )
            # Some trainers refuse to resume with another stop step.
            if not goes_on and first.trial.ending == "crashed" and not first.got_going:
                self._trial("unchanged", newest, [], unbroken)
        if "resharded" in self.spec.trials:
            self._trial("resharded", newest, [], unbroken)

    def _trial(
        self,
        kind: TrialKind,
        parts: list[SavedCheckpoint],
        later: list[SavedCheckpoint],
        unbroken: list[Process],
        copied: bool = False,
    ) -> tuple[Resumed, bool]:
        began, source, chosen = time.monotonic(), self.spec.output_dir, parts[0]
        if not copied:
            self.clean_up()
            copy_checkpoint(parts, source, self.output_dir)
        left_out = copy_the_rest(chosen, later, self.spec.checkpoints, source, self.output_dir)
        inner = self._prepare(kind, chosen)
        self._made += 1
        trial = Trial(
            number=self._made,
            kind=kind,
            checkpoint=chosen.path,
            step=chosen.step,
            written_ns=max(each.written_ns for each in parts),
            gpus=inner.spec.run.shape.gpus,
            **self._train(inner, bool(unbroken)),
            seconds=round(time.monotonic() - began, 1),
        )
        trial.save(inner.folder / "trial.json")
        return Resumed(self.attempt, unbroken, trial, inner.folder), left_out

    def _prepare(self, kind: TrialKind, chosen: SavedCheckpoint) -> Attempt:
        """Write the trial's own spec, which the agents read as they would an attempt's."""
        launch, inner = self.spec.trials[kind], Attempt(self.attempt.folder / "resume" / kind)
        for name, text in launch.files.items():
            write_atomic(inner.folder / name, text.replace(ANY_CHECKPOINT, chosen.path))
        changes = {
            "run": self.spec.run.model_copy(update={"shape": launch.shape}),
            "resume": Resume(attempt=self.attempt.number, step=0, path=self.output_dir / chosen.path),
            "command": launch.command,
            "resuming": None,
            "variables": {
                name: value.replace(ANY_CHECKPOINT, chosen.path) for name, value in launch.variables.items()
            },
            "log_variables": launch.log_variables,
            "output_dir": self.output_dir,
            "node_local": None,
            "stop_step": None,
            "nsys": False,
            "trials": {},
        }
        self.spec.model_copy(update=changes).save(inner.spec_file)
        ProbeOptions(training=True, resumed=True).save(inner.probe / "options.json")
        for index in range(launch.shape.nodes):
            write_atomic(inner.node_file(index), "")
        return inner

    def _given_up(self) -> bool:
        return self.signalled() or time.monotonic() > (self.stop_at or float("inf"))

    def _train(self, inner: Attempt, with_torch: bool) -> dict[str, Any]:
        spec, allocation = inner.spec, copy.copy(self.allocation)
        allocation.spec = spec
        assert spec.resume
        with closing(Logs(inner)) as logs:
            agents = Agents(inner, allocation, logs.out, logs.err)
            try:
                if problem := agents.start(self._given_up) or next(iter(agents.problems), None):
                    return {"ending": "cut_short", "detail": problem.message}
                logs.clear()
                logs.mark(
                    Start(
                        world=spec.run.shape.gpus,
                        gpus_per_node=spec.run.shape.gpus_per_node,
                        floor=0,
                        variables=spec.log_variables,
                        measuring=True,
                    )
                )
                agents.go(str(spec.resume.path.relative_to(self.output_dir)))
                watch = Watch(spec, time.monotonic(), None)
                ending, detail = self._follow(inner, logs, agents, watch, with_torch)
                reason = {"crashed": "crash", "hung": "hang"}.get(ending, "evidence")
                logs.mark(
                    Stop(reason=reason, stamp=datetime.now().isoformat(timespec="seconds"), detail=detail)
                )
            finally:
                agents.stop()
            logs.mark(End(exit_code=watch.failed_task.code if watch.failed_task else 0))
        return {"ending": ending, "detail": detail, "first_step": watch.first_step}

    def _follow(
        self, inner: Attempt, logs: Logs, agents: Agents, watch: Watch, with_torch: bool
    ) -> tuple[str, str]:
        began = time.monotonic()
        while True:
            gone, now = agents.exit_code(), time.monotonic()
            for stream, line in logs.lines():
                watch.read(line, stream, now)
                if stream == "err":
                    agents.hear(line)
            if self._given_up() or agents.signal:
                return "cut_short", "the job was signalled, or its time ran out"
            if (decision := watch.decide(now)) and decision.reason in ("crash", "nonfinite"):
                return "crashed", decision.detail
            if watch.finished and not watch.failed_task:
                return "exited", ""
            ranks = read_ranks(inner.probe, first_only=True) if with_torch else []
            made = ranks[0].updates if ranks else watch.step - (watch.first_step or watch.step) + 1
            if made >= STEPS_AFTER_RESUME and not watch.crashing:
                return "trained", ""
            if gone is not None or agents.statuses:
                return "cut_short", "its node agents ended"
            if now - began > self.patience:
                return "hung", f"it had not made {STEPS_AFTER_RESUME} steps after {self.patience:.0f} s"
            time.sleep(0 if logs.behind else _TICK)
