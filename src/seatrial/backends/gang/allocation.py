"""The nodes of a job whose keepers have joined, as its supervisor sees them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from seatrial.backends.base import Allocation
from seatrial.backends.gang import relay, wire
from seatrial.backends.gang.records import JobFolder, Started
from seatrial.runs.spec import Spec


class GangAllocation(Allocation):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._folder = JobFolder(Path(os.environ[wire.FOLDER_VARIABLE]))
        started = Started.load(self._folder.started_file)
        self._members, self.deadline = started.members, started.time + self._folder.order.minutes * 60

    @staticmethod
    def job_id() -> str:
        return Path(os.environ[wire.FOLDER_VARIABLE]).name

    @staticmethod
    def this_task() -> tuple[int, str]:
        return int(os.environ[wire.TASK_VARIABLE]), os.environ[wire.NODE_VARIABLE]

    def address_of(self, node: str) -> str:
        return next((member.address for member in self._members if member.node == node), "")

    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        """Start a relay for each node."""
        count, relays = self.spec.tasks_per_node, []
        for index, member in enumerate(self._members):
            tasks = {"argv": argv, "node": member.node, "first": index * count, "count": count}
            words = [member.address, member.port, index, self._folder.fault_file, json.dumps(tasks)]
            relays.append(
                subprocess.Popen([sys.executable, "-m", relay.__name__, *map(str, words)], **options)
            )
        return relays
