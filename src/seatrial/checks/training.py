"""The checks for silent bugs, applied to one attempt and kept beside it until their inputs change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seatrial.checks.outcomes import failed, not_measured, noted, passed, with_remedy
from seatrial.config.checks import CHECK_NAMES, Checks, Training
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.files import value_digest
from seatrial.records import Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.probe import Process, read_processes, read_ranks, training_ranks
from seatrial.runs.verdict import CheckResult


class StoredFindings(Record):
    key: str
    results: list[CheckResult]


@dataclass
class Measurements:
    """The checks' own modules are imported on use, since a rerun with nothing to do needs none."""

    judged: JudgedAttempt
    checks: Checks
    training: Training
    shapes: list[Attempt]
    """The attempts whose gradients can be compared, smallest shape first. One of them stands for this run."""
    why_no_resume: str | None

    def results(self) -> list[CheckResult]:
        judged, path = self.judged, self.judged.attempt.folder / "findings.json"
        given = [self.checks.model_dump(), self.training.model_dump(), self.why_no_resume]
        key = value_digest([judged.key, *given, [each.spec.token for each in self.shapes]])
        if (stored := StoredFindings.cached(path)) and stored.key == key:
            return stored.results
        results = [self._result(name) for name in CHECK_NAMES]
        if judged.store:
            StoredFindings(key=key, results=results).save(path)
        return results

    def _result(self, name: str) -> CheckResult:
        action, attempt = self.checks.action(name), self.judged.attempt
        if action == "off":
            result = not_measured("It is turned off in the config.")
        elif self.judged.judgement.verdict != "PASS":
            result = not_measured("The run failed before this could be judged.")
        else:
            result = self._measure(name)
        changes: dict[str, Any] = {"name": name}
        if result.status == "fail" and action == "warn":
            changes |= {"status": "note", "notes": [f"Warning: {result.detail}"]}
        elif result.status == "fail" and attempt.spec.checks is None:
            changes["notes"] = [
                f"An earlier Seatrial, which had no `{name}` check, let this run pass. "
                "Its stored evidence was judged again."
            ]
        return with_remedy(result.model_copy(update=changes))

    def _measure(self, name: str) -> CheckResult:
        try:
            result: CheckResult = getattr(self, f"_{name}")()
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # Records of a kind that we have never met must not cost the user the other checks.
            return not_measured(f"Seatrial could not make sense of this trainer's records ({error!r}).")
        return result

    @cached_property
    def _processes(self) -> list[Process]:
        return read_processes(self.judged.attempt.probe)

    @cached_property
    def _ranks(self) -> list[Process]:
        return training_ranks(self._processes)

    @cached_property
    def _blind(self) -> CheckResult | None:
        """Why the probe has nothing to tell, if that is so."""
        if not self.judged.attempt.spec.probed:
            return not_measured(f"The run was trained without the probe. {self._how_to_measure}")
        if fault := next((event for each in self._processes for event in each.events["fault"]), None):
            return not_measured(f"The probe gave up on this trainer: {fault['message']}.")
        if not self._ranks:
            return not_measured(
                "The probe saw no backward pass and no optimizer step of torch's in any process."
            )
        return None

    @property
    def _how_to_measure(self) -> str:
        return f"`{self.judged.attempt.spec.run.retry_command}` trains it again."

    def _checkpoint(self) -> CheckResult:
        from seatrial.checks.checkpoint import check_checkpoint
        from seatrial.runs.checkpoint_contents import contents_of

        attempt = self.judged.attempt
        return check_checkpoint(attempt.record(), contents_of(attempt, self.judged.store), self._ranks)

    def _updates(self) -> CheckResult:
        from seatrial.checks.updates import check_updates

        static = self._loss().cause == "static_loss"
        return self._blind or check_updates(self._ranks, static, self.judged.attempt.spec.resume is not None)

    def _replicas(self) -> CheckResult:
        from seatrial.checks.replicas import check_replicas

        return self._blind or check_replicas(self._ranks, self.judged.attempt.spec.run.shape)

    def _data(self) -> CheckResult:
        from seatrial.checks.data import check_data

        shape = self.judged.attempt.spec.run.shape
        return self._blind or check_data(self._ranks, shape, self.training.shared_batches)

    def _gradients(self) -> CheckResult:
        from seatrial.checks.gradients import FirstSteps, compare_gradients

        gpus = self.judged.attempt.spec.run.shape.gpus
        own = next((each for each in self.shapes if each.spec.run.shape.gpus == gpus), None)
        if self._blind and own in (None, self.judged.attempt):
            return self._blind
        if own is None or len(self.shapes) < 2:
            return not_measured(
                "It needs two shapes of this experiment that have trained. List another under `gpus`."
            )
        base, *larger = (
            FirstSteps(read_ranks(each.probe), each.spec.run.shape)
            for each in self.shapes[:1] + (self.shapes[1:2] if own == self.shapes[0] else [own])
        )
        if not (base.ranks and larger[0].ranks):
            return not_measured("The probe has no records of the other shape.")
        result = compare_gradients(larger[0], base, self.checks.gradients.tolerance)
        if own != self.shapes[0]:
            return result
        # The larger shape is the one that is blamed.
        detail = f"This is the reference for {larger[0].title}: {result.detail}"
        return {"pass": passed, "not_measured": not_measured}.get(result.status, noted)(detail)

    def _resume(self) -> CheckResult:
        from seatrial.checks.resume import CAUSE, check_resume

        attempt, judgement = self.judged.attempt, self.judged.judgement
        if judgement.restarted and attempt.spec.resume and not self._kept_weights():
            told = f"Told to resume from {attempt.spec.resume.path.name}"
            return failed(
                CAUSE,
                f"{told}, the trainer started again from step 0. Does the recipe's `launch.resume` reach it?",
            )
        if not attempt.spec.trials:
            if self.why_no_resume:
                return not_measured(self.why_no_resume)
            return not_measured(f"The run was trained without a resume trial. {self._how_to_measure}")
        return check_resume(attempt, self._ranks, self.training)

    def _kept_weights(self) -> bool:
        """Tell whether an extended attempt has taken up trained weights, though it counts afresh."""
        earlier = read_ranks(self.judged.attempt.chain()[-2].probe, first_only=True)
        saves = [
            each["sums"] for rank in earlier for each in rank.events["weights"] if each["when"] == "save"
        ]
        now = {each for rank in self._ranks[:1] for each in rank.start.get("sums", []) if each is not None}
        return bool(now) and any(now <= set(sums) for sums in saves)

    def _loss(self) -> CheckResult:
        from seatrial.checks.loss import check_loss

        rank = next(iter(self._ranks), None)
        return check_loss(self.judged.judgement, self.judged.columns, rank, self.checks.loss.rise)

    def _memory(self) -> CheckResult:
        from seatrial.checks.memory import check_memory

        return self._blind or check_memory(self._ranks, self.checks.memory.mb_per_step)
