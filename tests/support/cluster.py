"""Commands inside a test cluster."""

import shlex
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from tests.support.project import ROOT, until


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.script = ["env", f"SEATRIAL_CLUSTER={folder}", str(ROOT / "scripts/cluster")]
        self.prefix = [*self.script, "run"]

    def __call__(self, *command):
        return subprocess.run(
            [*self.prefix, *command], check=True, capture_output=True, text=True
        ).stdout.strip()

    def queue(self):
        """The state of each job that waits or runs. One that Slurm is still clearing away is left out."""
        rows = self("squeue", "--noheader", "--states=PENDING,CONFIGURING,RUNNING", "--format=%i %T")
        return dict(map(str.split, rows.splitlines()))

    def accounted(self, job, fields):
        """What sacct says of a job, once word of its end has reached it."""
        until(lambda: self("sacct", "-nXP", "-j", job, "-o", "End")[:1].isdigit())
        return self("sacct", "-nXP", "-j", job, "-o", fields)

    def reset(self):
        """Leave no job, and every node and the partition ready for the next."""
        if jobs := self.queue():
            self("scancel", *jobs)
        if down := self("sinfo", "--noheader", "--partition=main", "--states=down,drain", "--format=%N"):
            self("scontrol", "update", f"node={down}", "state=resume")
        self("scontrol", "update", "partition=main", "state=up")
        until(lambda: not self("squeue", "--noheader"))

    @cached_property
    def commands(self):
        """A folder for PATH, through which a process outside the cluster can call Slurm's commands."""
        folder = self.folder / "commands"
        folder.mkdir()
        for name in ("sbatch", "squeue", "sacct", "sacctmgr", "scancel", "scontrol", "sinfo", "sshare"):
            real = shutil.which(name)
            inside = f'[ -z "$SLURM_JOB_ID" ] || exec {real} "$@"'
            (folder / name).write_text(f'#!/bin/sh\n{inside}\nexec {shlex.join(self.prefix)} {real} "$@"\n')
            (folder / name).chmod(0o755)
        return folder
