"""The keeper of one node: `python -m seatrial.job.keeper.main FOLDER INDEX NODE ADDRESS`."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from seatrial.backends.gang import wire
from seatrial.backends.gang.records import STOP_SECONDS, JobFault, JobFolder, KeeperEnd
from seatrial.errors import InputError
from seatrial.job.keeper.first import FirstKeeper
from seatrial.job.keeper.node import TICK, Node, wait_until

# An image's own Python, and the options that Kubeflow's operator gives every torchrun.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PET_")
# GKE mounts NVIDIA's driver here, and leaves it to the image to search these folders. Most images do not.
_DRIVER_FOLDERS = {"LD_LIBRARY_PATH": Path("/usr/local/nvidia/lib64"), "PATH": Path("/usr/local/nvidia/bin")}
# With cgroups of version 2, and of version 1.
_MEMORY_EVENTS = (Path("/sys/fs/cgroup/memory.events"), Path("/sys/fs/cgroup/memory/memory.oom_control"))


def oom_kills() -> int:
    """Count the container's OOM kills. Its status need not say OOMKilled if the keeper was spared."""
    for path in _MEMORY_EVENTS:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", path.read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def _prepare_variables() -> None:
    """Set this process's variables as the supervisor, the agents and the trainer are to inherit them."""
    for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
        del os.environ[name]
    for name, folder in _DRIVER_FOLDERS.items():
        searched = list(filter(None, os.environ.get(name, "").split(os.pathsep)))
        if os.access(folder, os.X_OK) and str(folder) not in searched:
            os.environ[name] = os.pathsep.join([*searched, str(folder)])


def follow(node: Node) -> KeeperEnd | None:
    """Serve the first keeper until it ends the job or is lost. Return None if this node was never needed."""
    deadline = time.monotonic() + node.folder.order.join_seconds

    def is_joined() -> bool:
        return bool(node.link and node.link.received & {wire.START, wire.END})

    while not is_joined():
        if node.signalled or node.folder.is_withdrawn():
            return None
        if time.monotonic() > deadline and (fault := _why_first_is_missing(node.folder)):
            return KeeperEnd(time=time.time(), fault=fault)
        wait_until(is_joined, 1)
    link = node.link
    assert link
    while not (link.is_lost or wire.END in link.received or node.signalled):
        time.sleep(TICK)
    if node.signalled:
        # The supervisor stops all ranks itself, so that the errors they then print are known to be effects.
        link.send(wire.SIGNALLED)
        wait_until(lambda: link.is_lost or wire.END in link.received, STOP_SECONDS)
    node.clear()
    return KeeperEnd(
        time=time.time(), fault=None if wire.END in link.received else JobFault(reason="lost", index=0)
    )


def _why_first_is_missing(folder: JobFolder) -> JobFault | None:
    """Return None while the first keeper lives. It knows more than the others, and gives up by itself."""
    if not folder.member_file(0).exists():
        return JobFault(reason="absent", index=0)
    return None if folder.snapshot().has_heartbeat else JobFault(reason="lost", index=0)


def _node(folder: JobFolder, index: int, name: str) -> Node:
    if not folder.order_file.exists():
        raise InputError(f"{name} does not see {folder.path}. Put `results_dir` on storage that it shares.")
    if folder.started_file.exists():
        raise InputError(f"Job {folder.path.name} has run already, and is never restarted.")
    try:
        return Node(folder, index, os.environ.pop(wire.KEY_VARIABLE, ""))
    except ValueError:
        raise InputError(f"{wire.KEY_VARIABLE} does not hold the job's key. Submit the job again.") from None


def _exit_code(node: Node, end: KeeperEnd | None) -> int:
    """Return the code of the job's command. A fault on another node is no failure of this one."""
    if node.signalled:
        return 128 + signal.SIGTERM
    if not (end and node.folder.started_file.exists()):
        return 1
    return 0 if end.fault else min(abs(end.exit_code or 0), 255)


def main(path: str, index: str, name: str, address: str) -> int:
    folder = JobFolder(Path(path))
    node = _node(folder, int(index), name)
    _prepare_variables()
    os.chdir(folder.path.parent)
    killed_before = oom_kills()
    node.listen(name, address)
    try:
        end = follow(node) if node.index else FirstKeeper(node).run()
    finally:
        node.clear()
    if end and folder.order_file.exists():
        end = end.model_copy(update={"oom_kills": oom_kills() - killed_before})
        end.save(folder.end_file(node.index))
    return _exit_code(node, end)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (InputError, OSError) as error:
        sys.exit(str(error))
