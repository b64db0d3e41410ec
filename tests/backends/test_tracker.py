"""The tracker against a scripted back end and clock."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from seatrial.backends import tracker as module
from seatrial.backends.base import JobState, NoAnswerError, Request, Resources
from seatrial.backends.tracker import PATIENCE_SECONDS, Tracker
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending, Exit

DONE = Ending(job=Exit(job_id="0", state="COMPLETED", kind="completed", exit_code="0:0"))


class Scheduler:
    poll_seconds = 30

    def __init__(self, jobs, monkeypatch):
        self.now, self.calls, self.down = 0.0, 0, False
        self.queued, self.final, self.ending = {str(number) for number in range(jobs)}, set(), set()
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.tracker = Tracker(self)
        for name in self.queued:
            request = Request(name, Path(name), [], Resources(1, 0, 1, 1))
            self.tracker.adopt(request, lambda name=name: name in self.ending, Job(id=name))

    def adopt(self, request):
        pass

    def poll(self, jobs):
        self.calls += 1
        if self.down:
            raise NoAnswerError("timed out")
        return {job.id: JobState(True, "RUNNING") for job in jobs if job.id in self.queued}

    def collect(self, jobs):
        self.calls += 1
        return {job.id: DONE for job in jobs if job.id in self.final}

    def finish(self, name, final=True):
        self.queued.discard(name)
        self.ending.add(name)
        self.final |= {name} if final else set()

    def wait(self, seconds):
        ended = []
        for _ in range(seconds):
            self.now += 1
            ended += self.tracker.advance()
        return ended


@pytest.mark.parametrize("jobs", [1, 200])
def test_waiting_costs_two_calls_a_minute_for_any_number_of_jobs(jobs, monkeypatch):
    scheduler = Scheduler(jobs, monkeypatch)
    scheduler.wait(60)
    scheduler.calls = 0
    assert (scheduler.wait(600), scheduler.calls) == ([], 20)


def test_a_job_ending_each_second_costs_twelve_calls_a_minute_and_none_is_missed(monkeypatch):
    scheduler, ended = Scheduler(200, monkeypatch), []
    for number in range(180):
        scheduler.finish(str(number))
        ended += scheduler.wait(1)
    assert scheduler.calls <= 3 * 12
    assert len(ended + scheduler.wait(15)) == 180


def test_no_answer_is_never_taken_for_an_ended_job(monkeypatch):
    scheduler = Scheduler(1, monkeypatch)
    scheduler.down = True
    assert scheduler.wait(PATIENCE_SECONDS - 1) == []
    with pytest.raises(NoAnswerError, match="Run again to pick them up"):
        scheduler.wait(60)


def test_an_ending_that_is_not_final_is_waited_for(monkeypatch):
    scheduler = Scheduler(1, monkeypatch)
    scheduler.finish("0", final=False)
    assert scheduler.wait(300) == []
    scheduler.finish("0")
    assert [each.ending for each in scheduler.wait(10)] == [DONE]
