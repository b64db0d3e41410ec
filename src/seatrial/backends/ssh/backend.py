"""Starting jobs on a pool of hosts, and following them through the shared folder."""

import atexit
import shlex
import sys
import threading
from collections.abc import Iterator

from seatrial import owned
from seatrial.backends.base import (
    JobState,
    NoAnswerError,
    NotSubmittedError,
    QueueFullError,
    Request,
    Resources,
)
from seatrial.backends.gang.backend import GangBackend, job_name, job_of, open_folders
from seatrial.backends.gang.ending import EndReason, explain
from seatrial.backends.gang.records import KEEPER, FolderSnapshot, JobFolder
from seatrial.backends.ssh.openssh import HostRefusedError, on_each
from seatrial.backends.ssh.pool import Need, Pool, choose, other_users
from seatrial.backends.ssh.site import inspect_hosts, too_few_hosts
from seatrial.config.settings import Settings
from seatrial.config.ssh import Host, Ssh
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.text import counted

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
            self._capacities[need] = sum(map(len, self.pool.slots(need)[0].values()))
        return self._capacities[need]

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        hosts, problems = self.pool.hosts, super().refusals(plan, runs)
        if not hosts:
            return [*problems, "No host is named. Set `ssh.hosts` in the config, or export NODE_IP_LIST."]
        for wanted in dict.fromkeys(self.resources(plan, run) for run in runs):
            large = sum(host.gpus is None or host.gpus >= Need.of(wanted).wanted for host in hosts)
            if large < wanted.nodes:
                problems.append(too_few_hosts(wanted, large))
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
            f"# On each of {counted(nodes, 'host')} with {Need.of(request.resources)} free, through "
            f"{shlex.join(self.pool.ssh.command('HOST'))}\n{keeper}\n"
            f"# The first of them then runs\n{shlex.join(request.command)}"
        )

    def submit(self, request: Request) -> Job:
        with self._placing:
            atexit.unregister(self.pool.ssh.close)
            atexit.register(self.pool.ssh.close)
            return self.find(request) or self._start(request, self._free_hosts(request))

    def _free_hosts(self, request: Request) -> list[Host]:
        need, count = Need.of(request.resources), request.resources.nodes
        slots, errors = self.pool.slots(need)
        for host in slots:
            self.timers.reset(host)
        if chosen := choose(slots, need, count):
            return chosen
        large = sum(len(each) >= need.wanted for each in slots.values())
        if large >= count:
            waiting = f"the pool does not have {counted(count, 'host')} with {need} free"
            raise QueueFullError("; ".join([waiting, *other_users(slots)]))
        may_return = [
            host
            for host, error in errors.items()
            if not isinstance(error, HostRefusedError)
            and self.timers.seconds(host) < self.section.lost_seconds
        ]
        words = "; ".join(map(str, errors.values())) or too_few_hosts(request.resources, large)
        raise NoAnswerError(words) if large + len(may_return) >= count else NotSubmittedError(words)

    def _start(self, request: Request, hosts: list[Host]) -> Job:
        """Start a keeper on each host. The first goes last, since the job can be withdrawn until it runs."""
        folder = self.new_folder(request, {"host": hosts[0].destination}, _JOIN_SECONDS)
        details = {"path": str(folder.path), "variables": self.job_variables(request.resources)}

        def start(index: int) -> bool:
            host, need = hosts[index], Need.of(request.resources)
            return bool(self.pool.ask_for_slots(host, "start", need, node=host.name, index=index, **details))

        answers = on_each(start, range(1, len(hosts)))
        if all(answer is True for answer in answers.values()):
            folder.heartbeat_file.touch()
            answers = on_each(start, [0])
            # If the connection broke, the keeper may have started all the same. The next poll tells.
            if answers[0] and not isinstance(answers[0], HostRefusedError):
                return job_of(folder)
        owned.remove(folder.order_file)  # the keepers that did start see this, and exit
        owned.discard(folder.path)
        for error in (answer for answer in answers.values() if isinstance(answer, NoAnswerError)):
            raise NotSubmittedError(str(error)) if isinstance(error, HostRefusedError) else error
        raise QueueFullError("another job took the hosts first")

    def find(self, request: Request) -> Job | None:
        folder = self.open_folder(request)
        return job_of(folder) if folder else None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        """Read each job's folder. Only a host whose jobs show no heartbeat is asked, once for all of them."""
        snapshots = {folder: folder.snapshot() for folder in open_folders(jobs)}
        unended = {folder: snapshot for folder, snapshot in snapshots.items() if 0 not in snapshot.ends}
        silent: dict[str, list[str]] = {}
        for folder, snapshot in unended.items():
            if not snapshot.has_heartbeat:
                silent.setdefault(folder.order.place["host"], []).append(str(folder.path))
        answers = on_each(lambda host: self.pool.ask(host, "alive", paths=silent[host]), silent)
        states = {}
        for folder, snapshot in unended.items():
            host = folder.order.place["host"]
            text = "RUNNING" if snapshot.started else "STARTING"
            alive = [str(folder.path)] if snapshot.has_heartbeat else answers[host]
            if isinstance(alive, NoAnswerError):
                # It is lost once the other hosts say so, or after a silence that we have timed ourselves.
                if (
                    snapshot.ends
                    or self.timers.seconds(folder, snapshot.heartbeat) > folder.order.lost_seconds
                ):
                    continue
                text += f" ({host} does not answer)"
            elif str(folder.path) not in alive:
                continue
            states[folder.path.name] = JobState(snapshot.started is not None, text)
        return states

    def cancel(self, job: Job) -> None:
        """The keepers look for the file each second, so this needs no connection."""
        for folder in open_folders([job]):
            folder.cancel_file.touch()

    def conclude(self, jobs: dict[JobFolder, FolderSnapshot]) -> Iterator[tuple[JobFolder, EndReason]]:
        return ((folder, explain(folder, snapshot)) for folder, snapshot in jobs.items())

    def cancel_command(self, job: Job) -> str:
        return (
            shlex.join(["touch", str(JobFolder(job.folder).cancel_file)]) if job.folder else "seatrial cancel"
        )


BACKEND = SshBackend
