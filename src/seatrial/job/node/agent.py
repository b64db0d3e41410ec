"""The node agent: it checks its node, runs the trainer there when told to go, and leaves nothing behind.

It reports the trainer's exit code in job.err and stays until the supervisor says stop.
"""

import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from seatrial import owned
from seatrial.backends import allocation_type
from seatrial.errors import InputError
from seatrial.files import is_disk_full
from seatrial.inputs.storable import storable
from seatrial.job import processes, reads
from seatrial.job.node import stacks
from seatrial.job.node.checks import (
    RuntimeFailedError,
    await_stand_in,
    inspect_runtime,
    node_facts,
    node_problems,
)
from seatrial.job.node.children import Child, end
from seatrial.job.node.gpus import Gpus
from seatrial.job.node.ports import reserved_port
from seatrial.job.node.scratch import copy_dataset, home_with, scratch
from seatrial.job.node.task import Task
from seatrial.runs import telemetry
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Marker, Problem, Stop, marker_line
from seatrial.runs.scrubbing import known_secrets, scrub_attempt
from seatrial.runs.telemetry import GoOrder, TaskExit, TaskStatus
from seatrial.secrets import redacted

STOP_GRACE_SECONDS = 7
NOT_LAUNCHED = 125
"""The exit code on record for a trainer whose command could not be run."""

# GPUs are sampled densely for the first half hour, and the ranks' waits for data at every fourth sample.
_DENSE_SAMPLES = 3600
_DENSE_SAMPLE_SECONDS = 0.5
_SPARSE_SAMPLE_SECONDS = 10
_SAMPLES_PER_WAIT = 4

_SWEEP_WAIT_SECONDS = 10
_REMOVAL_SECONDS = 15
_RECORDED = ("CUDA_", "NCCL_", "TORCH", "PYTORCH_", "FI_", "SLURM_", "OMP_", "MKL_", "LD_")


