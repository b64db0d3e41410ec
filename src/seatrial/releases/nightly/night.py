"""One night: validate a branch's newest commit, and look into what newly fails."""

from seatrial import owned
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.plan.matrix import Plan, Run
from seatrial.releases.commits import CLUSTER_FAULT, NOT_AVAILABLE, CommitTrainer, UnfitCommitError
from seatrial.releases.nightly.inquiry import Inquiry
from seatrial.releases.nightly.records import BUILD, Branch, Failure, Night
from seatrial.releases.validating import Validated, of_commit, validate_commit
from seatrial.report.block import grade
from seatrial.report.comparison import side_by_side
from seatrial.report.files import COMPARISON_PAGE
from seatrial.report.page import comparison_page_text
from seatrial.report.staleness import report_key
from seatrial.report.tables import tally
from seatrial.runs.state import RunState
from seatrial.validation.retries import is_inconclusive, request_retry, runs_to_retry
from seatrial.validation.states import Validation

_DEFAULT_TRAININGS = 12
"""The default budget, in trainings that last until their time limit. They are enough for 256 commits."""


class Nightly:
    """`record` is what the earlier nights have left, and `budget` the GPU-hours for looking into failures."""

    def __init__(
        self, plan: Plan, trainer: CommitTrainer, name: str, record: Branch, budget: float | None
    ) -> None:
        self.commit = plan.refs.repository.resolve(name)
        self.plan, self.trainer, self.name = of_commit(plan, self.commit), trainer, name
        self.record, self.budget = record, budget
        self._limit: float | None = None

    def run(self) -> Branch:
        """Return the branch's record after this night. It is the very same if nothing has changed."""
        try:
            stored = self.trainer.validation_of(self.plan)
            if (
                not (self._retry_lost_runs(stored) or stored.pending)
                and report_key(stored) == self.record.key
            ):
                return self.record
            return self._after(validate_commit(self.trainer, self.plan, self.name))
        except UnfitCommitError as error:
            if error.cause in (CLUSTER_FAULT, NOT_AVAILABLE):
                raise InputError(f"{self.name} cannot be trained tonight.", *error.problems) from None
            return self._after_failed_build(error)

    def _retry_lost_runs(self, stored: Validation) -> bool:
        """Make the runs due again whose failure says nothing about the commit. Tell whether there are any."""
        failed = runs_to_retry(stored.planned, stored.further, even_passed=False)
        lost = list(filter(is_inconclusive, failed))
        for state in lost:
            request_retry(state)
        return bool(lost)

    def _after(self, validated: Validated) -> Branch:
        states, report = validated.validation.planned, validated.report
        failures = self._looked_into([state for state in states if _has_failed(state)])
        unjudged = [state for state in states if not (state.passed or _has_failed(state))]
        lines = [f"{tally(report)} {grade(report)}".strip(), *map(self._line, failures)]
        lines += [f"{state.run.name} has no verdict: {state.reason}" for state in unjudged if not failures]
        night = Night(
            commit=self.commit,
            outcome="PASS" if report.verdict == "PASS" else "NOT_RUN",
            failures=failures,
            metrics={run.name: run.metrics for run in report.runs if run.metrics},
            lines=lines + self._against_last_passed(validated),
            page=str(validated.folder / "report.html"),
        )
        passed = [BUILD, *(state.run.name for state in states if state.passed)]
        # The repeats that the inquiry has made are among what a later night sees.
        record = self._remembered(night, passed, report_key(self.trainer.validation_of(self.plan)))
        if report.verdict != "PASS":
            return record
        earlier = [each for each in record.passed if each.sha != self.commit]
        return record.model_copy(update={"passed": [report, *earlier[:1]]})

    def _after_failed_build(self, error: UnfitCommitError) -> Branch:
        key = value_digest([self.commit, error.cause])
        if key == self.record.key:
            return self.record
        failure = Failure(run=BUILD, cause=error.cause, summary=str(error), since=self.commit)
        failure = self._known(failure) or self._inquiry(self.plan.runs[0]).bisected(
            failure, self.record.passed_at.get(BUILD)
        )
        lines = ["The commit cannot be trained.", self._line(failure)]
        return self._remembered(
            Night(commit=self.commit, outcome="FAIL", failures=[failure], lines=lines), [], key
        )

    def _remembered(self, night: Night, passed: list[str], key: str) -> Branch:
        if night.failures:
            flaky = all(failure.flaky for failure in night.failures)
            night = night.model_copy(update={"outcome": "FLAKY" if flaky else "FAIL"})
        record, settled = self.record, {*passed, *(failure.run for failure in night.failures)}
        is_news = record.latest is None or _gist(night) != _gist(record.latest)
        changes = {
            "latest": night,
            "key": key,
            "failures": [each for each in record.failures if each.run not in settled] + night.failures,
            "passed_at": record.passed_at | dict.fromkeys(passed, self.commit),
            "unposted": [*record.unposted, night] if is_news else record.unposted,
        }
        return record.model_copy(update=changes)

    def _looked_into(self, failed: list[RunState]) -> list[Failure]:
        """Take the cheapest run first. A run that fails as one before it does is not looked into again."""
        failures: list[Failure] = []
        for state in sorted(failed, key=lambda each: (each.run.shape.gpus, each.run.floor)):
            cause = str(state.judgement and state.judgement.cause)
            failure = Failure(run=state.run.name, cause=cause, summary=state.reason, since=self.commit)
            alike = [
                each.run
                for each in failures
                if (each.cause, each.since) == (cause, self.commit) and not each.flaky
            ]
            if known := self._known(failure):
                failures.append(known)
            elif alike:
                failures.append(failure.model_copy(update={"finding": f"See {alike[0]}."}))
            else:
                failures.append(self._inquired(failure, state.run))
        return failures

    def _known(self, failure: Failure) -> Failure | None:
        """Return an earlier night's result for the same failure. A flaky one holds for one commit."""
        for known in self.record.failures:
            holds = not known.flaky or known.since == self.commit
            if (known.run, known.cause) == (failure.run, failure.cause) and holds:
                return known.model_copy(update={"summary": failure.summary})
        return None

    def _inquired(self, failure: Failure, run: Run) -> Failure:
        inquiry = self._inquiry(run)
        if inquiry.passes_when_repeated(failure.cause):
            finding = "It passed when it was trained again, so no commit is blamed."
            return failure.model_copy(update={"flaky": True, "finding": finding})
        for earlier in self.record.failures:
            if earlier.flaky and earlier.run == run.name and earlier.since != self.commit:
                inquiry.forget_flake(earlier.since)
        return inquiry.bisected(failure, self.record.passed_at.get(run.name))

    def _inquiry(self, run: Run) -> Inquiry:
        """The first inquiry of a night sets the limit that all of them share, within `max_gpu_hours`."""
        if self._limit is None:
            budget = (
                _DEFAULT_TRAININGS * self.plan.most_gpu_hours(run) if self.budget is None else self.budget
            )
            limit = sum(self.trainer.spent.values()) + budget
            self._limit = min(limit, self.plan.settings.max_gpu_hours or limit)
        return Inquiry.of(run, self.plan, self.trainer, self._limit)

    def _line(self, failure: Failure) -> str:
        if failure.since != self.commit:
            return f"{failure.run} still fails with {failure.cause}, as it has since {failure.since[:12]}."
        how = "is flaky, with" if failure.flaky else "newly fails with"
        return f"{failure.run} {how} {failure.cause}. {failure.finding} {failure.summary}"

    def _against_last_passed(self, validated: Validated) -> list[str]:
        """Write the page of the comparison beside the report, and return what it finds."""
        last = next((each for each in self.record.passed if each.sha != self.commit), None)
        if last is None:
            return []
        names, rule = (str(last.sha)[:12], self.commit[:12]), self.plan.settings.baseline or Tolerances()
        both = side_by_side(last, validated.report, names, rule, self.plan.refs)
        owned.write(validated.folder / COMPARISON_PAGE, comparison_page_text(both))
        lines = [f"Compared with {names[0]}, the last that passed. {both.change_summary}"]
        for pair in both.runs:
            beyond = [each.text for each in pair.comparison.differences if each.beyond]
            figures = [] if pair.comparison.state == "not_compared" else [pair.figures]
            lines.append(" ".join([f"{pair.run}: {pair.headline}.", *(beyond or figures)]))
        return lines


def _has_failed(state: RunState) -> bool:
    return state.judgement is not None and state.judgement.verdict == "FAIL" and not is_inconclusive(state)


def _gist(night: Night) -> object:
    """Return what must differ for a night to be posted. A changed config alone is no news."""
    return night.commit, night.outcome, [(each.run, each.cause, each.culprit) for each in night.failures]
