"""An attempt's two logs, as the supervisor writes to them and reads them."""

import shutil
from collections.abc import Iterator

from seatrial.files import replacing
from seatrial.job.follow import Follower
from seatrial.logs.lines import Stream
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Marker, Problem, marker_line


class Logs:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.out, self.err = attempt.out.open("ab", buffering=0), attempt.err.open("ab", buffering=0)
        self._followers = self._follow()
        self.problems = 0
        """How many the supervisor has marked."""

    def _follow(self) -> dict[Stream, Follower]:
        return {"out": Follower(self.attempt.out), "err": Follower(self.attempt.err)}

    def mark(self, marker: Marker) -> None:
        self.err.write(marker_line(marker))
        self.problems += isinstance(marker, Problem)

    def lines(self) -> Iterator[tuple[Stream, str]]:
        """Yield what the logs have gained."""
        return ((stream, line) for stream, follower in self._followers.items() for line in follower.lines())

    @property
    def behind(self) -> bool:
        """Whether more was waiting than `lines` last gave."""
        return any(follower.behind for follower in self._followers.values())

    def copy_to(self, other: Attempt, first: Marker) -> None:
        """Copy the logs into another folder, with a marker at the head of job.err."""
        for source, target, head in (
            (self.attempt.out, other.out, b""),
            (self.attempt.err, other.err, marker_line(first)),
        ):
            with replacing(target) as partial, partial.open("wb") as copy, source.open("rb") as log:
                copy.write(head)
                shutil.copyfileobj(log, copy)

    def clear(self) -> None:
        """Empty the logs. No trainer may be running."""
        self.problems = 0
        for file in (self.out, self.err):
            file.truncate(0)
        for follower in self._followers.values():
            follower.close()
        self._followers = self._follow()

    def close(self) -> None:
        self.out.close()
        self.err.close()
        for follower in self._followers.values():
            follower.close()
