"""The keeper of one node: `python -m seatrial.job.keeper.main FOLDER INDEX NODE ADDRESS`."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from seatrial.backends.gang import wire
from seatrial.backends.gang.records import STOP_SECONDS, End, Fault, JobFolder
from seatrial.errors import InputError
from seatrial.job.keeper.first import FirstKeeper
from seatrial.job.keeper.node import TICK, Node, wait_until

# An image's own Python, and the options that Kubeflow's operator gives every torchrun.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PET_")
# With cgroups of version 2, and of version 1.
_MEMORY_EVENTS = (Path("/sys/fs/cgroup/memory.events"), Path("/sys/fs/cgroup/memory/memory.oom_control"))


def oom_kills() -> int:
    """Return the container's count. Its status need not say OOMKilled if the keeper was spared."""
    for path in _MEMORY_EVENTS:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", path.read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def follow(node: Node) -> End | None:
    """Serve the first keeper until it says that the job has ended, or is gone."""
    deadline = time.monotonic() + node.folder.order.join_seconds

    def is_joined() -> bool:
        return bool(node.link and node.link.heard & {wire.START, wire.END})

    while not is_joined():
        if node.signalled or node.folder.is_unwanted():
            return None
        if time.monotonic() > deadline:
            if not node.folder.member_file(0).exists():
                return End(time=time.time(), fault=Fault(reason="absent", index=0))
            # The first keeper knows more, and gives up by itself.
            if not node.folder.progress().has_pulse:
                return End(time=time.time(), fault=Fault(reason="lost", index=0))
        wait_until(is_joined, 1)
    link = node.link
    assert link
    while not (link.is_lost or wire.END in link.heard or node.signalled):
        time.sleep(TICK)
    if node.signalled:
        # The supervisor stops all ranks itself, so that their last words are known to be effects.
        link.say(wire.SIGNALLED)
        wait_until(lambda: link.is_lost or wire.END in link.heard, STOP_SECONDS)
    node.clear()
    return End(time=time.time(), fault=None if wire.END in link.heard else Fault(reason="lost", index=0))


def main(path: str, index: str, name: str, address: str) -> int:
    """Return the command's exit code, or else fail only if this very node was signalled or left alone."""
    folder = JobFolder(Path(path))
    if not folder.order_file.exists():
        raise InputError(f"{name} does not see {folder.path}. Put `results_dir` on storage that it shares.")
    if folder.started_file.exists():
        raise InputError(f"Job {folder.path.name} has run already, and is never restarted.")
    node = Node(folder, int(index), os.environ.pop(wire.SECRET_VARIABLE))
    for variable in [variable for variable in os.environ if variable.startswith(_NOT_INHERITED)]:
        del os.environ[variable]
    os.chdir(folder.path.parent)
    killed_before = oom_kills()
    node.open(name, address)
    try:
        end = follow(node) if node.index else FirstKeeper(node).run()
    finally:
        node.clear()
    if end and folder.order_file.exists():
        end = end.model_copy(update={"oom_kills": oom_kills() - killed_before})
        end.save(folder.end_file(node.index))
    if node.signalled:
        return 128 + signal.SIGTERM
    if not (end and folder.started_file.exists()):
        return 1
    return 0 if end.fault else min(abs(end.exit_code or 0), 255)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (InputError, OSError) as error:
        sys.exit(str(error))
