"""Starting the parts of the probe that the environment asks for. Each imports only what it needs."""

from __future__ import annotations

import atexit
import faulthandler
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from . import signals
from .imports import after_import


def _record_reads(folder: str) -> None:
    from . import reads

    reads.start(folder)


def _answer_requests_for_stacks(folder: str) -> None:
    """A signal handler needs no permission to ptrace, and works while another thread holds the GIL."""
    file = os.open(f"{folder}/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(signal.SIGRTMIN + 7, file)


def _count_loader_waits(folder: str) -> None:
    from . import loader_waits

    loader_waits.watch(Path(folder))


def _share_one_gpu(_: str) -> None:
    """NCCL refuses two ranks on one GPU unless it takes them for two hosts, which meet over loopback."""
    # A Ray actor may learn its rank long after it has started, so the host is not named for it.
    os.environ.update(NCCL_HOSTID=os.urandom(8).hex(), NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    if os.environ.get("RANK"):
        os.environ.update(LOCAL_RANK="0", SLURM_LOCALID="0")


def _fake_the_world(folder: str) -> None:
    from .rehearsal import startup

    startup.start(folder)


def _write_records(folder: str) -> None:
    from . import gloo_exit, schema
    from .records import Records

    given = json.loads(Path(folder, "options.json").read_bytes())
    known = {name: given[name] for name in schema.Options.__dataclass_fields__ if given.get(name) is not None}
    if "observer" in known:
        known["observer"] = schema.ObserverOptions(**known["observer"])
    options = schema.Options(**known)
    records = Records(Path(folder))
    # A rank's own children, such as loader workers, inherit its RANK.
    rank = os.environ.get("RANK")
    if rank and os.environ.get("SEATRIAL_PROBE_RANK") != rank:
        os.environ["SEATRIAL_PROBE_RANK"] = rank
        records.write(schema.RankStarted())
    atexit.register(gloo_exit.let_workers_finish)
    atexit.register(records.write_exit)

    def watch_training(torch: ModuleType) -> None:
        try:
            from .hooks import install

            if options.without_dropout:
                from .without_dropout import turn_dropout_off

                turn_dropout_off()
            install(records, options)
        except Exception as error:
            records.write_fault(f"{error!r} with torch {torch.__version__}")
        # Only a stack can tell a crash in the probe's own code from one in the trainer's. But a library
        # that handles these faults itself, as a Java runtime does, needs its handler in order to work.
        if not signals.is_handled(signal.SIGSEGV):
            faulthandler.enable(file=2, all_threads=False)

    if options.training:
        after_import("torch", watch_training)
    if options.observer:
        from . import observer

        observer.start(records, options.observer)


_PARTS: dict[str, Callable[[str], None]] = {
    "SEATRIAL_READS": _record_reads,
    "SEATRIAL_STACKS": _answer_requests_for_stacks,
    "SEATRIAL_LOADER_WAITS": _count_loader_waits,
    "SEATRIAL_SHARE_GPU": _share_one_gpu,
    "SEATRIAL_REHEARSAL": _fake_the_world,
    "SEATRIAL_PROBE": _write_records,
}


def start() -> None:
    for variable, start_part in _PARTS.items():
        if variable in os.environ:
            with suppress(Exception):
                start_part(os.environ[variable])