class Agent:
    def __init__(self, attempt: Attempt, task: Task) -> None:
        self.attempt, self.spec, self.task = attempt, task.spec, task
        self.node_file = attempt.node_file(task.node_rank)
        library_path = task.fill(self.spec.variables.get("LD_LIBRARY_PATH", ""))
        self.gpus = Gpus(library_path) if self.spec.device == "gpu" and task.local_rank == 0 else None
        self.children: list[Child] = []
        self.trainer: Child | None = None
        self.go: GoOrder | None = None
        self.stopping = self.failing = self.orphaned = False
        self.samples, self.sampled_at = 0, 0.0
        self._orders = b""
        """The start of an order whose line is not finished."""

    def report_line(self, what: Marker | TaskStatus | TaskExit) -> None:
        with suppress(OSError):
            os.write(2, what.line() if isinstance(what, tuple) else marker_line(what))

    def on_signal(self, number: int, frame: object) -> None:
        """Report the signal at once, so that the errors which it sets off in the trainer are excused."""
        if not self.stopping:
            detail = f"{signal.Signals(number).name} reached task {self.task.number} on {self.task.node}"
            self.report_line(
                Stop(reason="signal", stamp=datetime.now().isoformat(timespec="seconds"), detail=detail)
            )
        self.stopping = True

    def serve(self, seconds: float = 0.05) -> bool:
        """Wait up to `seconds` for orders, obey them, and sample the GPUs. Return False once told to stop."""
        if not self.stopping and select.select([0], [], [], seconds)[0]:
            received = os.read(0, 4096)
            if not received:
                self.stopping = self.orphaned = True
            *orders, self._orders = (self._orders + received).split(b"\n")
            for line in orders:
                order, _, details = line.decode().partition(" ")
                self.obey(order, details)
        if self.gpus and self.go:
            self.sample(self.gpus)
        return not self.stopping

    def sample(self, gpus: Gpus) -> None:
        interval = _DENSE_SAMPLE_SECONDS if self.samples < _DENSE_SAMPLES else _SPARSE_SAMPLE_SECONDS
        if time.monotonic() - self.sampled_at <= interval:
            return
        self.samples, self.sampled_at = self.samples + 1, time.monotonic()
        with suppress(OSError):  # a lost sample must not end the training
            telemetry.append(self.node_file, sample=gpus.sample())
            if self.samples % _SAMPLES_PER_WAIT == 0 and (waits := stacks.loader_waits(self.task.waits)):
                telemetry.append(self.node_file, waits=waits)

    def obey(self, order: str, details: str) -> None:
        if order == "go":
            self.go = GoOrder(*json.loads(details))
        elif order == "stacks":
            task = self.task
            telemetry.append(self.node_file, stacks=stacks.capture(task.stacks, task.node, task.number))
        # An order to fail that comes before `go` was meant for the agents before a restart.
        elif order == "stop" or (order == "fail" and self.go):
            self.stopping, self.failing = True, order == "fail"

    def run(self) -> None:
        with ExitStack() as stack:
            self.get_ready(stack)
            while self.serve() and not self.go:
                pass
            code = self.train_and_report_problems(self.go) if self.go and not self.stopping else None
            if code is not None:
                self.report_line(TaskExit(self.task.number, self.task.node, code))
            while self.serve():
                pass
            self.stop(report=code is None)
        if self.orphaned and self.task.number == 0:  # the supervisor is gone, and cannot scrub the last lines
            secrets = known_secrets(self.attempt, self.spec.cache_dir)
            scrub_attempt(self.attempt, {*secrets, self.go.service_token} if self.go else secrets)

    def get_ready(self, stack: ExitStack) -> None:
        """Report the node's problems, if it has any, and then a free port."""
        task, port = self.task, 0
        self.report_line(TaskStatus(task.number, task.node, "preparing"))
        try:
            problems = self.prepare(stack)
            port = stack.enter_context(reserved_port())
        except (OSError, RuntimeFailedError) as error:
            problems = [Problem(cause="node_unfit", message=str(error), node=task.node)]
        for problem in problems:
            self.report_line(problem)
        self.report_line(TaskStatus(task.number, task.node, "ready", port))

    def prepare(self, stack: ExitStack) -> list[Problem]:
        """Make the task's folders. A node's first task also copies the dataset and checks the node."""
        task, copy, source = self.task, self.spec.node_local, self.spec.data_root
        stack.enter_context(scratch(task.tmp, patience=_SWEEP_WAIT_SECONDS))
        task.stacks.mkdir()
        await_stand_in(self.spec, self.serve)
        if task.local_rank:
            return []
        task.waits.mkdir()
        stack.enter_context(reads.forwarding(task.reads_log, self.attempt.folder, task.node_rank))
        makes_the_copy = False
        if copy and source:
            with suppress(FileExistsError):  # nodes that share the folder share the copy
                stack.enter_context(scratch(copy.parent))
                makes_the_copy = True
        if removal := task.runtime.removal():
            stack.callback(_run_quietly, removal)
        facts = node_facts(task, self.gpus, inspect_runtime(task, self.start, self.serve))
        telemetry.append(self.node_file, format=telemetry.FORMAT, **facts.model_dump())
        if problems := node_problems(facts, self.spec.needs, self.spec.gpus_per_node):
            return problems
        try:
            if copy and source and makes_the_copy:
                copy_dataset(source, copy, lambda: not self.serve(0))
        except InputError as error:
            return [Problem(cause="disk_full", message=str(error), node=task.node)]
        return []

    def start(self, argv: list[str], variables: dict[str, str] | None = None, **streams: Any) -> Child:
        self.children.append(Child(self.task, argv, variables or {}, **streams))
        return self.children[-1]

    def wait(self, *children: Child) -> int | None:
        """Return the exit code of the first of them to end, or None if told to stop before that."""
        while not (codes := [code for child in children if (code := child.poll()) is not None]):
            if not self.serve():
                return None
        return codes[0]

    def train_and_report_problems(self, go: GoOrder) -> int | None:
        """Return the trainer's exit code, or None if told to stop before it has ended."""
        self.task = replace(
            self.task, master_addr=go.address, port=str(go.port), service_token=go.service_token
        )
        try:
            code = self.train(go.checkpoint)
        except OSError as error:
            self.report_line(Problem(cause="launch_failed", message=str(error), node=self.task.node))
            return NOT_LAUNCHED
        if self.children and self.children[-1].never_began:
            message = "the container runtime could not start the trainer"
            self.report_line(Problem(cause="launcher_failed", message=message, node=self.task.node))
        return code

    def train(self, checkpoint: str | None) -> int | None:
        task, command, services = self.task, self.spec.command, []
        service = command.head if task.node_rank == 0 else command.worker
        if service and task.local_rank == 0:
            files = self.spec.service_home
            home = {"HOME": str(home_with(files, task.tmp / "home"))} if files else {}
            services.append(self.start([*map(task.fill, service)], home | task.gpus_for_services()))
        if self.spec.kind == "driver" and task.number:
            return self.wait(*services)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        while command.ready:
            ready = self.wait(self.start([*map(task.fill, command.ready)], None, **quiet), *services)
            if ready is None or any(service.poll() is not None for service in services):
                return ready
            if ready == 0:
                break
            if not self.serve(1):
                return None
        self.trainer = self.start(task.trainer(self.attempt.folder / "profile", checkpoint))
        if task.number == 0:
            with suppress(OSError):  # the trainer is running, and these files only describe it
                self.record_command(self.trainer.words)
        return self.wait(self.trainer, *services)

    def record_command(self, words: list[str]) -> None:
        declared = self.spec.origin.variables if self.spec.origin else {}
        ours = {
            name: storable(name, value) if name in declared and not name.startswith(_RECORDED) else value
            for name, value in self.task.own_variables().items()
        }
        shown = {name: value for name, value in os.environ.items() if name.startswith(_RECORDED)} | ours
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in sorted(redacted(shown).items())]
        owned.write(self.attempt.folder / "environment.txt", "".join(lines))
        owned.write(
            self.attempt.folder / "command.txt",
            f"cd {shlex.quote(str(self.spec.workdir))}\n{shlex.join(words)}\n",
        )

    def stop(self, report: bool) -> None:
        """End all that this agent started. With `report`, write the trainer's exit code."""
        # The trainer goes first, so that it does not see its services or its container die.
        end([self.trainer] if self.trainer else [], STOP_GRACE_SECONDS + self.spec.profiler_seconds)
        code = self.trainer.poll() if self.trainer else None
        end([child for child in self.children if child is not self.trainer], STOP_GRACE_SECONDS)
        processes.kill_descendants()
        if report and self.trainer:
            self.report_line(
                TaskExit(self.task.number, self.task.node, -signal.SIGKILL if code is None else code)
            )


def _run_quietly(argv: list[str]) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_REMOVAL_SECONDS)


def main(folder: str, job_id: str) -> int:
    attempt = Attempt(Path(folder))
    try:
        spec = attempt.spec
    except InputError as error:
        sys.exit(f"On {socket.gethostname()}, {error}")
    number, node = allocation_type(spec.backend).this_task()
    agent = Agent(attempt, Task(spec, number, node, job_id, attempt.probe if spec.checks else None))
    processes.adopt_orphans()
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, agent.on_signal)
    try:
        agent.run()
    except Exception as error:  # a traceback in job.err would be taken for the release's
        cause = "disk_full" if is_disk_full(error) else "seatrial_failed"
        agent.report_line(Problem(cause=cause, message=f"the agent failed: {error!r}", node=node))
        return 1
    finally:
        processes.kill_descendants()
    return int(agent.failing)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
