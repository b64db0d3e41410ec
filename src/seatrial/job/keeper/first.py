"""The first keeper: it joins the others, runs the job's command, and stops it if a node is taken away."""

import ctypes
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

from seatrial import owned
from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import BROKEN
from seatrial.backends.gang.records import STOP_SECONDS, JobFault, KeeperEnd, Member, Started
from seatrial.job.keeper.link import Link
from seatrial.job.keeper.node import TICK, Node, wait_until

_PR_SET_PDEATHSIG = 1
_WATCH_SECONDS = 1


class FirstKeeper:
    def __init__(self, node: Node) -> None:
        self.node, self.folder, self.order = node, node.folder, node.folder.order
        self.links: dict[int, Link] = {}
        self._members: dict[int, Member] = {0: Member.load(self.folder.member_file(0))}
        self._withdrawn = self.folder.is_withdrawn()
        threading.Thread(target=self._watch_folder, daemon=True).start()

    def run(self) -> KeeperEnd | None:
        """Run the job. Return None if signalled before it began: a replacement pod may still run it."""
        fault, code = self._join_all(), None
        if fault and fault.reason == "signal":
            return None
        if fault is None:
            code, fault = self._run_command()
        for link in self.links.values():
            link.send(wire.END)
        self.node.clear()
        wait_until(lambda: all(link.is_lost for link in self.links.values()), STOP_SECONDS)
        return KeeperEnd(time=time.time(), exit_code=code, fault=fault)

    def _watch_folder(self) -> None:
        """Touch the heartbeat file, and notice when the job is cancelled."""
        while True:
            with suppress(OSError):
                self.folder.heartbeat_file.touch()
            time.sleep(_WATCH_SECONDS)
            self._withdrawn = self._withdrawn or self.folder.is_withdrawn()

    def _own_fault(self) -> JobFault | None:
        if self._withdrawn or self.node.signalled:
            return JobFault(reason="cancelled" if self._withdrawn else "signal", index=0)
        return None

    def _join_all(self) -> JobFault | None:
        """Connect to every other keeper, or return what prevented it."""
        deadline = time.monotonic() + self.order.join_seconds
        while not (fault := self._own_fault()):
            self.links = {index: link for index, link in self.links.items() if not link.is_lost}
            missing = [index for index in range(1, self.order.nodes) if index not in self.links]
            if not missing:
                break
            if not self._join(missing[0]):
                if time.monotonic() > deadline:
                    began = self.folder.member_file(missing[0]).exists()
                    return JobFault(reason="unreachable" if began else "absent", index=missing[0])
                time.sleep(2 * TICK)
        return fault

    def _join(self, index: int) -> bool:
        with suppress(*BROKEN):
            if member := Member.cached(self.folder.member_file(index)):
                connection = self.node.credentials.connect(member.address, member.port)
                connection.send(wire.JOIN)
                self.links[index], self._members[index] = Link(connection, self.order.lost_seconds), member
        return index in self.links

    def _start(self) -> subprocess.Popen[bytes]:
        members = list[Member]()
        for index, member in sorted(self._members.items()):
            # Pods may share a machine, and each needs a name of its own.
            is_taken = any(other.node == member.node for other in members)
            name = f"{member.node}_{index}" if is_taken else member.node
            members.append(member.model_copy(update={"node": name}))
        Started(time=time.time(), members=members).save(self.folder.started_file)
        for link in self.links.values():
            link.send(wire.START)
        ours = {wire.FOLDER_VARIABLE: str(self.folder.path), wire.KEY_VARIABLE: self.node.job_key}
        prctl = ctypes.CDLL(None).prctl
        with owned.open_in_place(self.folder.log) as log:
            return subprocess.Popen(
                self.order.command,
                env=os.environ | ours,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # The job counts as ended once this keeper has gone, so nothing may write its record then.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
            )

    def _run_command(self) -> tuple[int, JobFault | None]:
        command, deadline = self._start(), time.monotonic() + self.order.minutes * 60
        while not (fault := self._fault(deadline)) and command.poll() is None:
            time.sleep(TICK)
        if fault:
            command.terminate()
            with suppress(OSError):
                fault.save(self.folder.fault_file)
            wait_until(lambda: command.poll() is not None, STOP_SECONDS)
            command.kill()
        return command.wait(), fault

    def _fault(self, deadline: float) -> JobFault | None:
        if fault := self._own_fault():
            return fault
        for index, link in self.links.items():
            if link.is_lost or wire.SIGNALLED in link.received:
                return JobFault(reason="signal" if wire.SIGNALLED in link.received else "lost", index=index)
        return JobFault(reason="deadline", index=0) if time.monotonic() > deadline else None
