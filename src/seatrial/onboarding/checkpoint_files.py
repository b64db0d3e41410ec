"""Telling by its name whether a file holds a model's state."""

from pathlib import Path

from seatrial.runs.tensor_files import holds_tensors

_OTHER_SUFFIXES = (".pkl", ".pickle", ".npz", ".npy", ".msgpack", ".h5", ".keras", ".joblib", ".distcp")


def is_state(path: Path) -> bool:
    return holds_tensors(path) or path.name.endswith(_OTHER_SUFFIXES)
