"""The interfaces of a back end: its login side, and the view that a job has of its nodes."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, Job
from seatrial.runs.ending import Ending
from seatrial.runs.spec import Spec
from seatrial.secrets import is_secret, without_own_secrets


class NoAnswerError(InputError):
    """The scheduler did not answer. This must never be taken to mean that a job is gone."""


class NotSubmittedError(InputError):
    """The scheduler refused a job. The message has its own words."""


class QueueFullError(InputError):
    """The scheduler, or a pool of hosts, takes no more jobs until some have ended."""


class Resources(NamedTuple):
    nodes: int
    gpus_per_node: int
    cpus_per_node: int
    """0 asks for whole nodes."""
    minutes: int
    training: bool = True
    """False for a job that transcodes."""


def shareable(variables: Mapping[str, str], job: Resources) -> dict[str, str]:
    """Return those of the user's variables that a job may have.

    No job gets the secrets that are meant for Seatrial. A trainer may need the user's others, such as the key
    of its experiment tracker, while a job that transcodes needs none.
    """
    return {
        name: value
        for name, value in without_own_secrets(variables).items()
        if job.training or not is_secret(name, value)
    }


@dataclass(frozen=True)
class Request:
    """One command to run as one job, on the job's first node."""

    token: str
    """Unique to the job, which can be found by it."""
    folder: Path
    """Where the back end may keep files for the job."""
    command: list[str]
    resources: Resources

    @property
    def log(self) -> Path:
        """Where the job's own output is, at the latest once it has been collected."""
        return self.folder / "supervisor.log"

    @classmethod
    def for_attempt(cls, attempt: Attempt) -> Self:
        spec, shape = attempt.spec, attempt.spec.run.shape
        resources = Resources(shape.nodes, spec.gpus_per_node, spec.cpus_per_node, spec.minutes)
        return cls.supervising(attempt.folder, f"{spec.run.name}-{spec.token}", resources)

    @classmethod
    def supervising(cls, folder: Path, token: str, resources: Resources) -> Self:
        """Return the request for the job of the attempt in this folder."""
        return cls(token, folder, [sys.executable, "-m", "seatrial.job.supervisor", str(folder)], resources)


class JobState(NamedTuple):
    running: bool
    """False while the job waits in a queue."""
    text: str
    """In the scheduler's own words."""


class Backend(ABC):
    """Where jobs run, as the machine that runs the pipeline sees it. Several threads may call it."""

    poll_seconds: float
    """The longest pause between two polls."""
    launch_options: list[str] = []
    """Options for starting the agents, such as srun's. Each spec stores them for its allocation."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def resources(self, plan: Plan, run: Run) -> Resources:
        """Return what a run's job asks for."""
        shape, on_gpus = run.shape, plan.device == "gpu"
        cpus = shape.gpus_per_node * (plan.recipe.cpus_per_gpu if on_gpus else 1)
        gpus = plan.gpus_held(run) // shape.nodes if on_gpus else 0
        return Resources(shape.nodes, gpus, cpus, plan.minutes)

    def transcoding_resources(self) -> Resources | None:
        """Return what a transcoding job asks for, or None if the pipeline's own machine is to transcode."""
        return None

    def capacity(self, plan: Plan, cores: int) -> int | None:
        """Return how many ranks can run at once, or None if the back end has a queue of its own."""
        return None

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        """Say why this back end is the wrong place for these runs. This contacts no scheduler or host."""
        return []

    def check(self, plan: Plan, runs: list[Run]) -> Iterable[Finding]:
        """Find what would keep these runs' jobs from starting, without taking any GPU."""
        return []

    def ping(self, wanted: Resources) -> None:  # noqa: B027 (Slurm's own commands wait and try again)
        """Raise NoAnswerError at once if the back end is out of reach, for a job that no check precedes."""

    def adopt(self, request: Request) -> None:  # noqa: B027 (most back ends have nothing to do)
        """Prepare to follow a job that an earlier command submitted."""

    @abstractmethod
    def render(self, request: Request) -> str:
        """Return what `submit` would send, as text. This sends nothing."""

    @abstractmethod
    def submit(self, request: Request) -> Job:
        """Start the job, or return the live one with the same token.

        The job outlives this process, and gets only `shareable` variables. Raises NotSubmittedError if it is
        refused, and QueueFullError or NoAnswerError if the call is worth repeating later.
        """

    @abstractmethod
    def find(self, request: Request) -> Job | None:
        """Return the job with this token, if it is queued or running. Raises NoAnswerError.

        A back end that must clear up after its jobs also returns one that has yet to be collected.
        """

    @abstractmethod
    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        """Return by id the jobs that have not ended, with one query for all. Raises NoAnswerError.

        A back end with no queue of its own may also start the waiting jobs that it has submitted or adopted.
        """

    @abstractmethod
    def cancel(self, job: Job) -> None:
        """Signal this job to end, and no other, from any process. It may have ended already.

        Raises NoAnswerError.
        """

    @abstractmethod
    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        """Return by id how jobs that `poll` no longer lists have ended, and remove what they leave behind.

        A job whose ending is not final yet is left out, to be asked for again. Raises NoAnswerError.
        """

    @abstractmethod
    def cancel_command(self, job: Job) -> str:
        """Return the command with which a user would end this job."""


class Allocation(ABC):
    """The nodes that a job has, as its supervisor sees them. No method fails if the scheduler is silent."""

    deadline: float | None
    """The Unix time at which the job's time limit is reached."""
    ends_job: bool = True
    """Whether the scheduler kills the job when its time is up."""
    restarts_agents: bool = False
    """Whether the scheduler may replace a faulty node and start the agents again, after they have failed."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @staticmethod
    @abstractmethod
    def job_id() -> str:
        """Return the id of the job whose supervisor calls this, without asking the scheduler."""

    @staticmethod
    @abstractmethod
    def this_task() -> tuple[int, str]:
        """Return the number of the task whose agent calls this, and the name of its node."""

    @abstractmethod
    def address_of(self, node: str) -> str:
        """Return the address at which the job's other nodes reach this one; empty leaves it to the node."""

    def was_preempted(self) -> bool:
        """Tell whether the scheduler has chosen to take the nodes back, though it may not have yet."""
        return False

    def reserve_gpus(self, stack: ExitStack, given_up: Callable[[], bool]) -> None:  # noqa: B027
        """Wait for GPUs and hold them until `stack` closes, where no scheduler has done so."""

    @abstractmethod
    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        """Run `argv` once for each task, on its node. The options go to Popen.

        Each task gets what is written to the processes' standard input, and its output reaches theirs.
        """
