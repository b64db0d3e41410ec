"""The probe: it watches a training from inside each rank's process, and writes down what the checks need.

It needs only the standard library and the trainer's own torch, and runs on Python 3.9. It changes no value,
draws no random number and makes no collective. `runs/probe.py` reads what it writes.
"""

from __future__ import annotations

import atexit
import json
import os
from pathlib import Path
from types import ModuleType

from .imports import after_import
from .records import Records

HOOK = Path(__file__).with_name("entry")
"""On PYTHONPATH, this folder makes each of a trainer's Python processes start the probe."""


def start(folder: str) -> None:
    options, records = json.loads(Path(folder, "options.json").read_bytes()), Records(Path(folder))
    # A rank's own children, such as loader workers, inherit its RANK.
    rank = os.environ.get("RANK")
    if rank and os.environ.get("SEATRIAL_PROBE_RANK") != rank:
        os.environ["SEATRIAL_PROBE_RANK"] = rank
        records.write("start")
    atexit.register(records.write_exit)

    def watch(torch: ModuleType) -> None:
        try:
            from .hooks import install

            install(records, options)
        except Exception as error:
            records.write("fault", message=f"{error!r} with torch {torch.__version__}"[:300])

    if options["training"]:
        after_import("torch", watch)
