"""The hang rule: how long a job had been silent when its time ran out."""

import math

from seatrial.diagnosis.evidence import Evidence
from seatrial.logs.stamps import seconds_between
from seatrial.runs.ending import Exit

SILENT_STEPS, SILENT_SECONDS = 20, 600
_CLOCK_SLACK, _LONGEST_START = 120, 1200


def is_hang(silent: float, step_seconds: float | None) -> bool:
    return silent > SILENT_SECONDS and silent > SILENT_STEPS * (step_seconds or 0)


def silent_seconds(found: Evidence, row: Exit | None) -> float | None:
    """Return the silence, or None if nothing tells. A bound is the upper one, which errs towards FAIL."""
    if found.stop and found.stop.silent_seconds is not None:
        return found.stop.silent_seconds
    progress, notice = found.progress, found.launchers.notices.get("time_limit")
    first, last = progress.track.first_stamp, progress.track.last_stamp
    elapsed = row.elapsed_seconds if row else None
    if not (first and last):
        trained = progress.reader.best.bar_seconds or progress.reader.new_iters * (
            progress.series.step_seconds() or 0
        )
        return None if elapsed is None else elapsed - trained
    # Elapsed needs no zone: what the stamps do not cover is start-up and silence together.
    at_most = None if elapsed is None else elapsed - seconds_between(first, last)
    if not (notice and notice.stamp):
        return at_most
    by_notice = seconds_between(last, notice.stamp)
    if at_most is None or -_CLOCK_SLACK <= by_notice <= at_most + _CLOCK_SLACK:
        return by_notice
    return _without_zone_offset(by_notice, at_most)


def _without_zone_offset(by_notice: float, at_most: float) -> float:
    """The two clocks disagree with Elapsed. A zone offset is whole hours, or from 3:30 on also half hours."""
    excess = by_notice - at_most - _CLOCK_SLACK
    if abs(excess) < 26 * 3600:
        unit = 1800 if abs(excess) > 3 * 3600 else 3600
        shifted = by_notice - math.ceil(excess / unit) * unit
        if shifted >= -_CLOCK_SLACK and at_most - shifted <= _LONGEST_START:
            return shifted
    return max(by_notice, at_most)
