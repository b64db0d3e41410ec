"""The config's `ssh` section."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, WithJsonSchema

from seatrial.config.gang import GangSettings

_HOST = re.compile(
    r"(?P<user>\w[\w.-]*@)?(?:(?P<name>\w[\w.-]*)|\[(?P<address>[\da-fA-F:]+)\])(?::(?P<gpus>[1-9]\d{0,3}))?"
)


class Host(NamedTuple):
    destination: str
    """What follows `ssh` on a command line."""
    gpus: int | None
    """None stands for all that it has."""

    @property
    def name(self) -> str:
        return self.destination.rpartition("@")[2]

    @classmethod
    def parse(cls, text: str) -> "Host":
        match = _HOST.fullmatch(text)
        if not match:
            raise ValueError(
                f"{text[:60]!r} is not a host. Write NAME, NAME:GPUS or USER@NAME:GPUS, with an IPv6 "
                "address in brackets. A port belongs in ~/.ssh/config"
            )
        destination = (match["user"] or "") + (match["name"] or match["address"])
        return cls(destination, int(match["gpus"]) if match["gpus"] else None)


def host_list(value: Any) -> list[str]:
    """Return each host's text, from `a:8,b:8`, a list, or a mapping of hosts to their GPUs."""
    if isinstance(value, dict):
        words = [f"{name}:{gpus}" if gpus else str(name) for name, gpus in value.items()]
    elif isinstance(value, list):
        words = [word for item in value if item for word in host_list(item)]
    else:
        words = re.findall(r"[^\s,;]+", re.sub(r" *: +", ":", str(value)))
    names = [Host.parse(word).name.lower() for word in words]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]} is named twice. Keep one")
    return words


class Ssh(GangSettings):
    """The pool of hosts. None of it is part of a run's identity."""

    hosts: Annotated[
        list[str], BeforeValidator(host_list), WithJsonSchema({"type": ["array", "object", "string"]})
    ] = []
    """Each is NAME or NAME:GPUS; by default those of NODE_IP_LIST."""
    options: list[str] = []
    """More options for `ssh`, such as [-F, my-config]."""
