"""Starting jobs on a pool of hosts, and following them through the shared folder."""

import atexit
import shlex
import shutil
import sys
import threading
from collections.abc import Iterator

from seatrial.backends.base import (
    JobState,
    NoAnswerError,
    NotSubmittedError,
    QueueFullError,
    Request,
    Resources,
)
from seatrial.backends.gang.backend import GangBackend, job_name, job_of, open_folders
from seatrial.backends.gang.ending import Explanation, explain
from seatrial.backends.gang.records import KEEPER, JobFolder, Progress
from seatrial.backends.ssh.openssh import HostRefusedError, on_each
from seatrial.backends.ssh.pool import Need, Pool, choose, other_users
from seatrial.backends.ssh.site import inspect_hosts, too_few_hosts
from seatrial.config.settings import Settings
from seatrial.config.ssh import Host, Ssh
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job

_JOIN_SECONDS = 120


class SshBackend(GangBackend):
    def __init__(self, settings: Settings) -> None:
        self.section = settings.ssh or Ssh()
        super().__init__(settings, self.section)
        self.pool = Pool(self.section)
        self._placing = threading.Lock()
        self._capacities: dict[Need, int] = {}

    def capacity(self, plan: Plan, cores: int) -> int:
        if all(host.gpus for host in self.pool.hosts):
            return sum(host.gpus or 0 for host in self.pool.hosts)
        need = Need.of(self.resources(plan, plan.runs[-1]))
        if need not in self._capacities:
            self._capacities[need] = sum(map(len, self.pool.look(need)[0].values()))
        return self._capacities[need]

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        hosts, problems = self.pool.hosts, super().refusals(plan, runs)
        if not hosts:
            return [*problems, "No host is named. Set `ssh.hosts` in the config, or export NODE_IP_LIST."]
        for wanted in dict.fromkeys(self.resources(plan, run) for run in runs):
            large = sum(host.gpus is None or host.gpus >= Need.of(wanted).wanted for host in hosts)
            problems += [too_few_hosts(wanted, large)] * (large < wanted.nodes)
        return problems

    def check(self, plan: Plan, runs: list[Run]) -> Iterator[Finding]:
        yield from map(Finding, self.refusals(plan, runs))
        if self.pool.hosts:
            largest = max(runs, key=lambda run: run.shape.gpus)
            yield from inspect_hosts(self.pool, plan, self.resources(plan, largest))

    def ping(self, wanted: Resources) -> None:
        answers = on_each(lambda host: self.pool.ssh.run(host.destination, ["true"]), self.pool.hosts)
        errors = [str(answer) for answer in answers.values() if isinstance(answer, NoAnswerError)]
        if errors and len(answers) - len(errors) < wanted.nodes:
            raise NoAnswerError("; ".join(errors))

    def render(self, request: Request) -> str:
        folder, nodes = request.folder / job_name(request.token, "ID"), request.resources.nodes
        keeper = shlex.join([sys.executable, "-EPm", KEEPER, str(folder), "INDEX", "HOST", "ADDRESS"])
        return (
            f"# On each of {nodes} host(s) with {Need.of(request.resources)} free, through "
            f"{shlex.join(self.pool.ssh.words('HOST'))}\n{keeper}\n"
            f"# The first of them then runs\n{shlex.join(request.command)}"
        )

    def submit(self, request: Request) -> Job:
        with self._placing:
            atexit.unregister(self.pool.ssh.close)
            atexit.register(self.pool.ssh.close)
            return self.find(request) or self._start(request, self._free_hosts(request))

    def _free_hosts(self, request: Request) -> list[Host]:
        need, count = Need.of(request.resources), request.resources.nodes
        slots, errors = self.pool.look(need)
        for host in slots:
            self.forget(host)
        if chosen := choose(slots, need, count):
            return chosen
        large = sum(len(each) >= need.wanted for each in slots.values())
        if large >= count:
            waiting = f"the pool has no {count} host(s) with {need} free"
            raise QueueFullError("; ".join([waiting, *other_users(slots)]))
        may_return = [
            host
            for host, error in errors.items()
            if not isinstance(error, HostRefusedError) and self.seconds_in(host) < self.section.lost_seconds
        ]
        words = "; ".join(map(str, errors.values())) or too_few_hosts(request.resources, large)
        raise NoAnswerError(words) if large + len(may_return) >= count else NotSubmittedError(words)

    def _start(self, request: Request, hosts: list[Host]) -> Job:
        """Start the first keeper last. Until it is there, nothing has begun that could not be taken back."""
        folder = self.new_folder(request, {"host": hosts[0].destination}, _JOIN_SECONDS)
        details = {"path": str(folder.path), "variables": self.job_variables()}

        def start(index: int) -> bool:
            need = Need.of(request.resources)
            return bool(self.pool.ask_for_slots(hosts[index], "start", need, index=index, **details))

        answers = on_each(start, range(1, len(hosts)))
        if all(answer is True for answer in answers.values()):
            folder.pulse_file.touch()
            answers = on_each(start, [0])
            # If the connection broke, the keeper may have started all the same. The next poll tells.
            if answers[0] and not isinstance(answers[0], HostRefusedError):
                return job_of(folder)
        folder.order_file.unlink()
        shutil.rmtree(folder.path, ignore_errors=True)  # the keepers that did start see this, and leave
        for error in (answer for answer in answers.values() if isinstance(answer, NoAnswerError)):
            raise NotSubmittedError(str(error)) if isinstance(error, HostRefusedError) else error
        raise QueueFullError("another job took the hosts first")

    def find(self, request: Request) -> Job | None:
        folder = self.open_folder(request)
        return job_of(folder) if folder else None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        """Read each job's folder. Only a host whose jobs show no pulse is asked, once for all of them."""
        looks = {folder: folder.progress() for folder in open_folders(jobs)}
        looks = {folder: progress for folder, progress in looks.items() if 0 not in progress.ends}
        silent: dict[str, list[str]] = {}
        for folder in (folder for folder, progress in looks.items() if not progress.has_pulse):
            silent.setdefault(folder.order.place["host"], []).append(str(folder.path))
        answers = on_each(lambda host: self.pool.ask(host, "alive", paths=silent[host]), silent)
        states = {}
        for folder, progress in looks.items():
            host, text = folder.order.place["host"], "RUNNING" if progress.started else "STARTING"
            keepers = [str(folder.path)] if progress.has_pulse else answers[host]
            if isinstance(keepers, NoAnswerError):
                # It is lost once the other hosts say so, or after a silence that we have watched ourselves.
                if progress.ends or self.seconds_in(folder, progress.pulse) > folder.order.lost_seconds:
                    continue
                text += f" ({host} does not answer)"
            elif str(folder.path) not in keepers:
                continue
            states[folder.path.name] = JobState(progress.started is not None, text)
        return states

    def cancel(self, job: Job) -> None:
        """The keepers look for the file each second, so this needs no connection."""
        for folder in open_folders([job]):
            folder.cancel_file.touch()

    def conclude(self, jobs: dict[JobFolder, Progress]) -> Iterator[tuple[JobFolder, Explanation]]:
        return ((folder, explain(folder, progress)) for folder, progress in jobs.items())

    def cancel_command(self, job: Job) -> str:
        return (
            shlex.join(["touch", str(JobFolder(job.folder).cancel_file)]) if job.folder else "seatrial cancel"
        )


BACKEND = SshBackend
