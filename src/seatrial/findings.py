"""What is found wrong before the queue."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from seatrial.errors import InputError


class Finding(NamedTuple):
    text: str
    """What is wrong, where, and what to do."""
    blocks: bool = True


Inspection = Callable[[], Iterable[Finding]]


def gather(*inspections: Inspection) -> list[Finding]:
    """Run every inspection. One that cannot even start gives a finding too, and does not stop the rest."""
    findings: list[Finding] = []
    for inspection in inspections:
        try:
            findings.extend(inspection())
        except InputError as error:
            findings.extend(map(Finding, error.problems))
    return list(dict.fromkeys(findings))
