"""A run's evaluation: the one that its job made, or else the small job that makes it later."""

from functools import cached_property

from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.further_starts import RecordedStart, recorded_start
from seatrial.config.recipes import is_shipped
from seatrial.files import value_digest
from seatrial.plan.evaluation import EVALUATION, evaluation_alone, evaluation_starts
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import resume_point
from seatrial.runs.further_starts import START_FILE, StartRecord
from seatrial.runs.state import RunState
from seatrial.runs.verdict import Judgement


def failure_of(start: RecordedStart) -> Judgement | None:
    """Return the diagnosis of an evaluation that did not end well."""
    if start.record.ending == "exited":
        return None
    from seatrial.diagnosis.job import judge_chain  # a rerun with nothing to do judges nothing

    logs, spec = start.attempt, start.attempt.spec
    format = spec.logs.model_copy(update={"rank": None})
    return judge_chain([(logs.out, logs.err, Ending())], format=format, min_iters=0, waive=spec.waive)[0]


def says_nothing(start: RecordedStart) -> bool:
    """Tell whether an evaluation has failed through a fault of the cluster, or of ours."""
    failure = failure_of(start)
    return failure is not None and failure.blame in ("cluster", "seatrial")


class RunEvaluation:
    """The evaluation that today's recipe asks for, of one attempt at a run."""

    def __init__(self, state: RunState, attempt: Attempt) -> None:
        self._plan, self._run, self._attempt = state.plan, state.run, attempt
        self.wanted = next(iter(evaluation_starts(state.plan, state.run)), None)

    @cached_property
    def made(self) -> RecordedStart | None:
        return (self._in_the_runs_job or self._in_a_later_job) if self.wanted else None

    @property
    def later_job(self) -> Plan | None:
        """The job that has made it or can make it, unless the run's own job did."""
        if self.wanted is None or self._in_the_runs_job:
            return None
        return self._alone if self._in_a_later_job or not self.why_no_later_job else None

    @cached_property
    def why_no_later_job(self) -> str | None:
        settings, checks = self._plan.settings, self._attempt.spec.checks
        if resume_point(self._attempt, settings.checkpoint_dir) is None:
            return f"Its checkpoint is no longer kept. `{self._run.retry_command}` trains it again."
        predates_evaluations = checks is None or "metrics" not in checks.model_fields_set
        # An upgrade brings the shipped recipes' evaluations, and must start no job by itself.
        if predates_evaluations and is_shipped(settings.recipe) and not settings.expect:
            return (
                "It was trained before its recipe had one. With `expect` in the config, a small job makes it."
            )
        return None

    @cached_property
    def _in_the_runs_job(self) -> RecordedStart | None:
        assert self.wanted
        try:
            start = recorded_start(AttemptEvidence(self._attempt), self.wanted)
        except NoEvidenceError:
            return None
        return None if says_nothing(start) else start

    @cached_property
    def _in_a_later_job(self) -> RecordedStart | None:
        folder = run_folder(self._plan.settings.results_dir, self._alone.runs[0].name)
        for attempt in attempts_in(folder)[-1:]:
            record = StartRecord.cached(attempt.folder / EVALUATION / START_FILE)
            if record and attempt.record().outcome == "trained":
                return RecordedStart(record, Attempt(attempt.folder / EVALUATION))
        return None

    @cached_property
    def _alone(self) -> Plan:
        assert self.wanted
        key = value_digest([self._attempt.spec.token, self.wanted.key])
        return evaluation_alone(self._plan, self._run, self._attempt.number, key)
