"""Following any number of jobs on one back end, at a cost that does not grow with their number."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from seatrial.backends.base import Backend, NoAnswerError, NotSubmittedError, QueueFullError, Request
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

log = logging.getLogger(__name__)

SUBMISSIONS_AT_ONCE = 4
"""A submission can be a process of 100 MB."""
SHORTEST_PAUSE_SECONDS = 10
"""Seconds between two rounds of a poll and a collection, unless the back end's `poll_seconds` is lower."""
PATIENCE_SECONDS = 1800
"""Seconds for which a back end may give no answer, or no final ending, before the command gives up."""
_EXIT_SECONDS = 2
"""How long a job takes to leave the queue after its supervisor has finished."""
_FRESH_SECONDS = 60
"""For how long after a submission polls come at the shortest pause, to catch a job that fails at once."""


class Ended(NamedTuple):
    request: Request
    job: Job | None
    ending: Ending
    refusal: str = ""
    """Why the job was not submitted."""


@dataclass
class _Followed:
    request: Request
    is_ending: Callable[[], bool]
    job: Job | None = None
    send: Callable[[], Job] | None = None
    submission: Future[Job] | None = None
    """None while a job that was deferred waits for its next try."""
    failing_since: float | None = None
    cancelled: bool = False
    ending_since: float | None = None
    gone_since: float | None = None


class Tracker:
    """`is_ending` tells, without asking the scheduler, that a job has done its work and is about to exit."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._followed: list[_Followed] = []
        self._pool = ThreadPoolExecutor(SUBMISSIONS_AT_ONCE)
        self._answered_at = self._added_at = time.monotonic()
        self._asked_at = self._files_read_at = self._deferred_at = -float("inf")
        self._last_warning = ""

    def __len__(self) -> int:
        return len(self._followed)

    @property
    def has_room(self) -> bool:
        """Whether a submission would start at once, with none deferred before it."""
        unsent = [each for each in self._followed if each.job is None]
        return len(unsent) < SUBMISSIONS_AT_ONCE and all(each.failing_since is None for each in unsent)

    def submit(
        self, request: Request, is_ending: Callable[[], bool], submitted: Callable[[Job], None]
    ) -> None:
        """Submit in the background, and call `submitted` as soon as the job has an id."""

        def send() -> Job:
            job = self.backend.submit(request)
            submitted(job)
            return job

        self._add(_Followed(request, is_ending, send=send, submission=self._pool.submit(send)))

    def adopt(self, request: Request, is_ending: Callable[[], bool], job: Job) -> None:
        self.backend.adopt(request)
        self._add(_Followed(request, is_ending, job))

    def _add(self, followed: _Followed) -> None:
        self._added_at = time.monotonic()
        if not self._followed:
            self._answered_at = self._added_at
        self._followed.append(followed)

    def cancel(self, before: Callable[[Request], None] = lambda request: None) -> None:
        """Cancel each job once. One that is ending by itself is left, since its result would be lost."""
        for each in self._followed:
            if not (each.job or each.submission or each.cancelled):
                before(each.request)
                each.cancelled = True
            elif each.job and not (each.cancelled or each.gone_since or each.is_ending()):
                before(each.request)
                try:
                    self.backend.cancel(each.job)
                    each.cancelled, self._asked_at = True, -float("inf")
                except NoAnswerError as error:
                    self._warn(f"{error}; `{self.backend.cancel_command(each.job)}` ends the job")
                    return

    def advance(self) -> list[Ended]:
        """Return the jobs that have ended since the last call. Call it often; it asks only when due."""
        ended = [refused for each in self._followed if (refused := self._take_submission(each))]
        if self._is_due(now := time.monotonic()):
            self._asked_at = now
            try:
                ended += self._ask(now)
                self._answered_at = now
            except NoAnswerError as error:
                if now - self._answered_at > PATIENCE_SECONDS:
                    raise NoAnswerError(f"{error}\nThe jobs go on. Run again to pick them up.") from None
                self._warn(f"{error}; asking again")
        done = {each.request.token for each in ended}
        self._followed = [each for each in self._followed if each.request.token not in done]
        return ended

    def _warn(self, text: str) -> None:
        if text != self._last_warning:
            log.warning("warning: %s", text)
        self._last_warning = text

    def _take_submission(self, each: _Followed) -> Ended | None:
        """Note a submission's result, or repeat one that was deferred. Return a refusal as an end."""
        now = time.monotonic()
        if each.job or not each.send:
            return None
        if each.submission is None:
            if each.cancelled:
                return Ended(each.request, None, Ending(), "it was never submitted")
            if now - self._deferred_at >= self.backend.poll_seconds:
                each.submission, self._deferred_at = self._pool.submit(each.send), now
        elif each.submission.done():
            try:
                each.job, self._deferred_at = each.submission.result(), -float("inf")
            except (NotSubmittedError, NoAnswerError, QueueFullError) as error:
                # A full queue is waited for without end.
                since = now if isinstance(error, QueueFullError) else each.failing_since or now
                if isinstance(error, NotSubmittedError) or now - since > PATIENCE_SECONDS:
                    return Ended(each.request, None, Ending(), str(error))
                each.submission, each.failing_since, self._deferred_at = None, since, now
                self._warn(f"{error}; submitting again later")
        return None

    def _is_due(self, now: float) -> bool:
        """Tell whether to poll now: seldom while all jobs train, and soon when one starts or ends."""
        jobs, longest = [each for each in self._followed if each.job], self.backend.poll_seconds
        if any(each.cancelled for each in jobs):
            longest = min(longest, 1)  # the user is waiting at the terminal
        if not jobs or now - self._asked_at < min(longest, SHORTEST_PAUSE_SECONDS):
            return False
        if now - self._asked_at >= longest or now - self._added_at < _FRESH_SECONDS:
            return True
        if now - self._files_read_at > len(jobs) / 100:  # `is_ending` reads a file: at most 100 a second
            self._files_read_at = now
            for each in jobs:
                each.ending_since = each.ending_since or (now if each.is_ending() else None)
        return any(each.gone_since or now - (each.ending_since or now) > _EXIT_SECONDS for each in jobs)

    def _ask(self, now: float) -> list[Ended]:
        followed = {each.job: each for each in self._followed if each.job}
        alive = self.backend.poll(list(followed))
        gone = {job: each.request for job, each in followed.items() if job.id not in alive}
        endings = self.backend.collect(gone) if gone else {}
        for job, each in followed.items():
            each.gone_since = None if job.id in alive else each.gone_since or now
            if job.id not in endings and now - (each.gone_since or now) > PATIENCE_SECONDS:
                endings[job.id] = Ending()  # the scheduler has lost it, which leaves the job's own record
        return [Ended(request, job, endings[job.id]) for job, request in gone.items() if job.id in endings]
