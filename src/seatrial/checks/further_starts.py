"""Reading a further start's result, for the check that wanted it."""

from typing import NamedTuple

from seatrial.checks.evidence import AttemptEvidence, LostEvidenceError, NoEvidenceError
from seatrial.errors import InputError
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.further_starts import START_FILE, StartRecord
from seatrial.runs.planning_starts import planner_of
from seatrial.runs.verdict import Judgement


class RecordedStart(NamedTuple):
    record: StartRecord
    """Its ending is `trained`, `exited`, `crashed` or `hung`."""
    attempt: Attempt
    """The start's own folder, laid out as an attempt's: `.out`, `.err`, `.probe` and `.spec`."""

    @property
    def evidence(self) -> AttemptEvidence:
        """The start's probe records, to be read as a run's are."""
        return AttemptEvidence(self.attempt)


def judge_start(start: Attempt) -> Judgement:
    """Judge a start by its logs, to find why it failed. It needs no floor and no checkpoint."""
    # This is slow to import, and a rerun with nothing to do judges nothing.
    from seatrial.diagnosis.job import judge_chain

    spec = start.spec
    return judge_chain([(start.out, start.err, Ending())], format=spec.logs, min_iters=0, waive=spec.waive)[0]


def recorded_start(evidence: AttemptEvidence, wanted: WantedStart) -> RecordedStart:
    """Return a start that the run's job made. Raises NoEvidenceError, with the reason, if there is none.

    A start from the first step may have been made by an attempt that this one continues.
    """
    maker = planner_of(evidence.attempt, wanted)
    if maker is None:
        raise NoEvidenceError(f"The run was trained without {wanted.title}. {evidence.how_to_measure}")
    if wanted.name not in maker.record().further_starts:
        raise NoEvidenceError(f"The job ended without {wanted.title}. {evidence.how_to_measure}")
    (evidence if maker == evidence.attempt else AttemptEvidence(maker)).require_intact(wanted.name)
    try:
        record = StartRecord.load(maker.folder / wanted.name / START_FILE)
    except InputError as error:
        raise LostEvidenceError(str(error)) from None
    if record.ending == "not_made":
        raise NoEvidenceError(f"The job left out {wanted.title}. {record.detail}")
    if record.ending == "cut_short":
        raise NoEvidenceError(f"The job did not finish {wanted.title}: {record.detail}.")
    return RecordedStart(record, Attempt(maker.folder / wanted.name))
