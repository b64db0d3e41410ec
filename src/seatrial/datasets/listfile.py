"""Goes once job/node/scratch.py calls state.relocate."""

from seatrial.datasets.layouts.video_list.layout import RELATIVE_LIST
from seatrial.datasets.state import relocate as write_trainer_list

__all__ = ["RELATIVE_LIST", "write_trainer_list"]
