"""What a Slurm cluster offers, and whether it will take our jobs."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from seatrial.backends.base import NoAnswerError
from seatrial.backends.slurm.commands import ask, is_queue_full, is_transient
from seatrial.backends.slurm.options import JobOptions, extra_options
from seatrial.backends.slurm.scontrol import show_config
from seatrial.config.site import Slurm
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan

_LOCAL_FILE_SYSTEMS = {"tmpfs", "ramfs", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "overlay"}
_SET_BY_SEATRIAL = re.compile(
    r"(-[oeJDaWH]|--(output|error|job-name|chdir|array|wait|wrap|requeue|test-only)(?![\w-]))"
)
_CLUSTERS = re.compile(r"(?:-M ?|--clusters?[= ])(\S+)")
_TRIES = 6


@dataclass(frozen=True)
class SlurmSite:
    name: str
    has_accounting: bool
    has_gres: bool
    gpus_per_node: frozenset[int]
    """The GPU counts of the partition's nodes."""

    @classmethod
    def read(cls, slurm: Slurm) -> "SlurmSite":
        config = show_config(_TRIES)
        nodes = ask("sinfo", "--noheader", "--Node", "--all", "--format=%P|%G", tries=_TRIES).splitlines()
        wanted, counts = (slurm.partition or "").split(","), set()
        for partition, _, gres in (line.partition("|") for line in nodes):
            if partition.rstrip("*") in wanted or (not slurm.partition and partition.endswith("*")):
                counts.add(sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)*:(\d+)", gres))))
        return cls(
            name=config.get("ClusterName", ""),
            has_accounting="slurmdbd" in config.get("AccountingStorageType", ""),
            has_gres=any("|gpu" in line or ",gpu" in line for line in nodes),
            gpus_per_node=frozenset(counts - {0}),
        )


def unusable_settings(plan: Plan, slurm: Slurm, site: SlurmSite) -> Iterator[Finding]:
    options = [" ".join(words) for words in extra_options(slurm)]
    for option in filter(_SET_BY_SEATRIAL.match, options):
        yield Finding(f"`slurm.extra`: Seatrial sets {option.split()[0].split('=')[0]} itself. Remove it.")
    named = [match[1] for match in map(_CLUSTERS.match, options) if match]
    for name in set(filter(None, [*named, os.environ.get("SBATCH_CLUSTERS")])) - {site.name}:
        yield Finding(
            f"The jobs would go to the cluster {name}, while Seatrial follows {site.name}. Remove "
            f"-M from `slurm.extra` and unset SBATCH_CLUSTERS, and log in to {name} or set SLURM_CLUSTERS."
        )
    if set("\\\n") & set(str(plan.settings.results_dir)):
        yield Finding("Slurm cannot log to a path with a backslash or line break. Change `results_dir`.")


def refused_requests(by_gpus: dict[int, JobOptions]) -> Iterator[Finding]:
    """Ask Slurm about the request for each GPU total."""
    for gpus, options in by_gpus.items():
        try:
            ask("sbatch", "--test-only", "--no-requeue", *options.for_sbatch(), "--wrap=true")
        except NoAnswerError as error:
            if is_transient(str(error)) or is_queue_full(str(error)):
                yield Finding(f"The request for {gpus} GPUs is not checked: {error}.", blocks=False)
                continue
            yield Finding(
                f"Slurm would refuse {gpus} GPUs ({' '.join(options.for_sbatch())}). {error}. "
                "Correct the `slurm` section; `sinfo` and `sacctmgr show assoc` list what you may use."
            )


def shared_folders(plan: Plan) -> Iterator[Finding]:
    nodes = ask("sinfo", "--noheader", "--Node", "--format=%n").split()
    if {name.partition(".")[0] for name in nodes} <= {socket.gethostname().partition(".")[0]}:
        return
    folders = plan.settings.written_folders | {"release_dir": plan.release_dir, "Seatrial": Path(sys.prefix)}
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    yield from unshared({key: folder.resolve() for key, folder in folders.items()}, mounts)


def unshared(folders: dict[str, Path], mounts: dict[Path, str]) -> Iterator[Finding]:
    """Judge folders by their file systems. That is no proof: a login node often exports its own disk."""
    doubtful = []
    for key, folder in folders.items():
        if folder.is_relative_to("/dev/shm"):
            yield Finding(f"{key} ({folder}) is in memory: nodes cannot see it. Use shared storage.")
        elif (
            next((mounts[parent] for parent in (folder, *folder.parents) if parent in mounts), "")
            in _LOCAL_FILE_SYSTEMS
        ):
            doubtful.append(key)
    if doubtful:
        advice = "`seatrial doctor --on-nodes` tells whether the nodes see them."
        text = f"On this machine's own disk: {', '.join(doubtful)}. {advice}"
        yield Finding(text, blocks=False)
