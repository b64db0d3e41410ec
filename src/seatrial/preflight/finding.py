"""One thing that a check found."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from seatrial.errors import InputError


class Finding(NamedTuple):
    text: str
    """What is wrong, where, and what to do."""
    blocks: bool = True


Check = Callable[[], Iterable[Finding]]


def gather(*checks: Check) -> list[Finding]:
    """A check that cannot even start is a finding too, and does not stop the rest."""
    findings: list[Finding] = []
    for check in checks:
        try:
            findings.extend(check())
        except InputError as error:
            findings.extend(map(Finding, error.problems))
    return list(dict.fromkeys(findings))
