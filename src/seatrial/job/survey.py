"""The job of `doctor --on-nodes`: the agents check their nodes, and then run one short command."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path

from seatrial.job import processes
from seatrial.job.context import JobContext
from seatrial.job.logs import Logs
from seatrial.job.progress import Decision
from seatrial.job.supervision import Supervision
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.scrubbing import scrub_attempt

COMMAND_SECONDS = 180


def main(folder: Path) -> None:
    attempt = Attempt(folder)
    job = JobContext(attempt)
    job.catch_signals()
    processes.adopt_orphans()
    with ExitStack() as stack:
        stack.callback(scrub_attempt, attempt, job.secrets)
        logs = stack.enter_context(closing(Logs(attempt, job.secrets)))
        if attempt.spec.device == "gpu":
            job.allocation.reserve_gpus(stack, job.is_signalled)
        supervision = Supervision(job, logs)
        stack.callback(supervision.stop)
        failure = supervision.start_agents()
        if not (failure or supervision.agents.problems):
            supervision.start_trainer(attempt.spec)
            deadline = supervision.progress.began + COMMAND_SECONDS
            supervision.follow(lambda now: Decision("hang", "no answer") if now > deadline else None)
    RunRecord(start_failure=failure, ended_at=now_utc()).save(attempt.record_file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
