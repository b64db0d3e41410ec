"""Why a job failed."""

from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Blame
from seatrial.diagnosis.table import describe


class Culprit(NamedTuple):
    rank: int
    why: str


class Reason(NamedTuple):
    cause: str
    detail: str
    evidence: Sequence[str] = ()
    rank: int | None = None
    """The first to report."""
    node: str | None = None
    blame: Blame | None = None
    remedy: str | None = None
    """With `blame`, set only where it differs from the cause's usual one."""
    waiver: str | None = None
    """For a harmless failure, the id by which it could be waived."""
    culprit: Culprit | None = None
    place: str | None = None
    """The deepest frame in the user's code."""

    def completed(self) -> "Reason":
        """Fill in what is absent: the cause's usual blame and remedy, and the detail as evidence."""
        usual = describe(self.cause)
        return self._replace(
            blame=self.blame or usual.blame,
            remedy=self.remedy or usual.remedy,
            evidence=self.evidence or [self.detail],
        )
