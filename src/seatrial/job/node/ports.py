"""A rendezvous port that no other job on the node will choose."""

import random
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

PORTS = range(20_000, 29_000)
"""Below those of outgoing connections, which could take a port before the trainer does."""


@contextmanager
def reserved_port(ports: Sequence[int] = PORTS) -> Iterator[int]:
    """Yield a free port, and keep other jobs from choosing it.

    The trainer binds it only once it has started, so the port itself cannot be held. Its name is held
    instead, as an abstract socket, which belongs to the node's network and is freed when its process dies.
    """
    for port in random.sample(ports, len(ports)):
        with socket.socket(socket.AF_UNIX) as name:
            try:
                name.bind(f"\0seatrial-port-{port}")
                with socket.socket() as probe:
                    probe.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise OSError(f"no TCP port from {min(ports)} to {max(ports)} is free for the trainer's rendezvous")
