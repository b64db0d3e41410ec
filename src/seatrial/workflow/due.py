"""Which of the rules' outputs are out of date. Content decides that, and never the files' times."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial.report.staleness import current_summary, report_key
from seatrial.validation.states import Validation
from seatrial.workflow.outputs import RECEIPT_STEPS, Outputs


@dataclass(frozen=True)
class Due:
    """This only reads, so that previews change nothing."""

    validation: Validation
    outputs: Outputs

    @cached_property
    def report_is_current(self) -> bool:
        return current_summary(self.outputs.results, report_key(self.validation)) is not None

    @property
    def report_may_stay(self) -> bool:
        """A report can be true and still list runs that are due, such as cancelled ones."""
        return self.report_is_current and not self.validation.pending

    @cached_property
    def runs(self) -> list[str]:
        """The planned runs to submit or to pick up."""
        return [state.run.name for state in self.validation.planned if state.pending]

    @cached_property
    def outdated(self) -> set[Path]:
        """The outputs, other than the report's files, that must be made again if they are needed."""
        validation, outputs = self.validation, self.outputs
        paths = {outputs.receipt(step) for step in RECEIPT_STEPS} | set(map(outputs.latest, self.runs))
        for state in validation.planned:
            if state.pending or not outputs.judgement_is_current(state):
                paths.add(outputs.judgement(state.run.name))
        if validation.pending:
            paths.add(outputs.training)
        if not self.report_may_stay:
            paths.add(outputs.verdicts)
        return paths

    def will_be_replaced(self, output: Path) -> bool:
        is_outdated_report = output in self.outputs.report and not self.report_may_stay
        return (output in self.outdated or is_outdated_report) and output.exists()
