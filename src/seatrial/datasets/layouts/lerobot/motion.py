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

# Units differ between robots, so limits are shares of a joint's travel: its range within one episode.
# A joint's reach is its travel in the dataset's livelier episodes.
REACH_QUANTILE = 0.9
STILL_SHARE = 0.03
"""A joint that travels less than this share of its reach does not move in that episode."""
UNUSED_SHARE = 0.01
"""A joint whose reach is less than this share of the liveliest joint's shows only sensor noise."""
LEAST_TRAVEL = 1e-3
"""In the joint's own unit. Less is noise in radians and in degrees alike."""
JUMP_SHARE = 0.25
JUMP_OVER_USUAL_STEP = 8
"""One step is a jump if it exceeds both JUMP_SHARE of the typical travel and this many usual steps."""
USUAL_STEP_QUANTILE = 0.8
LEAST_TYPICAL_SHARE = 0.25
"""The typical travel is the median, but at least this share of the reach, for a joint that mostly rests."""
FIGURES = 5
JOINTS_NAMED = 12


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


def packed_figures(values: Values | None) -> bytes:
    """Return one episode's figures, packed as `JointFigures` has them; nothing for unusable values."""
    if values is None or not np.isfinite(values).all():
        return b""
    steps = abs(np.diff(values, axis=0, prepend=values[:1]))
    usual = np.sort(steps, axis=0)[int(USUAL_STEP_QUANTILE * (len(steps) - 1))]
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
    return [f"{name} (gripper)" if index in grippers else name for index, name in enumerate(result)]


def review(
    dataset: Dataset, packed_by_episode: Mapping[int, tuple[bytes, ...]]
) -> tuple[list[DataFinding], list[str]]:
    """Return findings and notes, given each episode's packed figures of the state and of the action."""
    columns = {}
    for place, column in enumerate((STATE, ACTION)):
        packed = {number: both[place] for number, both in packed_by_episode.items() if both[place]}
        if packed:
            columns[column] = _unpacked(dataset, column, packed)
    findings: list[DataFinding] = []
    notes = []
    if arm := columns.get(STATE) or columns.get(ACTION):
        findings.extend(_arm_findings(arm))
    elif packed_by_episode:
        notes.append(f"Motion was not checked: there is neither {STATE} nor {ACTION}.")
    if hands := [figures for figures in reversed(columns.values()) if figures.grippers.any()]:
        findings.extend(_gripper_findings(hands[0]))
    elif packed_by_episode:
        notes.append("Gripper action was not checked: no joint is named as a gripper.")
    return findings, notes


def _unpacked(dataset: Dataset, column: str, packed: Mapping[int, bytes]) -> JointFigures:
    """Episodes with an unusual number of joints have a finding of their own, and are left out here."""
    [(usual_size, _)] = Counter(map(len, packed.values())).most_common(1)
    episodes = [number for number in packed if len(packed[number]) == usual_size]
    values = np.frombuffer(b"".join(packed[number] for number in episodes), np.float32)
    by_figure = values.reshape(len(episodes), FIGURES, -1).swapaxes(0, 1)
    return JointFigures(episodes, joint_names(dataset, column, by_figure.shape[2]), *by_figure)


def _arm_findings(figures: JointFigures) -> Iterator[DataFinding]:
    travel = figures.travel
    reach = np.quantile(travel, REACH_QUANTILE, axis=0, method="higher")
    reach[figures.grippers] = 0
    used = reach > max(LEAST_TRAVEL, UNUSED_SHARE * reach.max())
    typical = np.maximum(np.median(travel, axis=0), LEAST_TYPICAL_SHARE * reach)
    moves = (used & (travel > STILL_SHARE * reach)).any(axis=1)
    limit = np.maximum(JUMP_SHARE * typical, JUMP_OVER_USUAL_STEP * figures.usual_step)
    jumps = used & (figures.largest_step > limit)
    for row in np.flatnonzero(~moves):
        yield DataFinding(episode_name(figures.episodes[row]), "no joint moves", "no_motion")
    for row in np.flatnonzero(jumps.any(axis=1)):
        steps, frames = figures.largest_step[row], figures.largest_step_at[row]
        reasons = (
            f"{figures.joints[joint]} jumps by {steps[joint]:.3g} at frame {frames[joint]:.0f}"
            for joint in np.flatnonzero(jumps[row])
        )
        yield DataFinding(episode_name(figures.episodes[row]), "; ".join(reasons), "joint_jump")


def _gripper_findings(figures: JointFigures) -> Iterator[DataFinding]:
    travel = figures.travel[:, figures.grippers].max(axis=1)
    for row in np.flatnonzero(travel <= max(LEAST_TRAVEL, STILL_SHARE * travel.max())):
        yield DataFinding(
            episode_name(figures.episodes[row]), "the gripper never opens or closes", "no_gripper_action"
        )
