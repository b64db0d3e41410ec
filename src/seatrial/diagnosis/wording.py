"""How a reason and the lines behind it are shown."""

import re

from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.table import describe
from seatrial.secrets import hide

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_DETAIL_WIDTH, _PLACE_WIDTH = 240, 300


def summarise(reason: Reason) -> str:
    """Return one sentence with the meaning of the cause, where it struck, and the words that show it."""
    meaning = describe(reason.cause).meaning
    if reason.waiver:
        meaning = f"A harmless failure ({reason.waiver}) breaks the rule"
    if reason.rank is not None:
        meaning += f" (rank {reason.rank} on {reason.node})" if reason.node else f" (rank {reason.rank})"
    detail = shown(" ".join(reason.detail.split()), _DETAIL_WIDTH).rstrip(".: ")
    if reason.place and reason.cause == "exception":
        detail += f", at {shown(reason.place, _PLACE_WIDTH)}"
    return f"{meaning}: {detail}."


def shown(line: str, width: int = 1000) -> str:
    """Return log text that is safe to print and to store: no secret, control character or great length."""
    line = _CONTROL_CHARACTER.sub("\ufffd", hide(line))
    return line if len(line) <= width else line[: width - 1] + "…"
