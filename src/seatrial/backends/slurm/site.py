"""Whether Slurm will take the jobs, and whether its nodes will see our folders."""

import re
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from seatrial.backends.base import NoAnswerError
from seatrial.backends.slurm.commands import ask
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan

_MEMORY = {"tmpfs", "ramfs"}
_LOCAL_DISK = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "overlay"}
_NEVER_SHARED = ("/tmp", "/var/tmp", "/dev/shm")


def refused_requests(by_gpus: dict[int, list[str]]) -> Iterator[Finding]:
    """Try the sbatch options of each GPU total."""
    config = ask("scontrol", "show", "config")
    if re.search(r"AccountingStorageType\s*= (accounting_storage/none|\(null\))", config):
        yield Finding(
            "This Slurm keeps no accounting, and a PASS needs sacct's row. Ask for slurmdbd to be set up."
        )
    for gpus, options in by_gpus.items():
        try:
            ask("sbatch", "--test-only", *options, "--wrap=true")
        except NoAnswerError as error:
            yield Finding(
                f"Slurm would refuse {gpus} GPUs ({' '.join(options)}). {error}. "
                "Correct the `slurm` section; `sinfo` and `sacctmgr show assoc` list what you may use."
            )


def shared_folders(plan: Plan) -> Iterator[Finding]:
    nodes = ask("sinfo", "--noheader", "--Node", "--format=%n").split()
    if {name.partition(".")[0] for name in nodes} <= {socket.gethostname().partition(".")[0]}:
        return
    folders = plan.settings.written_folders | {
        "release_dir": plan.release_dir,
        "Seatrial itself": Path(sys.prefix),
    }
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    yield from unshared({key: folder.resolve() for key, folder in folders.items()}, mounts)


def unshared(folders: dict[str, Path], mounts: dict[Path, str]) -> Iterator[Finding]:
    for key, folder in folders.items():
        kind = next((mounts[parent] for parent in (folder, *folder.parents) if parent in mounts), "")
        if kind in _MEMORY or (kind in _LOCAL_DISK and any(map(folder.is_relative_to, _NEVER_SHARED))):
            yield Finding(
                f"{key} ({folder}) is local to this machine: nodes cannot see it. Use shared storage."
            )
        elif kind in _LOCAL_DISK:
            # A head node often exports its own disk.
            yield Finding(
                f"{key} ({folder}) is on a local {kind} disk. Check that nodes see it too.", blocks=False
            )
