"""Submitting, following and collecting Slurm jobs, from the login node."""

import shlex
import time
from collections.abc import Iterable

from seatrial.backends.base import Backend, JobState, Request, Resources
from seatrial.backends.slurm import site
from seatrial.backends.slurm.commands import ask, queue
from seatrial.backends.slurm.options import sbatch_options
from seatrial.backends.slurm.sacct import read_ending
from seatrial.backends.slurm.submission import Submission
from seatrial.config.settings import Settings
from seatrial.config.site import Slurm
from seatrial.findings import Finding, gather
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

# Seconds. A job on a dead node can stay COMPLETING for a long time, and its steps' rows can stay open.
_COMPLETING_PATIENCE, _STEP_PATIENCE = 60, 10


class SlurmBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.slurm = settings.slurm or Slurm()
        self.poll_seconds, self.launch_options = self.slurm.poll_seconds, self.slurm.srun
        self._since: dict[tuple[str, str], float] = {}

    def _seconds_in(self, job_id: str, phase: str) -> float:
        """Return how long ago this job was first seen in this phase."""
        return time.monotonic() - self._since.setdefault((job_id, phase), time.monotonic())

    def resources(self, plan: Plan, run: Run) -> Resources:
        usual = super().resources(plan, run)
        cpus = self.slurm.cpus_per_task or (self.slurm.cpus_per_gpu or 0) * run.shape.gpus_per_node
        return usual._replace(cpus_per_node=cpus or usual.cpus_per_node)

    def transcoding_resources(self) -> Resources:
        return Resources(1, 0, self.slurm.transcode_cpus, self.slurm.transcode_time, training=False)

    def check(self, plan: Plan, runs: list[Run]) -> Iterable[Finding]:
        options = {run.shape.gpus: sbatch_options(self.slurm, self.resources(plan, run)) for run in runs}
        return gather(lambda: site.refused_requests(options), lambda: site.shared_folders(plan))

    def render(self, request: Request) -> str:
        options = sbatch_options(self.slurm, request.resources)
        return shlex.join(["sbatch", *options, f"--wrap={shlex.join(request.command)}"])

    def submit(self, request: Request) -> Job:
        return self.find(request) or Job(id=Submission(self.slurm, request).submit())

    def adopt(self, request: Request) -> None:
        """Point a job that is still queued at this Seatrial, whose modules may have moved since."""
        submission = Submission(self.slurm, request)
        if submission.folder.exists():
            submission.write_workflow()

    def find(self, request: Request) -> Job | None:
        job_id = Submission(self.slurm, request).find()
        return Job(id=job_id) if job_id else None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        ours, states = {job.id for job in jobs}, {}
        for job in (job for job in queue() if job.id in ours):
            if job.state == "PENDING":
                states[job.id] = JobState(False, f"PENDING ({job.reason})")
            elif job.state != "COMPLETING" or self._seconds_in(job.id, job.state) < _COMPLETING_PATIENCE:
                states[job.id] = JobState(True, job.state)
        return states

    def cancel(self, job: Job) -> None:
        ask("scancel", job.id)

    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        """Ask sacct, whose database lags behind the queue."""
        ids = ",".join(job.id for job in jobs)
        table = ask("sacct", f"--jobs={ids}", "--parsable2", "--format=JobID,State,ExitCode,Elapsed,NodeList")
        header, *lines = table.splitlines() or [""]
        endings = {}
        for job, request in jobs.items():
            rows = [line for line in lines if line.startswith((f"{job.id}|", f"{job.id}."))]
            ending = read_ending("\n".join([header, *rows]))
            if ending.job is None or ending.job.kind == "unfinished":
                continue
            steps_open = any(step.kind == "unfinished" for step in ending.steps)
            if not steps_open or self._seconds_in(job.id, "ended") > _STEP_PATIENCE:
                Submission(self.slurm, request).clear_up()
                endings[job.id] = ending
        return endings

    def cancel_command(self, job: Job) -> str:
        return f"scancel {job.id}"


BACKEND = SlurmBackend
