"""What the login side of Kubernetes and of ssh have in common."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from fnmatch import fnmatchcase

from seatrial import owned
from seatrial.backends.base import Backend, Request, Resources, shareable
from seatrial.backends.gang.ending import EndReason, ending_of, keepers_have_stopped
from seatrial.backends.gang.job_key import new_job_key
from seatrial.backends.gang.records import FolderSnapshot, JobFolder, Order
from seatrial.backends.gang.wire import KEY_VARIABLE
from seatrial.backends.timers import Timers
from seatrial.config.gang import GangSettings
from seatrial.config.settings import Settings
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

EXPORTED = ("WANDB_*", "NCCL_*", "GLOO_*", "FI_*", "TORCH_*", "PYTORCH_*")
_PREFIX = "seatrial-"


def job_name(token: str, suffix: str) -> str:
    """Return an id that is also a DNS label, with room for what Kubernetes adds for each pod."""
    return f"{_PREFIX}{re.sub('[^a-z0-9]+', '-', token.lower())[:32].strip('-')}-{suffix}"


def job_of(folder: JobFolder) -> Job:
    return Job(id=folder.path.name, folder=folder.path)


def open_folders(jobs: list[Job]) -> list[JobFolder]:
    """Return the folders of those jobs that have not been collected."""
    return list(filter(_is_open, (JobFolder(job.folder) for job in jobs if job.folder)))


def _job_folders(request: Request) -> list[JobFolder]:
    return [JobFolder(path) for path in request.folder.glob(f"{_PREFIX}*/")]


def _is_open(folder: JobFolder) -> bool:
    return folder.order_file.exists() and not folder.ending_file.exists()


class GangBackend(Backend):
    def __init__(self, settings: Settings, section: GangSettings) -> None:
        super().__init__(settings)
        self._section, self.poll_seconds = section, section.poll_seconds
        self.timers = Timers()

    def transcoding_resources(self) -> Resources:
        return Resources(1, 0, self._section.transcode_cpus, self._section.transcode_time, training=False)

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        container = self.settings.site.container
        if container and container.chosen_runtime == "pyxis":
            return ["Pyxis needs Slurm. Remove `site.container`, or give it an image for Apptainer."]
        return []

    def exported_variables(self, job: Resources) -> dict[str, str]:
        """Return the variables of the user's shell that a job gets."""
        patterns = (*EXPORTED, *self._section.export)
        return {
            name: value
            for name, value in shareable(os.environ, job).items()
            if any(fnmatchcase(name, pattern) for pattern in patterns)
        }

    def job_variables(self, job: Resources) -> dict[str, str]:
        """Return the exported variables and a new key for one job. They must not be stored."""
        return self.exported_variables(job) | {KEY_VARIABLE: new_job_key()}

    def new_folder(self, request: Request, place: dict[str, str], join_seconds: float) -> JobFolder:
        for earlier in _job_folders(request):
            earlier.adopt()  # the new job adds to the same log
        folder = JobFolder(owned.make_folder(request.folder / job_name(request.token, os.urandom(2).hex())))
        order = Order(
            command=request.command,
            nodes=request.resources.nodes,
            minutes=request.resources.minutes,
            join_seconds=join_seconds,
            lost_seconds=self._section.lost_seconds,
            place=place,
        )
        order.save(folder.order_file)
        return folder

    def open_folder(self, request: Request) -> JobFolder | None:
        """Return the folder of the request's job, unless it has none or has been collected."""
        return next(filter(_is_open, _job_folders(request)), None)

    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        """Keep each ending in the job's folder, since what it was read from is removed."""
        folders = [JobFolder(request.folder / job.id) for job, request in jobs.items()]
        snapshots = {folder: folder.snapshot() for folder in filter(_is_open, folders)}
        stopped = {folder: each for folder, each in snapshots.items() if keepers_have_stopped(folder, each)}
        for folder in stopped:
            folder.adopt()
        for folder, why in self.conclude(stopped):
            if why.detail:
                with owned.open_in_place(folder.log) as log:
                    log.write(f"{why.detail}\n".encode(errors="backslashreplace"))
            ending_of(folder, stopped[folder], why).save(folder.ending_file)
        done = [folder for folder in folders if not _is_open(folder)]
        return {folder.path.name: Ending.find(folder.ending_file) or Ending() for folder in done}

    @abstractmethod
    def conclude(self, jobs: dict[JobFolder, FolderSnapshot]) -> Iterator[tuple[JobFolder, EndReason]]:
        """Say why each job ended, and remove what it leaves behind. Leave out one that is not final yet."""
