"""Time the reference trainer on two test hosts, on Kubernetes and over ssh. This needs root."""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

from seatrial.backends.gang.records import JobFolder
from seatrial.backends.kubernetes.api import Api
from seatrial.backends.kubernetes.status import read_statuses
from seatrial.runs.attempt import Attempt, RetryRequest
from tests.backends.gang import on_hosts
from tests.support.hosts import Hosts, running_hosts
from tests.support.project import Project, until

ROUNDS = 2
RUN = "E1-2gpu"


def timed_job(project: Project, hosts: Hosts, from_line: str = "") -> tuple[float, Path]:
    """Train once more. Return the attempt, and the seconds from its start, or from a line, to its release.

    On Kubernetes that is from its first container's start until the API server shows all pods as ended.
    Over ssh it is from before the first ssh until no host has a process of it.
    """
    earlier = sorted(project.results.glob(f"runs/{RUN}/0*"))
    if earlier:
        RetryRequest().save(Attempt(earlier[-1]).retry_file)
    attempt, pipeline = project.attempt(RUN, len(earlier) + 1), project.begin()
    folder = JobFolder(attempt / project.job_id(RUN, len(earlier) + 1))
    began = (attempt / "spec.json").stat().st_mtime
    if hosts.kind == "kubernetes":
        until(folder.started_file.exists)
        began = time.time() - max(map(age, hosts.processes(folder.path)))
    if from_line:
        until(lambda: project.logged(RUN, from_line, len(earlier) + 1))
        began = time.time()
    until(folder.end_file(0).exists)
    until(lambda: not hosts.processes(folder.path))
    if hosts.kind == "kubernetes":
        api, name = Api("", ""), folder.path.name
        until(lambda: not any(pod.is_live for pod in read_statuses(api, "jobs", [name])[name].pods))
    seconds = time.time() - began
    project.finish(pipeline)
    return seconds, attempt


def age(process: psutil.Process) -> float:
    """Return the seconds since a process began, without the rounding of the machine's boot time."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())


def bare_seconds(project: Project, hosts: Hosts, attempt: Path) -> float:
    """Time the attempt's own torchrun command and variables, once for each node, as plain processes."""
    scratch = tempfile.mkdtemp(dir=project.folder)
    variables = [
        line for line in (attempt / "environment.txt").read_text().splitlines() if "SEATRIAL" not in line
    ]
    variables += [f"{name}={shlex.quote(scratch)}" for name in ("TMPDIR", "IMAGINAIRE_OUTPUT_ROOT")]
    command = re.sub(r"--master-addr=\S+", "--master-addr=login", (attempt / "command.txt").read_text())
    script = "unset PYTHONDONTWRITEBYTECODE\n" + "".join(f"export {line}\n" for line in variables) + command
    began = time.time()
    nodes = [
        subprocess.Popen(
            [*hosts.script, "run", "bash", "-c", script.replace("--node-rank=0", f"--node-rank={rank}")],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for rank in (0, 1)
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    return time.time() - began


def overhead(project: Project, hosts: Hosts) -> None:
    """The probe is on. The resume trial is off, since bare torchrun makes no second start."""
    project.configure(floors=None, overrides=None, checks={"resume": "off"})
    pairs = []
    for _ in range(ROUNDS):
        seconds, attempt = timed_job(project, hosts)
        assert project.verdicts() == {RUN: "PASS"}
        pairs.append((seconds, bare_seconds(project, hosts, attempt)))
    shown = ", ".join(f"{ours:.1f} against {bare:.1f}" for ours, bare in pairs)
    extra = fmean(ours - bare for ours, bare in pairs)
    print(f"{hosts.kind}: seconds beyond bare torchrun: {extra:.1f}, of {shown} (target: at most 15)")


def release_after_a_crash(project: Project, hosts: Hosts) -> None:
    overrides = ["fault.kind=crash", "fault.rank=1", "fault.at_iter=5", "trainer.step_delay=0.2"]
    seconds, _ = timed_job(project.configure(floors=10_000, overrides=overrides), hosts, "Iteration 4:")
    assert project.verdicts() == {RUN: "exception"}
    print(f"{hosts.kind}: seconds from a crash until both nodes are free: {seconds:.1f} (target: at most 15)")


def main(kinds: list[str]) -> None:
    for kind in kinds:
        subprocess.run([*Hosts(kind, "").script, "install"], check=True)
        with tempfile.TemporaryDirectory() as folder, running_hosts(kind, folder) as hosts:
            project = on_hosts(Project.with_torch(Path(folder) / "work"), hosts, poll_seconds=2)
            project.configure(experiments="E1", backend=kind, waive="exit_barrier").validate("stage")
            with hosts.entered():
                release_after_a_crash(project, hosts)  # this also fills the bytecode cache for both sides
                overhead(project, hosts)


if __name__ == "__main__":
    main(sys.argv[1:] or ["kubernetes", "ssh"])
