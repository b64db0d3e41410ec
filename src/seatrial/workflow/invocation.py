"""What a running command, its steps and `seatrial cancel` tell each other, through the results."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from seatrial import owned
from seatrial.config.load import LAST_SOURCES, Sources
from seatrial.records import Record
from seatrial.runs.results_folder import holding_results, reserve_results, sharers

_SET_BY_SNAKEMAKE = (
    *("OMP_NUM_THREADS", "GOTO_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "TMPDIR", "TMP", "TEMPDIR", "TEMP"),
)


def remember(sources: Sources) -> None:
    """Save a command's config as the one that `status`, `retry` and the others take by default."""
    if Sources.cached(LAST_SOURCES) is None:
        owned.adopt(LAST_SOURCES)  # the folder has Seatrial's name, so even a damaged file there is ours
    sources.save(LAST_SOURCES)


class _Command(Record):
    pid: int
    trains: bool
    """Whether it goes beyond staging."""
    quiet: bool = False
    """Whether it has the quiet display."""
    variables: dict[str, str]


@dataclass(frozen=True)
class Invocation:
    results: Path
    own_folder: Path | None = None
    """For a command that shares the results folder with others."""

    @property
    def _folder(self) -> Path:
        return self.own_folder or self.results / ".command"

    @contextmanager
    def running(self, trains: bool = True, quiet: bool = False) -> Iterator[None]:
        """Hold the results folder for a command that stages or trains, and let `seatrial cancel` stop it."""
        with holding_results(self.results):
            self.open(trains, quiet)
            try:
                yield
            finally:
                self.close()

    def open(self, trains: bool, quiet: bool = False) -> None:
        reserve_results(self.results)
        if self.own_folder is None:
            owned.discard(self._folder)
        variables = {name: os.environ[name] for name in _SET_BY_SNAKEMAKE if name in os.environ}
        command = _Command(pid=os.getpid(), trains=trains, quiet=quiet, variables=variables)
        command.save(self._folder / "command.json")

    def close(self) -> None:
        # The command can end before its watcher has seen the order to cancel the jobs.
        if not self.was_told_to_stop:
            owned.discard(self._folder)

    @cached_property
    def command(self) -> _Command:
        return _Command.load(self._folder / "command.json")

    def restore_variables(self) -> None:
        """Undo what Snakemake sets for each rule, so that trainers inherit the user's own environment."""
        for name in _SET_BY_SNAKEMAKE:
            os.environ.pop(name, None)
        os.environ.update(self.command.variables)

    def interrupt(self) -> None:
        """Tell this command to stop; or, without a folder of its own, every command in the results folder."""
        for folder in [self.own_folder] if self.own_folder else [self._folder, *sharers(self.results)]:
            with suppress(OSError):
                (folder / "interrupted").touch()

    @property
    def was_told_to_stop(self) -> bool:
        """Whether Ctrl-C or `seatrial cancel` has interrupted the command."""
        return (self._folder / "interrupted").exists()

    def interrupted(self) -> bool:
        """Tell whether the user pressed Ctrl-C. If not, and Snakemake is gone, exit and leave the jobs."""
        if self.was_told_to_stop:
            return True
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.command.pid).status() != psutil.STATUS_ZOMBIE:
                return False
        raise SystemExit(1)

    def leave_message(self, name: str, text: str) -> None:
        """Leave a message for the command to print below all else. On a full disk, print it here."""
        try:
            owned.write(self._folder / "messages" / name, text)
        except OSError:
            print(text, file=sys.stderr)

    def messages(self) -> dict[str, str]:
        return {path.name: path.read_text() for path in sorted(self._folder.glob("messages/[!.]*"))}
