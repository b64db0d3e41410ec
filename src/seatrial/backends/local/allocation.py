"""This machine as the one node of a job."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from seatrial.backends.base import Allocation
from seatrial.backends.machine_locks import gpu_lock, take_locks
from seatrial.backends.nvidia_smi import list_gpus
from seatrial.errors import InputError
from seatrial.plan.machine import local_gpus
from seatrial.runs.spec import Spec

_RETRY_SECONDS = 0.5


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
        """Lock GPUs against every user's other runs. With too few on the machine, the node check fails."""
        wanted = self.spec.gpus_per_node
        devices = devices_by_lock(local_gpus()) if wanted else {}
        if len(devices) < wanted:
            return
        if (locks := take_locks(devices, wanted)) is None:
            print("Waiting for GPUs that another Seatrial job holds.", file=sys.stderr, flush=True)
        while locks is None:
            if given_up():
                return
            time.sleep(_RETRY_SECONDS)
            locks = take_locks(devices, wanted)
        for lock in locks.values():
            stack.enter_context(lock)
        visible = ",".join(devices[name] for name in locks)
        self._variables.update(CUDA_VISIBLE_DEVICES=visible, CUDA_DEVICE_ORDER="PCI_BUS_ID")
        self.deadline = time.time() + self.spec.minutes * 60

    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        return [
            subprocess.Popen(argv, env=self._variables | {"SEATRIAL_TASK": str(task)}, **options)
            for task in range(self.spec.tasks)
        ]


def devices_by_lock(devices: list[str]) -> dict[str, str]:
    """Map each GPU's lock to its name in CUDA_VISIBLE_DEVICES, which is an index or the start of a UUID."""
    try:
        listed = list_gpus() if devices else []
    except InputError:
        listed = []  # the node check will say what is wrong with the GPUs, if anything is

    def uuid_of(device: str) -> str:
        return next(
            (gpu.uuid for gpu in listed if device == gpu.number or gpu.uuid.startswith(device)), device
        )

    return {gpu_lock(uuid_of(device)): device for device in devices}


ALLOCATION = LocalAllocation
