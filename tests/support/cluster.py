"""Commands inside a test cluster."""

import shlex
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from tests.support.project import ROOT


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.script = ["env", f"SEATRIAL_CLUSTER={folder}", str(ROOT / "scripts/cluster")]
        self.prefix = [*self.script, "run"]

    def __call__(self, *command):
        return subprocess.run(
            [*self.prefix, *command], check=True, capture_output=True, text=True
        ).stdout.strip()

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
