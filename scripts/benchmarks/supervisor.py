"""What supervision costs, with the reference trainer on the test cluster. Needs root."""

import re
import shlex
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from statistics import fmean, median

from tests.support.cluster import Cluster
from tests.support.project import Project

STEPS = 100
ROUNDS = 3


def allocation(cluster: Cluster, job: str) -> tuple[datetime, datetime]:
    start, end = cluster("sacct", "-nXP", "-o", "Start,End", "-j", job).split("|")
    return datetime.fromisoformat(start), datetime.fromisoformat(end)


def step_seconds(log: Path) -> float:
    return fmean(float(time) for time in re.findall(r"Time: ([\d.]+)s", log.read_text())[5:])


def bare(project: Project, cluster: Cluster, attempt: Path) -> tuple[float, float]:
    """The attempt's own torchrun command and variables, as a plain batch job."""
    scratch = Path(tempfile.mkdtemp(dir=project.folder))
    script = scratch / "job.sh"
    variables = [
        line for line in (attempt / "environment.txt").read_text().splitlines() if "SLURM" not in line
    ]
    variables += [f"{name}={shlex.quote(str(scratch))}" for name in ("TMPDIR", "IMAGINAIRE_OUTPUT_ROOT")]
    exports = "".join(f"export {line}\n" for line in variables if not line.startswith("SEATRIAL"))
    script.write_text(f"#!/bin/bash\n{exports}{(attempt / 'command.txt').read_text()}")
    job = cluster(
        "env",
        "-u",
        "PYTHONDONTWRITEBYTECODE",
        "sbatch",
        "--parsable",
        "--wait",
        f"--output={scratch}/log",
        str(script),
    )
    start, end = allocation(cluster, job)
    return (end - start).total_seconds(), step_seconds(scratch / "log")


def overhead(project: Project, cluster: Cluster) -> None:
    extra, ratios = [], []
    project.run()
    for _ in range(ROUNDS):
        project.seatrial("retry", "--experiment", "E1", "--gpus", 1)
        run = project.runs()["E1-1gpu"]
        assert run["verdict"] == "PASS"
        attempt = project.results / run["folder"]
        seconds, step = bare(project, cluster, attempt)
        extra.append(run["elapsed_seconds"] - seconds)
        ratios.append(step_seconds(attempt / "job.out") / step)
    shown = ", ".join(f"{ratio:.3f}" for ratio in ratios)
    print(f"step time against bare torchrun: {median(ratios):.3f}x of {shown} (target: at most 1.01x)")
    print(f"allocation seconds beyond bare torchrun: {median(extra):.0f} of {extra} (target: at most 10)")


def release_after(fault: str, project: Project, cluster: Cluster) -> None:
    overrides = [f"fault.kind={fault}", "fault.rank=1", "fault.at_iter=5", "trainer.step_delay=0.2"]
    project.configure(gpus=2, gpus_per_node=1, floors=10_000, overrides=overrides).run()
    run = project.runs()["E1-2gpu"]
    log = (project.results / run["folder"] / "job.out").read_text()
    _, end = allocation(cluster, run["job_id"])
    last_good = re.search(r"\[([\d :-]+)\|.*Iteration 4:", log)
    assert last_good
    seconds = (end - datetime.fromisoformat(f"{end.year}-{last_good[1]}")).total_seconds()
    print(f"seconds from {run['cause']} to the release of two nodes: {seconds:.0f} (target: at most 15)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder) / "cluster")
        subprocess.run([*cluster.script, "start"], check=True)
        try:
            project = Project(Path(folder) / "work").configure(experiments="E1", floors=STEPS)
            project.configure(checks={"resume": "off"})  # a second start, which bare torchrun does not make
            # A step long enough for the log's hundredths of a second to resolve one per cent.
            project.configure(overrides=["dataloader_train.batch_size=8"]).use_cluster(cluster)
            overhead(project, cluster)
            for fault in ("nan", "crash"):
                release_after(fault, project, cluster)
        finally:
            subprocess.run([*cluster.script, "stop"], check=True)


if __name__ == "__main__":
    main()
