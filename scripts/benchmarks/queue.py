"""What it costs the login node to queue 200 runs and to wait for them, on the test cluster. Needs root."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from scripts.benchmarks.toy import toy_project
from tests.support.cluster import Cluster

RUNS = 200
WAIT_SECONDS = 120
COMMANDS = ("squeue", "sacct", "scontrol", "sinfo", "sacctmgr", "sbatch", "scancel", "sshare")


def count_calls(folder: Path) -> Path:
    """Write stand-ins for Slurm's commands that note each call, and return the file of their notes."""
    folder.mkdir()
    for name in COMMANDS:
        script = f'#!/bin/sh\necho {name} >>"{folder}/calls"\nexec {shutil.which(name)} "$@"\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return folder / "calls"


def megabytes(pid: int) -> float:
    """Return the resident memory of a process and its descendants, shared pages counted for each."""
    total = 0
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6


def main() -> None:
    with toy_project(experiments=RUNS) as project:
        cluster = Cluster(project.folder.with_name("cluster"))
        subprocess.run([*cluster.script, "start"], check=True)
        try:
            project.use_cluster(cluster, poll_seconds=None)
            cluster("scontrol", "update", "partition=main", "state=down")
            calls = count_calls(project.folder.with_name("bin"))
            project.variables["PATH"] = f"{calls.parent}:{project.environment()['PATH']}"
            start, command, submitting = time.monotonic(), project.snakemake("report"), 0.0
            while len(list(project.results.glob("runs/*/001/job.json"))) < RUNS:
                assert command.poll() is None, command.log.read_text()
                submitting = max(submitting, megabytes(command.pid))
                time.sleep(0.2)
            seconds, before, waiting = time.monotonic() - start, len(calls.read_text().split()), 0.0
            for _ in range(WAIT_SECONDS):
                time.sleep(1)
                waiting = max(waiting, megabytes(command.pid))
            rate = (len(calls.read_text().split()) - before) * 60 / WAIT_SECONDS
            queued = len(cluster("squeue", "--noheader").splitlines())
            os.killpg(command.pid, signal.SIGINT)
            command.wait()
            left = len(cluster("squeue", "--noheader").splitlines())
        finally:
            subprocess.run([*cluster.script, "stop"], check=True)
    print(f"runs queued: {queued} in {seconds:.0f} s (target: {RUNS}); left after Ctrl-C: {left}")
    print(f"peak memory while submitting: {submitting:.0f} MB (target: under 1,000)")
    print(f"peak memory while waiting: {waiting:.0f} MB (target: at most 300)")
    print(f"scheduler calls a minute while waiting: {rate:.1f} (target: at most 12)")


if __name__ == "__main__":
    main()
