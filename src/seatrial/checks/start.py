"""The `start` check: the weights that a trainer loads are those with which it makes its first step."""

from dataclasses import dataclass

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage, trained_tensors
from seatrial.checks.evidence import NoEvidenceError
from seatrial.checks.outcomes import name_tensors, not_applicable, noted, passed
from seatrial.probe.schema import Loaded, ModelEnds
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted, some

_NAMED = 3
"""Tensors in a message."""


@dataclass(frozen=True)
class StartFacts:
    ranks: list[Process]


class StartCheck(Check[StartFacts]):
    name = "start"

    def gather(self, run: FinishedRun) -> StartFacts:
        run.evidence.require_listener("loads")
        ranks = run.evidence.require_listener("ends")
        if not ranks[0].all(ModelEnds):
            raise NoEvidenceError(f"What the run loaded was not recorded. {run.evidence.how_to_measure}")
        return StartFacts(ranks)

    def coverage(self, facts: StartFacts) -> Coverage:
        seen = {name for rank in facts.ranks for each in rank.all(ModelEnds)[:1] for name in each.ends.names}
        own = {name for rank in facts.ranks for name, info in rank.tensor_info.items() if info.root is None}
        sizes = trained_tensors(facts.ranks)
        return Coverage.of_tensors(seen | own, sizes)

    def decide(self, facts: StartFacts) -> CheckResult:
        if not any(rank.all(Loaded) for rank in facts.ranks):
            return not_applicable("The trainer loaded no weights.")
        from seatrial.checks.loaded_tensors import trace_origins  # it needs numpy

        found = trace_origins(facts.ranks)
        if not (found.loaded or found.replaced):
            return not_applicable("Nothing that the trainer loaded is a model's weights.")
        files = some(found.files, 1, "file")
        detail = f"The first step has {counted(len(found.loaded), 'tensor')} as loaded from {files}."
        if found.replaced:
            names = some(found.replaced, _NAMED, "tensor")
            detail += (
                f" But it has other values for {names}, while as many loaded tensors of their sizes, such as "
                f"{next(iter(found.replaced.values()))}, are nowhere in the model. Are they loaded under "
                "another prefix with strict=False, or initialised again?"
            )
        elif found.fresh and found.adapts_frozen_weights:
            return passed(f"{detail} Those are frozen, and {name_tensors(found.fresh)} are trained afresh.")
        if found.fresh:
            names = some(found.fresh, _NAMED, "tensor")
            detail += f" Nothing was loaded for {names}, which is right only for new or resized layers."
        return noted(detail) if found.replaced or found.fresh else passed(detail)
