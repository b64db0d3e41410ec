"""Several commands that each validate a commit, in one results folder at the same time.

They take turns at the results lock, and give it up only while they wait for jobs. So all that one of them
does to the folder or the cache happens as if it were alone. Each job is followed by one command, and any
other that needs the same run waits for its result.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from seatrial import owned
from seatrial.locks import is_held, try_lock
from seatrial.runs.attempt import Attempt
from seatrial.runs.results_folder import SHARER_LOCK, sharer_folder, sharers, taking_a_turn

_PAUSE_SECONDS = 0.2
"""Several times the interval at which a waiting command tries the lock, so that it gets its turn."""
_FOLLOWED = ".followed"


def is_followed(attempt: Attempt) -> bool:
    """Tell whether a command that shares the results folder is following an attempt's job."""
    return is_held(attempt.folder / _FOLLOWED)


class Turns:
    """This command's share of a results folder. It is made by `sharing_results`."""

    def __init__(self, results: Path) -> None:
        self.folder = sharer_folder(results, os.urandom(4).hex())
        self._results = results
        self._turn = ExitStack()
        self._followed: dict[Attempt, BaseFileLock] = {}

    @property
    def is_alone(self) -> bool:
        return sharers(self._results) == [self.folder]

    def pause(self) -> None:
        """Let the other commands have a turn."""
        self.end_turn()
        time.sleep(_PAUSE_SECONDS)
        self.begin_turn()

    def begin_turn(self) -> None:
        self._turn.enter_context(taking_a_turn(self._results))

    def end_turn(self) -> None:
        self._turn.close()

    def follow(self, attempt: Attempt) -> bool:
        """Become the command that follows an attempt's job. Return False if another is."""
        if attempt not in self._followed and (lock := try_lock(attempt.folder / _FOLLOWED)):
            self._followed[attempt] = lock
        return attempt in self._followed

    def let_go(self, attempt: Attempt) -> None:
        if lock := self._followed.pop(attempt, None):
            lock.release()


@contextmanager
def sharing_results(results: Path) -> Iterator[Turns]:
    """Wait for a turn, and keep out the commands that need the folder to themselves until the block ends."""
    turns = Turns(results)
    turns.begin_turn()
    try:
        turns.folder.mkdir(parents=True)
        with FileLock(turns.folder / SHARER_LOCK):
            yield turns
    finally:
        owned.discard(turns.folder)
        turns.end_turn()
