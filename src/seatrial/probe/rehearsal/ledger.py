"""The account of this process, as it grows and as it is written."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from . import errors, schema
from .dependence import Dependence, Source
from .stacks import Stack, frames_from, holders_in, is_trainers, place_of, torch_path

_OWN_USERS = ("/nn/parallel/", "/distributed/fsdp/", "/autograd/graph.py")
"""These parts of torch keep the answers to themselves, as weights, gradients and sizes that they compare."""
_PASSING_ON = (
    *("/distributed/distributed_c10d.py", "/distributed/c10d_logger.py", "/distributed/_functional"),
    *("/distributed/tensor/", "/autograd/function.py", "/_ops.py", "/_dynamo/", "/_compile.py"),
)
"""These hand an answer to their caller, and decide nothing by it."""
_OTHER_WORLDS = ("mpi4py.MPI", "horovod", "jax._src.distributed")


class RefusedError(RuntimeError):
    """No real back end would accept the collective."""


class Ledger:
    def __init__(self, folder: Path, options: schema.Options) -> None:
        self.options, self._folder = options, folder
        self.updates = self.backwards = self.batches = 0
        self.groups: dict[str, list[int]] = {}
        self.joined = self.lacked_a_message = False
        self.has_faked_numbers = False
        self.data_ended: Stack | None = None
        self.peak_gpu_bytes: int | None = None
        self._calls: list[schema.Call] = []
        self._sites: dict[tuple[str, Stack], int] = {}
        self._sources: dict[int, Source] = {}
        self._exit: tuple[BaseException | None, errors.Frames] | None = None
        self._lock = threading.RLock()

    def note(self, name: str, answers: Sequence[Any] | None = None, **fields: Any) -> None:
        """Record a call. `answers` are the tensors or lists that it fills with a faked answer to act on."""
        frames = frames_from(sys._getframe(1))
        own = _trainers(frames)
        in_torch = _torch_paths(frames[: frames.index(own[0])]) if own else []
        is_faked = (
            answers is not None and bool(own) and not any(path.startswith(_OWN_USERS) for path in in_torch)
        )
        with self._lock:
            site = self._site_of(name, own)
            if is_faked and site not in self._sources:
                holders = [holders_in(frame, answers) for frame in own] if answers else []
                is_read = not all(path.startswith(_PASSING_ON) for path in in_torch)
                self._sources[site] = Source(tuple(map(place_of, own)), holders, is_read)
            self._calls.append(schema.Call(name, site, self.updates, faked=is_faked, **fields))

    def note_machine(self, name: str) -> None:
        """Record that the trainer has asked about its machine, and a real rank might learn something else."""
        own = _trainers(frames_from(sys._getframe(1)))
        with self._lock:
            if own and (site := self._site_of(name, own)) not in self._sources:
                self._sources[site] = Source(tuple(map(place_of, own)), names_the_machine=True)
                self._calls.append(schema.Call(name, site, self.updates, faked=True))

    def note_end_of_data(self) -> None:
        self.data_ended = tuple(map(place_of, _trainers(frames_from(sys._getframe(1)))))

    def note_exit(self, caller: FrameType) -> None:
        """Record a call of `sys.exit` with an error code. The first is the one that tells why."""
        frames = [(frame, frame.f_lineno) for frame in frames_from(caller)]
        self._exit = self._exit or (sys.exc_info()[1], frames)

    def note_memory(self) -> None:
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized():
            self.peak_gpu_bytes = max(self.peak_gpu_bytes or 0, cuda.max_memory_reserved(0))

    def _site_of(self, name: str, frames: list[FrameType]) -> int:
        return self._sites.setdefault((name, tuple(map(place_of, frames))), len(self._sites))

    def end(self, ending: schema.Ending, doubt: str | None = None) -> NoReturn:
        """Write the account and leave at once. A signal could make the trainer save a checkpoint."""
        try:
            self.write(ending, doubt)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(0)

    def write(self, ending: schema.Ending, doubt: str | None = None) -> None:
        with suppress(RuntimeError):  # after a CUDA error
            self.note_memory()
        with self._lock:
            dependence = Dependence(dict(self._sources))
            stacks = [stack for _, stack in self._sites]
            *sites, data_ended = dependence.sites([*stacks, self.data_ended or ()])
            account = schema.Account(
                ending=ending,
                joined=self.joined,
                lacked_a_message=self.lacked_a_message,
                updates=self.updates,
                backwards=self.backwards,
                batches=self.batches,
                data_ended=data_ended if self.data_ended else None,
                groups=self.groups,
                calls=list(self._calls),
                sites=sites,
                peak_gpu_bytes=self.peak_gpu_bytes,
                **{"doubt": doubt or self._other_world(), **self._about_the_error(ending, dependence)},
            )
        path = self._folder / schema.ACCOUNT_FILE.format(process=os.getpid())
        path.with_suffix(".partial").write_text(json.dumps(account, default=vars))
        path.with_suffix(".partial").replace(path)

    def _other_world(self) -> str | None:
        name = None if self.joined else next(filter(sys.modules.__contains__, _OTHER_WORLDS), None)
        return name and f"it uses {name.partition('.')[0]}, and only torch.distributed is faked"

    def _about_the_error(self, ending: schema.Ending, dependence: Dependence) -> dict[str, Any]:
        """Return the account's fields on the exception or the exit that ended the process, if one did."""
        error, exit_frames = self._exit or (None, [])
        error = getattr(sys, "last_value", None) or error
        if ending != "exited" or not (error or exit_frames):
            return {}
        chain = errors.chain_of(error) if error else []
        failures = [errors.Failure(errors.frames_of(each), dependence) for each in chain]
        failures = failures or [errors.Failure(exit_frames, dependence, is_exit=True)]
        sites = [failure.site() for failure in failures]
        causes = {number for site in sites for number in site.decided_by + site.given}
        fields: dict[str, Any] = {"error": schema.Site(sites[-1].place, sorted(causes))}
        fields["sizing"] = dependence.sizing()
        fields["doubt_if_unnamed"] = failures[-1].doubt_if_unnamed(
            chain[-1] if chain else None, self.has_faked_numbers
        )
        fields["refusal"] = next((str(each) for each in chain if isinstance(each, RefusedError)), None)
        if doubt := (error and errors.lacks_a_peer(error)) or self._doubt_about_numbers(failures):
            fields["doubt"] = doubt
        return fields

    def _doubt_about_numbers(self, failures: list[errors.Failure]) -> str | None:
        with suppress(RuntimeError):  # after a CUDA error, or with no memory left, no tensor can be read
            if self.has_faked_numbers and any(failure.rests_on_numbers() for failure in failures):
                return errors.NUMBERS
        return None


def _trainers(frames: list[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if is_trainers(frame.f_code.co_filename)]


def _torch_paths(frames: list[FrameType]) -> list[str]:
    return [path for frame in frames if (path := torch_path(frame.f_code.co_filename))]
