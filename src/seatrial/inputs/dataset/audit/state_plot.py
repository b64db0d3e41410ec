"""An episode's joints over time."""

from pathlib import Path
from typing import Any

from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.lerobot.motion import ACTION, STATE, joint_names, values_of
from seatrial.inputs.dataset.lerobot.writing import read_table

POINTS = 600
MOST_JOINTS = 20


def state_plot(folder: Path, info: lerobot.Json, table_path: str) -> dict[str, Any] | None:
    """A Vega-Lite specification; None if the episode has no joint values."""
    table = read_table(folder / table_path)
    column = STATE if STATE in table.column_names else ACTION
    values = values_of(table, column)
    if values is None:
        return None
    names = joint_names(folder, info, column, values.shape[1])[:MOST_JOINTS]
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
