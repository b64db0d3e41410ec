"""The node agent: it checks its node, runs the trainer there, and leaves nothing behind.

It reports the trainer's exit code in job.err and stays until the supervisor says stop.
"""

import os
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from seatrial.backends import allocation_type
from seatrial.errors import InputError
from seatrial.files import write_atomic
from seatrial.inputs.caches import redacted
from seatrial.job import processes
from seatrial.job.node import stacks
from seatrial.job.node.checks import facts_here, node_problems
from seatrial.job.node.gpus import Gpus
from seatrial.job.node.scratch import copy_dataset, scratch
from seatrial.job.node.task import Task
from seatrial.runs import telemetry
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem, marker_line
from seatrial.runs.telemetry import TaskExit

STOP_GRACE = 7
DENSE_SAMPLES = 3600
UNFIT = 125
_RECORDED = ("CUDA_", "NCCL_", "TORCH", "PYTORCH_", "FI_", "SLURM_", "OMP_", "LD_")


class Agent:
    def __init__(self, attempt: Attempt, task: Task) -> None:
        self.attempt, self.spec, self.task = attempt, task.spec, task
        self.node_file = attempt.node_file(task.node_rank)
        self.gpus = Gpus() if self.spec.device == "gpu" and task.local_rank == 0 else None
        self.children: list[subprocess.Popen[bytes]] = []
        self.trainer: subprocess.Popen[bytes] | None = None
        self.stopping = False
        self.samples, self.sampled_at = 0, 0.0

    def on_signal(self, number: int, frame: object) -> None:
        self.stopping = True

    def pause(self, seconds: float = 0.05) -> bool:
        """Take orders and samples for a moment, and tell whether to go on."""
        if not self.stopping and select.select([0], [], [], seconds)[0]:
            orders = os.read(0, 4096)
            if b"stacks" in orders:
                task = self.task
                telemetry.append(self.node_file, stacks=stacks.capture(task.stacks, task.node, task.number))
            self.stopping = self.stopping or not orders or b"stop" in orders
        if self.gpus and time.monotonic() - self.sampled_at > (0.5 if self.samples < DENSE_SAMPLES else 10):
            self.samples, self.sampled_at = self.samples + 1, time.monotonic()
            telemetry.append(self.node_file, sample=self.gpus.sample())
        return not self.stopping

    def run(self) -> None:
        with ExitStack() as stack:
            code: int | None = UNFIT
            try:
                problems = self.check() or self.prepare(stack)
                if not problems:
                    code = self.train()
            except (OSError, InputError) as error:
                problems = [Problem(cause="launch_failed", message=str(error), node=self.task.node)]
            for problem in problems:
                os.write(2, marker_line(problem))
            if code is not None:
                os.write(2, TaskExit(self.task.number, self.task.node, code).line())
            while self.pause():
                pass
            self.stop(report=code is None)

    def check(self) -> list[Problem]:
        if self.task.local_rank:
            return []
        gpus, node = self.gpus, self.task.node
        facts = (
            facts_here(node, gpus.describe(), gpus.driver, gpus.error)
            if gpus
            else facts_here(node, [], None, None)
        )
        telemetry.append(
            self.node_file, format=telemetry.FORMAT, node=node, gpus=facts.gpus, driver=facts.driver
        )
        return node_problems(facts, self.spec.needs, self.spec.run.shape.gpus_per_node if gpus else 0)

    def prepare(self, stack: ExitStack) -> list[Problem]:
        stack.enter_context(scratch(self.task.tmp))
        self.task.stacks.mkdir()
        copy, source = self.spec.node_local, self.spec.data_root
        if copy is None or source is None:
            return []
        # The first task to arrive makes the copy; two test nodes may even share one /dev/shm.
        try:
            stack.enter_context(scratch(copy.parent))
            copy_dataset(source, copy, lambda: not self.pause(0))
        except FileExistsError:
            while not copy.exists() and self.pause():
                pass
        except InputError as error:
            return [Problem(cause="disk_full", message=str(error), node=self.task.node)]
        return []

    def start(self, command: list[str], quiet: bool = False) -> subprocess.Popen[bytes]:
        output = subprocess.DEVNULL if quiet else None
        child = subprocess.Popen(
            command,
            cwd=self.spec.workdir,
            env=self.task.environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        self.children.append(child)
        return child

    def wait(self, *children: subprocess.Popen[bytes]) -> int | None:
        """Return the exit code of the first of them to end, or None if told to stop before that."""
        while all(child.poll() is None for child in children):
            if not self.pause():
                return None
        return next(child.returncode for child in children if child.returncode is not None)

    def train(self) -> int | None:
        task, command = self.task, self.spec.command
        if not self.pause(0):
            return None
        service = command.worker if task.node_rank else command.head
        services = [self.start(task.wrapped(service))] if service and not task.local_rank else []
        if self.spec.kind == "driver" and task.number:
            return self.wait(*services)
        while (
            command.ready
            and (ready := self.wait(self.start(task.wrapped(command.ready), True), *services)) != 0
        ):
            if ready is None or any(service.poll() is not None for service in services) or not self.pause(1):
                return ready
        words = task.trainer(self.attempt.folder / "profile")
        if task.number == 0:
            self.describe(words)
        self.trainer = self.start(words)
        return self.wait(self.trainer, *services)

    def describe(self, words: list[str]) -> None:
        ours = self.task.own_variables()
        shown = {name: value for name, value in os.environ.items() if name.startswith(_RECORDED)} | ours
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in sorted(redacted(shown).items())]
        write_atomic(self.attempt.folder / "environment.txt", "".join(lines))
        write_atomic(
            self.attempt.folder / "command.txt",
            f"cd {shlex.quote(str(self.spec.workdir))}\n{shlex.join(words)}\n",
        )

    def stop(self, report: bool) -> None:
        # The trainer goes first, so that it does not see its services die.
        if self.trainer:
            processes.terminate([self.trainer], STOP_GRACE)
        code = self.trainer.poll() if self.trainer else None
        processes.terminate(self.children, 0 if self.children == [self.trainer] else STOP_GRACE)
        processes.kill_descendants()
        if report and self.trainer:
            with suppress(OSError):
                os.write(2, TaskExit(self.task.number, self.task.node, -9 if code is None else code).line())


def main(folder: str, job_id: str, master_addr: str, port: str) -> None:
    attempt = Attempt(Path(folder))
    number, node = allocation_type(attempt.spec.backend).this_task()
    agent = Agent(attempt, Task(attempt.spec, number, node, job_id, master_addr, port))
    processes.adopt_orphans()
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, agent.on_signal)
    try:
        agent.run()
    finally:
        processes.kill_descendants()


if __name__ == "__main__":
    main(*sys.argv[1:])
