"""Submitting, following and collecting Slurm jobs, from the login node."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from seatrial.backends.base import Backend, JobState, NoAnswerError, Request, Resources
from seatrial.backends.slurm import submission
from seatrial.backends.slurm.commands import ask, queue
from seatrial.backends.slurm.options import JobOptions
from seatrial.backends.slurm.plugin import why_not_the_plugin
from seatrial.backends.slurm.sacct import COLUMNS, read_ending
from seatrial.backends.slurm.scontrol import exit_of, show_job
from seatrial.backends.slurm.site import SlurmSite, refused_requests, shared_folders, unusable_settings
from seatrial.backends.slurm.submission import Submission
from seatrial.backends.timers import Timers
from seatrial.config.settings import Settings
from seatrial.config.site import Slurm
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

_COMPLETING_SECONDS = 60
"""How long a job may be COMPLETING before it counts as ended. On a dead node that state can last hours."""
_ACCOUNTING_SECONDS = 20
"""How long to wait for a job's last row in accounting, which lags behind the queue."""
_STEP_ROWS_SECONDS = 10
"""How long to wait for the last rows of its steps, which lag behind the job's."""


class SlurmBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.slurm = settings.slurm or Slurm()
        self.poll_seconds, self.launch_options = self.slurm.poll_seconds, self.slurm.srun
        self._timers = Timers()

    @cached_property
    def site(self) -> SlurmSite:
        return SlurmSite.read(self.slurm)

    def _options(self, wanted: Resources) -> JobOptions:
        return JobOptions(self.slurm, wanted, self.site.has_gres)

    def _submission(self, request: Request) -> Submission:
        options = self._options(request.resources)
        obstacle = why_not_the_plugin(options, request.folder, self.site.has_accounting)
        return Submission(request, options, by_plugin=obstacle is None)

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

    def find(self, request: Request) -> Job | None:
        job_id = submission.find(request)
        return Job(id=job_id) if job_id else None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        ours, states = {job.id for job in jobs}, {}
        for job in (job for job in queue(tries=1) if job.id in ours):
            if job.state == "PENDING":
                states[job.id] = JobState(False, f"PENDING ({job.reason})")
            elif job.state != "COMPLETING" or self._timers.seconds(job.id, job.state) < _COMPLETING_SECONDS:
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
                columns = f"--format={','.join(COLUMNS)}"
                return ask("sacct", f"--jobs={','.join(ids)}", "--parsable2", columns, tries=1).splitlines()
        return []

    def _final_ending(self, job_id: str, rows: list[str]) -> Ending | None:
        """Return accounting's ending if it comes in time, and else the controller's. None means not yet."""
        own_rows = [row for row in rows if row.startswith((f"{job_id}|", f"{job_id}."))]
        ending = read_ending("\n".join(["|".join(COLUMNS), *own_rows]))
        waited = self._timers.seconds(job_id, "gone")
        if ending.job and ending.job.kind != "unfinished":
            steps_open = any(step.kind == "unfinished" for step in ending.steps)
            return None if steps_open and waited < _STEP_ROWS_SECONDS else ending
        if self.site.has_accounting and waited < _ACCOUNTING_SECONDS:
            return None
        if not (records := show_job(job_id, tries=2)):
            return Ending()
        row = exit_of(job_id, records[0])
        return None if row.kind == "unfinished" else Ending(job=row)

    def cancel_command(self, job: Job) -> str:
        return f"scancel {job.id}"


BACKEND = SlurmBackend
