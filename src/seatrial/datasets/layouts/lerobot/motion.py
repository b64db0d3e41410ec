"""Robot episodes that teach nothing, or the wrong thing: no motion, no grasp, or a joint that jumps."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seatrial.datasets.findings import DataFinding
from seatrial.datasets.layouts.lerobot.metadata import ACTION, STATE, Dataset, episode_name
from seatrial.datasets.layouts.lerobot.modality import gripper_joints
from seatrial.datasets.layouts.lerobot.tables import Values
from seatrial.text import some

# Units differ between robots, so limits are shares of how far a joint travels in the dataset's episodes.
STILL_SHARE = 0.03
JUMP_SHARE = 0.25
JUMP_OVER_USUAL_STEP = 8
LEAST_TRAVEL = 1e-3
FIGURES = 5


class JointFigures(NamedTuple):
    """One column, reduced to figures for each episode (rows) and joint (columns)."""

    episodes: list[int]
    joints: list[str]
    least: Values
    most: Values
    largest_step: Values
    largest_step_at: Values
    usual_step: Values

    @property
    def travel(self) -> Values:
        return self.most - self.least

    @property
    def grippers(self) -> NDArray[np.bool_]:
        return np.array(["grip" in name.lower() for name in self.joints])


def trace(values: Values | None) -> bytes:
    """Return one episode's figures, packed as `JointFigures` has them; nothing for unusable values."""
    if values is None or not np.isfinite(values).all():
        return b""
    steps = abs(np.diff(values, axis=0, prepend=values[:1]))
    usual = np.sort(steps, axis=0)[int(0.8 * (len(steps) - 1))]
    figures = [values.min(axis=0), values.max(axis=0), steps.max(axis=0), steps.argmax(axis=0), usual]
    return np.array(figures, np.float32).tobytes()


def joint_names(dataset: Dataset, column: str, count: int) -> list[str]:
    names: Any = dataset.features.get(column, {}).get("names")
    if isinstance(names, dict):  # as in {"motors": [...]}
        names = next(iter(names.values()), None)
    if isinstance(names, list) and len(names) == count:
        result = [str(name) for name in names]
    else:
        result = [f"joint {index}" for index in range(count)]
    grippers = () if any("grip" in name.lower() for name in result) else gripper_joints(dataset, column)
    return [name + " (gripper)" * (index in grippers) for index, name in enumerate(result)]


def review(dataset: Dataset, traced: Mapping[int, tuple[bytes, ...]]) -> tuple[list[DataFinding], list[str]]:
    """Return findings and notes, given each episode's traces of the state and of the action."""
    columns = {}
    for place, column in enumerate((STATE, ACTION)):
        sizes = Counter(len(traces[place]) for traces in traced.values() if traces[place])
        for size, _ in sizes.most_common(1):
            numbers = [number for number, traces in traced.items() if len(traces[place]) == size]
            packed = np.frombuffer(b"".join(traced[number][place] for number in numbers), np.float32)
            figures = packed.reshape(len(numbers), FIGURES, -1).swapaxes(0, 1)
            columns[column] = JointFigures(numbers, joint_names(dataset, column, figures.shape[2]), *figures)
    findings, notes = list[DataFinding](), [note for item in columns.items() for note in _constant(*item)]
    if arm := columns.get(STATE) or columns.get(ACTION):
        findings.extend(_arm_findings(arm))
    elif traced:
        notes.append(f"Motion was not checked: there is neither {STATE} nor {ACTION}.")
    if hands := [traces for traces in reversed(columns.values()) if traces.grippers.any()]:
        findings.extend(_gripper_findings(hands[0]))
    elif traced:
        notes.append("Gripper action was not checked: no joint is named as a gripper.")
    return findings, notes


def _constant(column: str, traces: JointFigures) -> Iterator[str]:
    still = np.flatnonzero(traces.least.min(axis=0) == traces.most.max(axis=0))
    if names := [f"{traces.joints[joint]} at {traces.least[0, joint]:g}" for joint in still]:
        yield (
            f"In {column}, these joints are constant in all episodes: {some(names, 12)}. Their std is 0 and "
            "their min equals their max, so check that the trainer does not divide by it, or leave them out."
        )


def _arm_findings(traces: JointFigures) -> Iterator[DataFinding]:
    travel = traces.travel
    reach = np.quantile(travel, 0.9, axis=0, method="higher") * ~traces.grippers
    # A joint that no episode uses shows only sensor noise, which must not count as motion or as a jump.
    used = reach > max(LEAST_TRAVEL, 0.01 * reach.max())
    typical = np.maximum(np.median(travel, axis=0), reach / 4)
    moves = (used & (travel > STILL_SHARE * reach)).any(axis=1)
    limit = np.maximum(JUMP_SHARE * typical, JUMP_OVER_USUAL_STEP * traces.usual_step)
    jumps = used & (traces.largest_step > limit)
    for row in np.flatnonzero(~moves):
        yield DataFinding(episode_name(traces.episodes[row]), "no joint moves", "no_motion")
    for row in np.flatnonzero(jumps.any(axis=1)):
        steps, frames = traces.largest_step[row], traces.largest_step_at[row]
        reasons = (
            f"{traces.joints[joint]} jumps by {steps[joint]:.3g} at frame {frames[joint]:.0f}"
            for joint in np.flatnonzero(jumps[row])
        )
        yield DataFinding(episode_name(traces.episodes[row]), "; ".join(reasons), "joint_jump")


def _gripper_findings(traces: JointFigures) -> Iterator[DataFinding]:
    travel = traces.travel[:, traces.grippers].max(axis=1)
    for row in np.flatnonzero(travel <= max(LEAST_TRAVEL, STILL_SHARE * travel.max())):
        yield DataFinding(
            episode_name(traces.episodes[row]), "the gripper never opens or closes", "no_gripper_action"
        )
