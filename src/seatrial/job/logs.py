"""The two logs of a start of the trainer, as the supervisor writes to them and reads them."""

import shutil
from collections.abc import Collection, Iterator

from seatrial import owned
from seatrial.job.follow import Follower, ScrubbingFollower
from seatrial.logs.lines import Stream
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Marker, Problem, marker_line


class Logs:
    def __init__(self, attempt: Attempt, secrets: Collection[str]) -> None:
        self.attempt, self._secrets = attempt, secrets
        self.out, self.err = owned.open_in_place(attempt.out), owned.open_in_place(attempt.err)
        self._followers = self._follow()
        self.has_problem = False
        """Whether the supervisor has marked a failure that it saw itself."""

    def _follow(self) -> dict[Stream, Follower]:
        return {
            "out": ScrubbingFollower(self.attempt.out, self._secrets),
            "err": ScrubbingFollower(self.attempt.err, self._secrets),
        }

    def mark(self, marker: Marker) -> None:
        unwritten = marker_line(marker)
        while unwritten:  # a full disk first takes a part, and fails only at the next write
            unwritten = unwritten[self.err.write(unwritten) :]
        self.has_problem |= isinstance(marker, Problem)

    def lines(self) -> Iterator[tuple[Stream, str]]:
        """Yield the lines that the logs have gained."""
        return ((stream, line) for stream, follower in self._followers.items() for line in follower.lines())

    def skip_to_end(self) -> None:
        """Pass over all that the logs hold so far."""
        while list(self.lines()) or self.behind:
            pass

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
            with owned.replacing(target) as partial, partial.open("xb") as copy, source.open("rb") as log:
                copy.write(head)
                shutil.copyfileobj(log, copy)

    def clear(self) -> None:
        """Empty the logs. No trainer may be running."""
        self.has_problem = False
        for path in (self.attempt.out, self.attempt.err):
            owned.open_in_place(path, truncate=True).close()
        for follower in self._followers.values():
            follower.close()
        self._followers = self._follow()

    def close(self) -> None:
        self.out.close()
        self.err.close()
        for follower in self._followers.values():
            follower.close()
