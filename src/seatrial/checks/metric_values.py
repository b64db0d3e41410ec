"""A run's metrics, put together from its logs, its event files and its evaluation. Only `store` writes."""

from functools import cached_property
from pathlib import Path

from seatrial.checks.evaluation import RunEvaluation
from seatrial.config.base import nearest
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.files import source_digest, value_digest
from seatrial.records import Frozen, Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.scalars import SCALARS_FILE, Scalars, finite_or_none, scalars_of
from seatrial.runs.state import RunState

METRICS_FILE = "metrics.json"
_LONGEST_ECHO = 40


class Measured(Frozen):
    """What became of one metric. With neither values nor a flaw, it never appeared."""

    values: dict[int, float] = {}
    """The finite ones, in the order of their steps. The evaluation's is at the run's last step."""
    flaw: str = ""
    """Why there is no last value to judge, although the metric was or may have been reported."""
    hint: str = ""
    """Where it was looked for in vain."""
    in_training: bool = False
    """Whether the training reports it, and not only the evaluation."""

    @property
    def last(self) -> float | None:
        return None if self.flaw else next(reversed(self.values.values()), None)


class StoredMetrics(Record):
    """metrics.json. It stands until its `key` differs from the attempt's."""

    key: str = ""
    metrics: dict[str, Measured] = {}


_READ: dict[Path, StoredMetrics] = {}
"""By the attempt's folder. A command looks at the results many times before it may store anything."""


class RunMetrics:
    """The metrics that today's recipe declares, for one attempt at a run."""

    def __init__(self, state: RunState, judged: JudgedAttempt) -> None:
        self._plan, self._judged, self._attempt = state.plan, judged, judged.attempt
        self.declared = state.plan.recipe.metrics_of(state.run.experiment)
        self.evaluation = RunEvaluation(state, judged.attempt)

    @cached_property
    def measured(self) -> dict[str, Measured]:
        if not self.declared:
            return {}
        folder = self._attempt.folder
        known = _READ.get(folder) or StoredMetrics.cached(folder / METRICS_FILE)
        if known is None or known.key != self.key:
            known = StoredMetrics(key=self.key, metrics=self._measure())
        _READ[folder] = known
        return known.metrics

    def store(self) -> None:
        path = self._attempt.folder / METRICS_FILE
        if self.measured and (StoredMetrics.cached(path) or StoredMetrics()).key != self.key:
            StoredMetrics(key=self.key, metrics=self.measured).save(path)

    @cached_property
    def _evaluated(self) -> Attempt | None:
        made = self.evaluation.made
        return made.attempt if made and made.record.ending == "exited" else None

    @cached_property
    def key(self) -> str:
        """A digest of all that the values depend on."""
        files = [self._attempt.folder / SCALARS_FILE]
        if start := self._evaluated:
            files += [start.out, start.err, start.folder / SCALARS_FILE]
        sources = {name: [metric.pattern, metric.tensorboard] for name, metric in self.declared.items()}
        sizes = [path.stat().st_size if path.exists() else None for path in files]
        tokens = [each.spec.token for each in (self._attempt, self._evaluated) if each]
        evaluation = self.evaluation.wanted and self.evaluation.wanted.key
        return value_digest([source_digest("checks"), self._judged.key, sources, sizes, tokens, evaluation])

    def _measure(self) -> dict[str, Measured]:
        reads_events = any(metric.tensorboard for metric in self.declared.values())
        scalars = scalars_of(self._attempt, self._plan.settings.checkpoint_dir) if reads_events else Scalars()
        found = self._from(self._attempt.chain(), scalars)
        found = {
            name: each.model_copy(update={"in_training": bool(each.values or each.flaw)})
            for name, each in found.items()
        }
        if start := self._evaluated:
            evaluated = self._from([start], Scalars.cached(start.folder / SCALARS_FILE) or Scalars())
            found = {name: self._with_evaluation(found[name], evaluated[name]) for name in found}
        return found

    def _with_evaluation(self, training: Measured, evaluation: Measured) -> Measured:
        """The evaluation has the last word."""
        if evaluation.flaw:
            return training.model_copy(update={"flaw": evaluation.flaw})
        if evaluation.last is None:
            return training
        last_step = self._judged.judgement.iters
        earlier = {step: value for step, value in training.values.items() if step < last_step}
        return training.model_copy(update={"values": earlier | {last_step: evaluation.last}, "flaw": ""})

    def _from(self, starts: list[Attempt], scalars: Scalars) -> dict[str, Measured]:
        found = self._from_logs(starts)
        for name, metric in self.declared.items():
            if metric.tensorboard:
                found[name] = _from_scalars(scalars, metric.tensorboard)
        return {name: found[name] for name in self.declared}

    def _from_logs(self, starts: list[Attempt]) -> dict[str, Measured]:
        from seatrial.logs.metrics import MetricReader  # a rerun with nothing to do reads no log

        patterns = {name: metric.pattern for name, metric in self.declared.items() if metric.pattern}
        if not patterns:
            return {}
        reader = MetricReader(patterns, self._judged.log_format)
        for start in starts:
            record, spec = start.record(), start.spec
            variables = spec.log_variables | {"resumed_from": spec.resumed_from}
            for job in [*map(start.before_restart, range(1, record.restarts + 1)), start]:
                reader.read_job(job.out, job.err, variables, record.iters or self._judged.judgement.iters)
        found = dict.fromkeys(patterns, Measured(hint="No line of the logs matches its pattern."))
        for name, logged in reader.metrics.items():
            found[name] = _of(finite_or_none(logged.values), repr(logged.last_text[:_LONGEST_ECHO]))
        return found


def _from_scalars(scalars: Scalars, tag: str) -> Measured:
    values = scalars.values_of(tag)
    measured = _of(values, "NaN or infinite")
    # What lies behind the damage may have held a later value.
    if scalars.damaged:
        return measured.model_copy(update={"flaw": f"cannot be read: {scalars.damaged[0]}"})
    if values:
        return measured
    if not scalars.tags:
        return Measured(hint="The output folder has no event file with a scalar.")
    return Measured(hint=f"No event file has the tag {tag!r}. {nearest(tag, scalars.tags[:50])}")


def _of(values: dict[int, float | None], last_text: str) -> Measured:
    finite = {step: value for step, value in sorted(values.items()) if value is not None}
    if values and max(values) not in finite:
        return Measured(values=finite, flaw=f"is not a number: its last value is {last_text}")
    return Measured(values=finite)
