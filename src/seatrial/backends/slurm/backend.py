"""Submitting, following and collecting Slurm jobs, from the login node."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from seatrial.backends.base import Backend, JobState, NoAnswerError, Request, Resources
from seatrial.backends.slurm import submission
from seatrial.backends.slurm.commands import ask, queue, show_job
from seatrial.backends.slurm.options import JobOptions
from seatrial.backends.slurm.sacct import read_ending
from seatrial.backends.slurm.site import Site, refused_requests, shared_folders, unusable_settings
from seatrial.backends.slurm.submission import Submission, why_not_the_plugin
from seatrial.config.settings import Settings
from seatrial.config.site import Slurm
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

# Seconds. A job on a dead node can stay COMPLETING for a long time, and accounting lags behind the queue.
_COMPLETING_PATIENCE, _STEP_PATIENCE, _ACCOUNTING_PATIENCE = 60, 10, 20
_HEADER = "JobID|State|ExitCode|Elapsed|NodeList"


class SlurmBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.slurm = settings.slurm or Slurm()
        self.poll_seconds, self.launch_options = self.slurm.poll_seconds, self.slurm.srun
        self._since: dict[tuple[str, str], float] = {}

    @cached_property
    def site(self) -> Site:
        return Site.read(self.slurm)

    def _seconds_in(self, job_id: str, phase: str) -> float:
        """Return how long ago this job was first seen in this phase."""
        return time.monotonic() - self._since.setdefault((job_id, phase), time.monotonic())

    def _options(self, wanted: Resources) -> JobOptions:
        return JobOptions(self.slurm, wanted, self.site.has_gres)

    def _submission(self, request: Request) -> Submission:
        options = self._options(request.resources)
        return Submission(
            request, options, not why_not_the_plugin(options, request.folder, self.site.has_accounting)
        )

    def resources(self, plan: Plan, run: Run) -> Resources:
        """Take whole nodes with all their GPUs, since trainers pin ranks to the cores beside each GPU."""
        usual = super().resources(plan, run)
        cpus = self.slurm.cpus_per_task or (self.slurm.cpus_per_gpu or 0) * run.shape.gpus_per_node
        whole = self.slurm.exclusive and not cpus
        if self.slurm.exclusive is None and usual.gpus_per_node:
            # Without GRES, only a whole node keeps other jobs off our GPUs.
            whole = not self.site.has_gres or (not cpus and usual.gpus_per_node in self.site.gpus_per_node)
        return usual._replace(cpus_per_node=0 if whole else cpus or usual.cpus_per_node)

    def transcoding_resources(self) -> Resources:
        return Resources(1, 0, self.slurm.transcode_cpus, self.slurm.transcode_time, training=False)

    def check(self, plan: Plan, runs: list[Run]) -> Iterator[Finding]:
        unusable = list(unusable_settings(plan, self.slurm, self.site))
        options = {run.shape.gpus: self._options(self.resources(plan, run)) for run in runs}
        yield from unusable or refused_requests(options)
        yield from shared_folders(plan)
        for each in options.values():
            if reason := why_not_the_plugin(each, plan.settings.results_dir, self.site.has_accounting):
                yield Finding(
                    f"Jobs go through sbatch, since the executor plugin cannot serve {reason}.", blocks=False
                )

    def render(self, request: Request) -> str:
        job = self._submission(request)
        return f"{shlex.join(job.sbatch())} <<'END'\n{job.script()}END"

    def submit(self, request: Request) -> Job:
        return self.find(request) or Job(id=self._submission(request).submit())

    def adopt(self, request: Request) -> None:
        submission.refresh_workflow(request)

    def find(self, request: Request) -> Job | None:
        job_id = submission.find(request)
        return Job(id=job_id) if job_id else None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        ours, states = {job.id for job in jobs}, {}
        for job in (job for job in queue(tries=1) if job.id in ours):
            if job.state == "PENDING":
                states[job.id] = JobState(False, f"PENDING ({job.reason})")
            elif job.state != "COMPLETING" or self._seconds_in(job.id, job.state) < _COMPLETING_PATIENCE:
                states[job.id] = JobState(True, job.state)
        return states

    def cancel(self, job: Job) -> None:
        ask("scancel", job.id)

    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        rows = self._accounting([job.id for job in jobs])
        endings = {job.id: ending for job in jobs if (ending := self._final_ending(job.id, rows))}
        for job in (job for job in jobs if job.id in endings):
            submission.clear_up(jobs[job])
        return endings

    def _accounting(self, ids: list[str]) -> list[str]:
        if self.site.has_accounting:
            with suppress(NoAnswerError):
                columns = f"--format={_HEADER.replace('|', ',')}"
                return ask("sacct", f"--jobs={','.join(ids)}", "--parsable2", columns, tries=1).splitlines()
        return []

    def _final_ending(self, job_id: str, rows: list[str]) -> Ending | None:
        """Take sacct's word if it comes in time, or else the controller's, or else none."""
        own = [row for row in rows if row.startswith((f"{job_id}|", f"{job_id}."))]
        ending, waited = read_ending("\n".join([_HEADER, *own])), self._seconds_in(job_id, "gone")
        if ending.job and ending.job.kind != "unfinished":
            steps_open = any(step.kind == "unfinished" for step in ending.steps)
            return None if steps_open and waited < _STEP_PATIENCE else ending
        if self.site.has_accounting and waited < _ACCOUNTING_PATIENCE:
            return None
        if (job := show_job(job_id)) is None:
            return Ending()
        cells = [job.get(name, "") for name in ("JobId", "JobState", "ExitCode", "RunTime", "NodeList")]
        # The controller gives the signal that ended a job, where accounting says 0:0.
        cells[2] = "0:0" if cells[1] == "TIMEOUT" else cells[2]
        ending = read_ending(f"{_HEADER}\n{'|'.join(cells)}", "scontrol")
        return ending if ending.job and ending.job.kind != "unfinished" else None

    def cancel_command(self, job: Job) -> str:
        return f"scancel {job.id}"


BACKEND = SlurmBackend
