"""Time commands against each other on a machine whose speed drifts.

The commands take turns of a quarter of a second, each with the whole machine while the others are stopped.
A slow spell then falls on all alike, and a command that leaves a core idle still pays for it.
"""

import os
import random
import select
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

TURN_SECONDS = 0.25


def seconds_in_turns(commands: Mapping[str, list[str | Path]], env: Mapping[str, str]) -> dict[str, float]:
    """Return each command's elapsed time, counted over its own turns."""
    took = dict.fromkeys(commands, 0.0)
    started: dict[str, subprocess.Popen[bytes]] = {}
    try:
        while waiting := [name for name in commands if name not in started or started[name].poll() is None]:
            random.shuffle(waiting)  # a command runs faster after one that uses the same libraries
            for name in waiting:
                start = time.perf_counter()
                if name in started:
                    os.killpg(started[name].pid, signal.SIGCONT)
                else:
                    started[name] = subprocess.Popen(
                        commands[name], env=env, stdout=subprocess.DEVNULL, process_group=0
                    )
                _run_for_a_turn(started[name].pid)
                took[name] += time.perf_counter() - start
    finally:
        for process in started.values():
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    for process in started.values():
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return took


def _run_for_a_turn(group: int) -> None:
    ending = os.pidfd_open(group)
    try:
        if not select.select([ending], [], [], TURN_SECONDS)[0]:
            os.killpg(group, signal.SIGSTOP)
    finally:
        os.close(ending)
