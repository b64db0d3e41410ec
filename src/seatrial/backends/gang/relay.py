"""Run a command's tasks on one node through its keeper, as srun would, and exit with their code.

Input goes to every task. Their output comes back in whole lines, so only the first node writes the logs.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import BROKEN, Connection, Credentials

NO_CONNECTION = 255
_READ_BYTES = 1 << 16


def _pass_input(connection: Connection) -> None:
    with suppress(*BROKEN):
        while data := os.read(0, _READ_BYTES):
            connection.send(wire.INPUT + data)
        connection.send(wire.INPUT)


def _is_lost(fault_file: Path, index: int) -> bool:
    """Tell whether the first keeper has lost the node. A cut cable closes no connection."""
    with suppress(OSError):
        fault = json.loads(fault_file.read_bytes())
        return bool(fault["reason"] == "lost" and fault["index"] == index)
    return False


def main(address: str, port: str, index: str, fault_file: str, tasks: str) -> int:
    try:
        connection = Credentials(os.environ[wire.KEY_VARIABLE]).connect(address, int(port))
        connection.send(wire.RUN + tasks.encode())
    except BROKEN as error:
        print(f"The job's node {index} does not answer at {address}:{port}: {error}", file=sys.stderr)
        return NO_CONNECTION
    threading.Thread(target=_pass_input, args=[connection], daemon=True).start()
    with suppress(*BROKEN):
        while True:
            if message := connection.receive(seconds=1):
                kind, body = message[:1], message[1:]
                if kind == wire.EXIT:
                    return int(body)
                while body:
                    written = os.write(int(kind), body)
                    body = body[written:]
            elif _is_lost(Path(fault_file), int(index)):
                break
    return NO_CONNECTION


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
