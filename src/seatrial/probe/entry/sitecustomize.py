"""The one hook that enters the trainer: each of its Python processes imports this before any other code."""

import importlib
import importlib.machinery
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path


def _start_probe() -> None:
    """Import the package around this folder as `seatrial_probe`: the trainer's Python has no Seatrial."""
    spec = importlib.util.spec_from_file_location("seatrial_probe", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("seatrial_probe.startup").start()


def seatrial_hook() -> None:
    """Run the environment's own sitecustomize, which this file hides."""
    others = [entry for entry in sys.path if not Path(entry).match("probe/entry")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


with suppress(Exception):
    _start_probe()
seatrial_hook()
