"""The hang rule: how long a job had been silent when its time ran out."""

import math

from seatrial.diagnosis.evidence import Evidence
from seatrial.logs.stamps import seconds_between

SILENT_STEPS, SILENT_SECONDS = 20, 600
"""A silence is a hang if it is longer than both."""
_HOUR = 3600
_CLOCK_SLACK = 120
"""In seconds: how far the clocks of two hosts in one time zone may differ."""
_LONGEST_START_UP = 1200
"""In seconds, from the job's start to the trainer's first stamped line."""
_LARGEST_ZONE_OFFSET = 26 * _HOUR
_HALF_HOUR_ZONES_FROM = 3 * _HOUR
"""Zones that are nearer to UTC than this differ from it by whole hours."""


def is_hang(silent: float, step_seconds: float | None) -> bool:
    return silent > SILENT_SECONDS and silent > SILENT_STEPS * (step_seconds or 0)


def silent_seconds(found: Evidence) -> float | None:
    """Return the silence, or None if nothing tells. Where only bounds are known, it is the upper one."""
    if found.stop and found.stop.silent_seconds is not None:
        return found.stop.silent_seconds
    progress, notice = found.progress, found.launchers.notices.get("time_limit")
    first, last = progress.steps.first_stamp, progress.steps.last_stamp
    elapsed = found.row.elapsed_seconds if found.row else None
    if not (first and last):
        by_steps = progress.reader.new_iters * (progress.series.step_seconds() or 0)
        return None if elapsed is None else elapsed - (progress.reader.best.bar_seconds or by_steps)
    # Elapsed needs no zone: what the stamps do not cover is start-up and silence together.
    at_most = None if elapsed is None else elapsed - seconds_between(first, last)
    if not (notice and notice.stamp):
        return at_most
    until_notice = seconds_between(last, notice.stamp)
    if at_most is None or -_CLOCK_SLACK <= until_notice <= at_most + _CLOCK_SLACK:
        return until_notice
    return _without_zone_offset(until_notice, at_most)


def _without_zone_offset(until_notice: float, at_most: float) -> float:
    """Correct a silence that Elapsed contradicts, if the trainer and the scheduler may be in two zones."""
    excess = until_notice - at_most - _CLOCK_SLACK
    if abs(excess) < _LARGEST_ZONE_OFFSET:
        unit = _HOUR / 2 if abs(excess) > _HALF_HOUR_ZONES_FROM else _HOUR
        shifted = until_notice - math.ceil(excess / unit) * unit
        if shifted >= -_CLOCK_SLACK and at_most - shifted <= _LONGEST_START_UP:
            return shifted
    return max(until_notice, at_most)
