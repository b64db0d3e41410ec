"""A chart of an episode's joints over time."""

import numpy as np

from seatrial.charts.curve import binned
from seatrial.charts.layout import Chart, line_chart
from seatrial.datasets.layouts.lerobot.metadata import ACTION, STATE, Dataset, Episode
from seatrial.datasets.layouts.lerobot.motion import joint_names
from seatrial.datasets.layouts.lerobot.tables import episode_tables, values_of

MOST_JOINTS = 20


def joint_chart(dataset: Dataset, episode: Episode) -> Chart | None:
    """Return None if the episode has no joint values."""
    table = next(episode_tables(dataset.folder / episode.table, [episode]))
    column = STATE if STATE in table.column_names else ACTION
    values = values_of(table, column)
    if values is None:
        return None
    names = joint_names(dataset, column, values.shape[1])[:MOST_JOINTS]
    if len(set(names)) < len(names):
        names = [f"{joint}: {name}" for joint, name in enumerate(names)]
    frames = np.arange(len(values), dtype=np.float64)
    curves = {name: binned(frames, values[:, joint]) for joint, name in enumerate(names)}
    return line_chart(f"The joints of {episode.name}", curves, x_title="frame", y_title=column)
