"""What the login side of Kubernetes and of ssh have in common."""

import os
import re
import secrets
import time
from abc import abstractmethod
from collections.abc import Iterator
from fnmatch import fnmatchcase

from seatrial.backends.base import Backend, Request, Resources
from seatrial.backends.gang.ending import Explanation, ending_of, is_quiet
from seatrial.backends.gang.records import JobFolder, Order, Progress
from seatrial.backends.gang.wire import SECRET_VARIABLE
from seatrial.config.gang import GangSettings
from seatrial.config.settings import Settings
from seatrial.inputs.caches import without_token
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


def _is_open(folder: JobFolder) -> bool:
    return folder.order_file.exists() and not folder.ending_file.exists()


class GangBackend(Backend):
    def __init__(self, settings: Settings, section: GangSettings) -> None:
        super().__init__(settings)
        self._section, self.poll_seconds = section, section.poll_seconds
        self._since: dict[object, float] = {}

    def seconds_in(self, *phase: object) -> float:
        """Return how long ago this was first called with these arguments."""
        return time.monotonic() - self._since.setdefault(phase, time.monotonic())

    def forget(self, *phase: object) -> None:
        self._since.pop(phase, None)

    def transcoding_resources(self) -> Resources:
        return Resources(1, 0, self._section.transcode_cpus, self._section.transcode_time, training=False)

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        container = self.settings.site.container
        if container and container.chosen_runtime == "pyxis":
            return ["Pyxis needs Slurm. Remove `site.container`, or give it an image for Apptainer."]
        return []

    def job_variables(self) -> dict[str, str]:
        """Return a new secret for a job, and the user's variables that it gets. They are never stored."""
        patterns = (*EXPORTED, *self._section.export)
        exported = {k: v for k, v in os.environ.items() if any(fnmatchcase(k, each) for each in patterns)}
        return without_token(exported) | {SECRET_VARIABLE: secrets.token_hex(32)}

    def new_folder(self, request: Request, place: dict[str, str], join_seconds: float) -> JobFolder:
        folder = JobFolder(request.folder / job_name(request.token, os.urandom(2).hex()))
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
        return next(filter(_is_open, map(JobFolder, request.folder.glob(f"{_PREFIX}*/"))), None)

    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        """Keep each ending in the job's folder, since what it was read from is removed."""
        folders = [JobFolder(request.folder / job.id) for job, request in jobs.items()]
        looks = {folder: folder.progress() for folder in filter(_is_open, folders)}
        quiet = {folder: progress for folder, progress in looks.items() if is_quiet(folder, progress)}
        for folder, why in self.conclude(quiet):
            if why.detail:
                with folder.log.open("a") as log:
                    print(why.detail, file=log)
            ending_of(folder, quiet[folder], why).save(folder.ending_file)
        done = [folder for folder in folders if not _is_open(folder)]
        return {folder.path.name: Ending.find(folder.ending_file) or Ending() for folder in done}

    @abstractmethod
    def conclude(self, jobs: dict[JobFolder, Progress]) -> Iterator[tuple[JobFolder, Explanation]]:
        """Say why each job ended, and remove what it leaves behind. Leave out one that is not final yet."""
