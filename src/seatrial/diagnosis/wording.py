"""How a reason and the lines behind it are shown."""

import re

from seatrial.diagnosis.root_cause import Reason
from seatrial.diagnosis.table import describe
from seatrial.secrets import hide

SKIMMED = "A flood of like lines was skimmed, so the figures for steps may come from a sample of them."


def summarise(reason: Reason) -> str:
    """Return one sentence with the meaning of the cause, where it struck, and the words that show it."""
    meaning = describe(reason.cause).meaning
    if reason.harmless:
        meaning = f"A harmless failure ({reason.harmless}) breaks the rule"
    if reason.rank is not None:
        meaning += f" (rank {reason.rank} on {reason.node})" if reason.node else f" (rank {reason.rank})"
    place = f", at {shown(reason.place, 300)}" if reason.place and reason.cause == "exception" else ""
    return f"{meaning}: {shown(' '.join(reason.detail.split()), 240).rstrip('.: ')}{place}."


def shown(line: str, width: int = 1000) -> str:
    """Return log text that is safe to print and to store: no token, no control character, no great length."""
    line = re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "\ufffd", hide(line))
    return line if len(line) <= width else line[: width - 1] + "…"
