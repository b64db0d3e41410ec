"""Times, sizes and variable tables, in the spellings that Slurm users type."""

import math
import operator
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from seatrial.secrets import refuse_secret

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def clock_seconds(text: str) -> int | None:
    """Read a duration as Slurm writes it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)
    if not match:
        return None
    numbers = [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(numbers) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(map(operator.mul, numbers, units))


def _minutes(value: Any) -> int:
    text = str(value).strip().lower()
    seconds = clock_seconds(text) or 0
    if re.fullmatch(r"([\d.]+ *(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?) *)+", text):
        seconds = round(sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+) *([dhms])", text)))
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a time limit. Write minutes (90), 1:30:00, 2-00:00:00 or 1h30m")
    return math.ceil(seconds / 60)


def _megabytes(value: Any) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([mgt]?)(?:i?b)?", str(value).strip().lower()):
        return round(float(match[1]) * {"": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}[match[2]])
    raise ValueError(f"{value!r} is not an amount of memory. Write megabytes (4000) or 200G")


def _check_variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
        refuse_secret(name, value)
    return variables


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["integer", "string"]})
Minutes = Annotated[int, BeforeValidator(_minutes), _NUMBER_OR_TEXT]
Megabytes = Annotated[int, BeforeValidator(_megabytes), _NUMBER_OR_TEXT]
Variables = Annotated[dict[str, str], AfterValidator(_check_variables)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_]{0,39}$")]
