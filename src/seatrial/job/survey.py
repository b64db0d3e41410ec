"""The job of `doctor --on-nodes`: the agents check their nodes, and then run one short command."""

import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from seatrial.backends import allocation_type
from seatrial.files import write_atomic
from seatrial.job import processes
from seatrial.job.agents import Agents
from seatrial.job.logs import Logs
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.telemetry import parse_exit

COMMAND_SECONDS = 180


def main(folder: Path) -> None:
    attempt, signals = Attempt(folder), list[int]()
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    processes.adopt_orphans()
    allocation = allocation_type(attempt.spec.backend)(attempt.spec)
    with ExitStack() as stack:
        logs = stack.enter_context(closing(Logs(attempt)))
        if attempt.spec.device == "gpu":
            allocation.reserve_gpus(stack, lambda: bool(signals))
        for index in range(attempt.spec.run.shape.nodes):
            write_atomic(attempt.node_file(index), "")
        agents = Agents(attempt, allocation, logs.out, logs.err)
        stack.callback(agents.stop)
        failure = agents.start(lambda: bool(signals))
        if not (failure or agents.problems):
            agents.go()
            deadline, codes = time.monotonic() + COMMAND_SECONDS, list[int]()
            while len(codes) < attempt.spec.tasks and not (
                any(codes) or signals or time.monotonic() > deadline
            ):
                codes += [ended.code for _, line in logs.lines() if (ended := parse_exit(line))]
                time.sleep(0.1)
    RunRecord(start_failure=failure, ended_at=now_utc()).save(attempt.record_file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
