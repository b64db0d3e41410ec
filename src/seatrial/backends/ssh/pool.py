"""The pool of hosts: what they have free, and which of them a job gets."""

import json
import os
import sys
from typing import Any, NamedTuple

from seatrial.backends.base import NoAnswerError, Resources
from seatrial.backends.ssh import host as program
from seatrial.backends.ssh.host import ANSWER_PREFIX, Slot
from seatrial.backends.ssh.openssh import HostRefusedError, OpenSsh, on_each
from seatrial.config.ssh import Host, Ssh, host_list
from seatrial.errors import InputError
from seatrial.text import counted

Slots = dict[Host, list[Slot]]


class Need(NamedTuple):
    """What a job takes on each of its hosts."""

    kind: str
    wanted: int

    @classmethod
    def of(cls, resources: Resources) -> "Need":
        if resources.gpus_per_node:
            return cls("gpu", resources.gpus_per_node)
        return cls("cpu", resources.cpus_per_node) if resources.training else cls("transcode", 1)

    def __str__(self) -> str:
        unit = {"gpu": "GPU", "cpu": "CPU rank", "transcode": "transcoding slot"}[self.kind]
        return counted(self.wanted, unit)


class Pool:
    def __init__(self, settings: Ssh) -> None:
        self._settings, self.ssh = settings, OpenSsh(settings.options)

    @property
    def hosts(self) -> list[Host]:
        try:
            words = self._settings.hosts or host_list(os.environ.get("NODE_IP_LIST", ""))
        except ValueError as error:
            raise InputError(f"NODE_IP_LIST: {error}.") from None
        return list(map(Host.parse, words))

    def ask(self, destination: str, question: str, **details: Any) -> Any:
        command = [sys.executable, "-EPm", program.__name__, question]
        output = self.ssh.run(destination, command, json.dumps(details))
        # A login script may print too.
        for line in (line for line in output.splitlines() if line.startswith(ANSWER_PREFIX)):
            return json.loads(line.removeprefix(ANSWER_PREFIX))
        raise HostRefusedError(f"{destination} runs something other than the command that ssh gives it")

    def ask_for_slots(self, host: Host, question: str, need: Need, **details: Any) -> Any:
        return self.ask(host.destination, question, limit=host.gpus, **need._asdict(), **details)

    def slots(self, need: Need, hosts: list[Host] | None = None) -> tuple[Slots, dict[Host, NoAnswerError]]:
        """Return the slots of each host that answers, and the error of each other."""
        answers = on_each(lambda host: self.ask_for_slots(host, "slots", need), hosts or self.hosts)
        errors = {host: answer for host, answer in answers.items() if isinstance(answer, NoAnswerError)}
        slots = {
            host: [Slot(*s) for s in answer] for host, answer in answers.items() if isinstance(answer, list)
        }
        return slots, errors


def choose(slots: Slots, need: Need, count: int) -> list[Host] | None:
    """Return the fullest hosts that have room, which leaves whole ones for larger runs."""
    free = {host: sum(slot.is_free for slot in each) for host, each in slots.items()}
    chosen = sorted((host for host in free if free[host] >= need.wanted), key=free.__getitem__)[:count]
    return [host for host in slots if host in chosen] if len(chosen) == count else None


def other_users(slots: Slots) -> list[str]:
    """Say, for each host, which of its GPUs someone else is using."""
    busy = {
        host: [f"GPU {s.name} ({s.other_use})" for s in each if s.other_use] for host, each in slots.items()
    }
    return [f"on {host.name}, someone else is using {', '.join(gpus)}" for host, gpus in busy.items() if gpus]
