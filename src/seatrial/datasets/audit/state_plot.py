"""An episode's joints over time."""

from typing import Any

from seatrial.datasets.lerobot.metadata import ACTION, STATE, Dataset, Episode
from seatrial.datasets.lerobot.motion import joint_names
from seatrial.datasets.lerobot.tables import tables_of, values_of

POINTS = 600
MOST_JOINTS = 20


def state_plot(dataset: Dataset, episode: Episode) -> dict[str, Any] | None:
    """Return a Vega-Lite specification, or None if the episode has no joint values."""
    table = next(tables_of(dataset.folder / episode.table, [episode]))
    column = STATE if STATE in table.column_names else ACTION
    values = values_of(table, column)
    if values is None:
        return None
    names = joint_names(dataset, column, values.shape[1])[:MOST_JOINTS]
    stride = -(-len(values) // POINTS)
    rows = []
    for joint, name in enumerate(names):
        for start in range(0, len(values), stride):
            # A stretch's extremes, so that thinning a long episode cannot hide a spike.
            stretch = values[start : start + stride, joint]
            for offset in sorted({int(stretch.argmin()), int(stretch.argmax())}):
                if abs(value := float(stretch[offset])) < float("inf"):
                    rows.append({"frame": start + offset, "joint": name, "value": value})
    return {
        "width": 760,
        "height": 150,
        "data": {"values": rows},
        "mark": {"type": "line", "strokeWidth": 1.5},
        "encoding": {
            "x": {"field": "frame", "type": "quantitative", "scale": {"nice": False}},
            "y": {"field": "value", "type": "quantitative", "title": column},
            "color": {"field": "joint", "type": "nominal", "sort": names, "title": None},
        },
    }
