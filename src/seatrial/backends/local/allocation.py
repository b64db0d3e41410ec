"""This machine as the one node of a job."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from seatrial.backends.base import Allocation
from seatrial.locks import try_lock
from seatrial.plan.machine import local_gpus
from seatrial.runs.spec import Spec


class LocalAllocation(Allocation):
    ends_job = False

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.deadline = time.time() + spec.minutes * 60
        self._variables = dict(os.environ)

    @staticmethod
    def job_id() -> str:
        return f"local-{os.getpid()}"

    @staticmethod
    def this_task() -> tuple[int, str]:
        return int(os.environ["SEATRIAL_TASK"]), socket.gethostname().partition(".")[0]

    def address_of(self, node: str) -> str:
        return "127.0.0.1"

    def reserve_gpus(self, stack: ExitStack, given_up: Callable[[], bool]) -> None:
        """Lock GPUs against this user's other runs. With too few on the machine, the node check fails."""
        names, count, folder = local_gpus(), self.spec.gpus_per_node, Path(tempfile.gettempdir())
        paths = {name: folder / f"seatrial-{os.getuid()}-gpu-{name.replace('/', '-')}.lock" for name in names}
        while len(names) >= count and not given_up():
            with ExitStack() as held:
                mine = dict(
                    islice(((name, lock) for name in names if (lock := try_lock(paths[name]))), count)
                )
                for lock in mine.values():
                    held.callback(lock.release)
                if len(mine) == count:
                    stack.enter_context(held.pop_all())
                    self._variables.update(
                        CUDA_VISIBLE_DEVICES=",".join(mine), CUDA_DEVICE_ORDER="PCI_BUS_ID"
                    )
                    self.deadline = time.time() + self.spec.minutes * 60
                    return
            time.sleep(0.5)

    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        return [
            subprocess.Popen(argv, env=self._variables | {"SEATRIAL_TASK": str(task)}, **options)
            for task in range(self.spec.tasks)
        ]


ALLOCATION = LocalAllocation
