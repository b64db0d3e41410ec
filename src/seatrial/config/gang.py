"""The keys that the `kubernetes` and `ssh` sections share."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from seatrial.config.base import Strict, Words
from seatrial.config.values import Minutes


class GangSettings(Strict):
    """The settings of a back end on which Seatrial itself holds a job's nodes together."""

    export: Annotated[list[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*\*?$")]], Words] = []
    """More variables of your shell that jobs get, as NAME or PREFIX*."""
    lost_seconds: Annotated[float, Field(ge=3)] = 60
    """How long a node may be silent before its job ends with `node_failure`."""
    poll_seconds: PositiveFloat = 5
    """The longest pause between two polls of the jobs."""
    transcode_cpus: PositiveInt = 8
    transcode_time: Minutes = 120
