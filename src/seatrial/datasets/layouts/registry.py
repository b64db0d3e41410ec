"""Every layout, by the name that recipes give it."""

from pathlib import Path

from seatrial.config.dataset import DatasetLayout
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.layouts.camera_tree.layout import CameraTree
from seatrial.datasets.layouts.files.layout import PlainFiles
from seatrial.datasets.layouts.lerobot.layout import LeRobot
from seatrial.datasets.layouts.video_list.layout import VideoList
from seatrial.errors import InputError

LAYOUTS: dict[str, type[Layout]] = {
    layout.name: layout for layout in (LeRobot, CameraTree, VideoList, PlainFiles)
}
"""In the order in which they are tried on a source whose layout is not named."""


def layout_of(section: DatasetLayout) -> Layout:
    """Return the layout that a recipe's `dataset` section names."""
    if not section.reads_dataset:
        raise InputError("This recipe reads no dataset. Remove `dataset` from the config.")
    return LAYOUTS[section.layout](section)


def detect_layout(source: Path) -> Layout:
    name = next(layout.name for layout in LAYOUTS.values() if layout.recognises(source))
    return layout_of(DatasetLayout(layout=name))
