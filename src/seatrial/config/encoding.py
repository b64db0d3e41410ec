"""The choices that users have about how videos and LeRobot datasets are written."""

from typing import Literal

Preset = Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"]
DEFAULT_PRESET: Preset = "ultrafast"
DEFAULT_GOP, MAX_GOP = 1, 1000
DEFAULT_CRF, MAX_CRF = 12, 51

RobotVersion = Literal["v2.1", "v3.0"]
"""The LeRobot versions that are written on request."""


def spelled_version(version: object) -> str:
    """Return `v3.0` for 3, 3.0 and V3."""
    number = str(version).strip().lower().removeprefix("v")
    return f"v{number}.0" if number.isdecimal() else f"v{number}"
