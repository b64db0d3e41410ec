"""Robot episodes that teach nothing, or the wrong thing: no motion, no grasp, or a joint that jumps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seatrial.errors import InputError
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.lerobot.writing import read_table
from seatrial.inputs.dataset.source.clips import Clip, Finding
from seatrial.inputs.dataset.text import parse_json, read_text

STATE, ACTION = "observation.state", "action"
MODALITY = "meta/modality.json"
# Units differ between robots, so limits are shares of how far a joint travels in the dataset's episodes.
STILL_SHARE = 0.03
JUMP_SHARE = 0.25
JUMP_OVER_USUAL_STEP = 8
LEAST_TRAVEL = 1e-3

Values = NDArray[np.float64]


class Trace(NamedTuple):
    """One episode's column, reduced to a figure for each joint."""

    travel: Values
    largest_step: Values
    largest_step_at: NDArray[np.intp]
    usual_step: Values


class Review(NamedTuple):
    rows: dict[str, int]
    findings: list[Finding]
    notes: list[str]


def values_of(table: pa.Table, column: str) -> Values | None:
    """Frames by joints; None if the column is absent, empty or not numbers."""
    try:
        return np.array(table[column].to_pylist(), np.float64).reshape(table.num_rows, -1)
    except (KeyError, TypeError, ValueError):
        return None


def joint_names(folder: Path, info: lerobot.Json, column: str, count: int) -> list[str]:
    names: Any = info["features"].get(column, {}).get("names")
    if isinstance(names, dict):  # as in {"motors": [...]}
        names = next(iter(names.values()), None)
    named = isinstance(names, list) and len(names) == count
    result = [str(name) for name in names] if named else [f"joint {index}" for index in range(count)]
    if not any("grip" in name.lower() for name in result) and (folder / MODALITY).is_file():
        for index in _gripper_span(folder / MODALITY, column, count):
            result[index] += " (gripper)"
    return result


def _gripper_span(file: Path, column: str, count: int) -> list[int]:
    try:
        groups = parse_json(read_text(file), str(file)).get("state" if column == STATE else "action", {})
        return [
            index
            for group, span in groups.items()
            if "grip" in group.lower() and span.get("original_key", column) == column
            for index in range(count)[span["start"] : span["end"]]
        ]
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{file} must give each group a `start` and an `end`. Correct it.") from None


def review(folder: Path, clips: list[Clip]) -> Review:
    result = Review({}, [], [])
    traces: dict[str, dict[str, Trace]] = {STATE: {}, ACTION: {}}
    for clip in clips:
        table = read_table(folder / (clip.table or ""))
        result.rows[clip.name] = table.num_rows
        for column, found in traces.items():
            values = values_of(table, column)
            if values is None:
                if column in table.column_names:
                    result.findings.append(Finding(clip.name, f"{column} is empty or uneven", "bad_values"))
            elif not np.isfinite(values).all():
                result.findings.append(Finding(clip.name, f"{column} holds NaN or infinity", "bad_values"))
            elif found and len(next(iter(found.values())).travel) != values.shape[1]:
                result.findings.append(Finding(clip.name, f"{column} has another width", "bad_values"))
            else:
                found[clip.name] = _trace(values)
    info = lerobot.read_metadata(folder).info
    names = {
        column: joint_names(folder, info, column, len(next(iter(found.values())).travel))
        for column, found in traces.items()
        if found
    }
    arm = STATE if STATE in names else ACTION
    if arm in names:
        result.findings.extend(_arm_findings(traces[arm], names[arm]))
    else:
        result.notes.append(f"Motion was not checked: there is neither {STATE} nor {ACTION}.")
    if hands := [column for column in (ACTION, STATE) if column in names and _grippers(names[column]).any()]:
        result.findings.extend(_gripper_findings(traces[hands[0]], names[hands[0]]))
    else:
        result.notes.append("Gripper action was not checked: no joint is named as a gripper.")
    return result


def _trace(values: Values) -> Trace:
    steps = abs(np.diff(values, axis=0, prepend=values[:1]))
    usual = np.quantile(steps, 0.8, axis=0, method="lower")
    return Trace(np.ptp(values, axis=0), steps.max(axis=0), steps.argmax(axis=0), usual)


def _grippers(names: list[str]) -> NDArray[np.bool_]:
    return np.array(["grip" in name.lower() for name in names])


def _arm_findings(traces: dict[str, Trace], names: list[str]) -> Iterator[Finding]:
    travel = np.array([trace.travel for trace in traces.values()])
    reach = np.quantile(travel, 0.9, axis=0, method="higher") * ~_grippers(names)
    # A joint that no episode uses shows only sensor noise, which must not count as motion or as a jump.
    used = reach > max(LEAST_TRAVEL, 0.01 * reach.max())
    typical = np.maximum(np.median(travel, axis=0), reach / 4)
    for name, trace in traces.items():
        if not (used & (trace.travel > STILL_SHARE * reach)).any():
            yield Finding(name, "no joint moves", "no_motion")
        limit = np.maximum(JUMP_SHARE * typical, JUMP_OVER_USUAL_STEP * trace.usual_step)
        jumps = [
            f"{names[joint]} jumps by {trace.largest_step[joint]:.3g} at frame {trace.largest_step_at[joint]}"
            for joint in np.flatnonzero(used & (trace.largest_step > limit))
        ]
        if jumps:
            yield Finding(name, "; ".join(jumps), "joint_jump")


def _gripper_findings(traces: dict[str, Trace], names: list[str]) -> Iterator[Finding]:
    travel = np.array([trace.travel[_grippers(names)].max() for trace in traces.values()])
    least = max(LEAST_TRAVEL, STILL_SHARE * travel.max())
    for name, distance in zip(traces, travel, strict=True):
        if distance <= least:
            yield Finding(name, "the gripper never opens or closes", "no_gripper_action")
