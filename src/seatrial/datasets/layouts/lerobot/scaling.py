"""Joints that normalisation divides by next to nothing: they are constant, only jitter, or seldom move."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from seatrial.datasets.layouts.lerobot.columns import Column
from seatrial.datasets.layouts.lerobot.metadata import Dataset
from seatrial.datasets.layouts.lerobot.modality import joint_columns
from seatrial.datasets.layouts.lerobot.motion import JOINTS_NAMED, LEAST_TRAVEL, UNUSED_SHARE, joint_names
from seatrial.text import some

POLICY_PREFIXES = ("observation.", "action", "state")
LIVELY_QUANTILE = 0.75
"""A range is compared with that of this quantile of the joints, since the largest may be in other units."""
NEGLIGIBLE_SHARE = 0.002
"""A range under this share of the joint's own value is jitter, whatever the other joints do."""
NOISY_STEP = 0.5
"""In standard deviations. Noise takes steps of about 1.1 on average, and real motion far smaller ones."""
LARGEST_SCALED = 100
"""Scaling by q01 and q99 is meant to give values from -1 to 1. One beyond this dominates the loss."""


def notes(dataset: Dataset, columns: Mapping[str, Column]) -> Iterator[str]:
    joints = joint_columns(dataset)
    for key, column in columns.items():
        if key in joints or key.startswith(POLICY_PREFIXES):
            yield from _notes_on(key, column, joint_names(dataset, key, len(column.total["min"])))


def _notes_on(key: str, column: Column, names: list[str]) -> Iterator[str]:
    least, most, mean = (column.total[measure] for measure in ("min", "max", "mean"))
    constant = least == most
    jitters = ~constant & _only_jitters(column, np.array(["grip" in name.lower() for name in names]))
    if listed := [f"{names[joint]} at {least[joint]:g}" for joint in np.flatnonzero(constant)]:
        yield (
            f"In {key}, these joints are constant in all episodes: {some(listed, JOINTS_NAMED)}. "
            "Their std is 0 and their min equals their max, so check that the trainer does not divide by "
            "it, or leave them out."
        )
    if listed := [
        f"{names[joint]} by {most[joint] - least[joint]:.2g} about {mean[joint]:.4g}"
        for joint in np.flatnonzero(jitters)
    ]:
        yield (
            f"In {key}, these joints are nearly constant, and only jitter: {some(listed, JOINTS_NAMED)}. "
            "Normalising by their quantiles or std makes that noise as large as real motion, and any other "
            "value huge. Leave them out, or give them a fixed scale in the trainer."
        )
    if listed := [names[joint] for joint in np.flatnonzero(~constant & ~jitters & _seldom_moves(column))]:
        yield (
            f"In {key}, these joints keep nearly one value in 98% of the rows: {some(listed, JOINTS_NAMED)}. "
            f"Normalising by q01 and q99 takes their other values beyond {LARGEST_SCALED}. "
            "Scale them by min and max, or clip them."
        )


def _only_jitters(column: Column, grippers: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A small range alone may be real motion in small units, such as a gripper's in metres."""
    extent, size = column.total["max"] - column.total["min"], abs(column.total["mean"])
    others = extent[~grippers & (extent > 0)]
    lively = np.quantile(others, LIVELY_QUANTILE, method="higher") if len(others) else 0
    is_noise = column.mean_step > NOISY_STEP * column.total["std"]
    is_no_motion = is_noise | (extent < LEAST_TRAVEL) | (extent < UNUSED_SHARE * size)
    return (extent < NEGLIGIBLE_SHARE * size) | ((extent < UNUSED_SHARE * lively) & is_no_motion)


def _seldom_moves(column: Column) -> NDArray[np.bool_]:
    least, most = column.total["min"], column.total["max"]
    if not len(column.sample):
        return np.zeros(len(least), bool)
    low, high = np.quantile(column.sample, [0.01, 0.99], axis=0)
    middle, half_range = (low + high) / 2, (high - low) / 2
    return np.asarray(np.maximum(most - middle, middle - least) > LARGEST_SCALED * half_range)
