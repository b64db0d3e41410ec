"""The one loop in which a job follows what it starts: the training, each further start, and a node survey."""

import time

from seatrial import owned
from seatrial.job.agents import Agents
from seatrial.job.context import JobContext
from seatrial.job.deadlock import DeadlockWatch
from seatrial.job.event_steps import EventSteps
from seatrial.job.logs import Logs
from seatrial.job.progress import SIGNAL_GRACE_SECONDS, Decision, Goal, TrainerProgress
from seatrial.runs.markers import Problem
from seatrial.runs.spec import Spec

TICK_SECONDS = 0.1


class Supervision:
    """One set of node agents, and the trainer that they run. Their spec and folder are `logs.attempt`'s."""

    def __init__(self, job: JobContext, logs: Logs) -> None:
        self.job, self.logs, self.attempt = job, logs, logs.attempt
        self.agents = Agents(self.attempt, job.allocation_for(self.attempt.spec), logs.out, logs.err)
        self.progress = TrainerProgress(self.attempt.spec, time.monotonic())
        self.heard_at = self.progress.began
        """When the logs last gained a line, on the monotonic clock."""
        self._event_steps: EventSteps | None = None

    def start_agents(self) -> Problem | None:
        """Return what kept the agents from getting ready. Faults of their nodes are in `agents.problems`."""
        for index in range(self.attempt.spec.run.shape.nodes):
            owned.write(self.attempt.node_file(index), "")
        failure = self.agents.start(self.job.must_give_up)
        # The agents' reports have been read. Read again later, they would look like a restart.
        self.logs.skip_to_end()
        return failure

    def start_trainer(self, spec: Spec, checkpoint: str | None = None) -> list[str]:
        """Have the trainer started, and return the nodes in order."""
        if spec.logs.tensorboard:
            self._event_steps = EventSteps(self.logs, spec.logs.tensorboard)
        nodes = self.agents.go(checkpoint, self.job.service_token)
        self.progress = TrainerProgress(spec, time.monotonic())
        self.heard_at = self.progress.began
        return nodes

    def follow(self, goal: Goal) -> Decision | None:
        """Return a reason to stop the trainer, or None once it has ended by itself."""
        launcher_gone_at, spec = None, self.attempt.spec
        deadlock = DeadlockWatch(self.attempt.probe, spec.run.shape.gpus)
        while True:
            # The launcher is asked first, so that all that it wrote is read before it counts as gone.
            launcher_code = self.agents.exit_code()
            behind, now = self.read_logs(), time.monotonic()
            if decision := self._interference():
                return decision
            if self.progress.finished:
                return None
            if decision := self.progress.decide(now, goal):
                return decision
            may_hang = spec.supervisor.watchdog.enabled and not self.progress.crashing
            if may_hang and deadlock.is_deadlocked(now, self.progress.progressed_at):
                return Decision(
                    "hang", f"its ranks wait in different collectives after step {self.progress.step}"
                )
            if launcher_code is not None and not behind:
                launcher_gone_at = launcher_gone_at or now
                if now - launcher_gone_at > SIGNAL_GRACE_SECONDS:
                    message = f"a node agent or its launcher exited with code {launcher_code}"
                    problem = Problem(cause="launcher_failed", message=message)
                    return Decision("crash", message, problem, agents_lost=True)
            time.sleep(0 if behind else TICK_SECONDS)

    def _interference(self) -> Decision | None:
        """Return a reason to stop that comes from outside: a signal, or a restart by the scheduler."""
        if signal := self.job.signal or self.agents.signal:
            return Decision("interrupted" if self.job.attempt.interrupt_file.exists() else "signal", signal)
        if self.agents.statuses:
            return Decision("crash", "the agents were started again", agents_lost=True)
        return None

    def read_logs(self) -> bool:
        """Read what the logs have gained, and tell whether more is waiting."""
        now = time.monotonic()
        if self._event_steps:
            self._event_steps.follow(now)
        for stream, line in self.logs.lines():
            self.heard_at = now
            self.progress.read(line, stream, now)
            if stream == "err":
                self.agents.read_line(line)
        return self.logs.behind

    def stop(self) -> None:
        """End the agents and all that they started, and read the rest of the logs."""
        self.agents.stop()
        if self._event_steps:
            self._event_steps.finish()
        while self.read_logs():
            pass
