"""Telling, from a stack, a crash in the probe's own code from one in a call that it only passes on."""

from __future__ import annotations

import re
from collections.abc import Iterable

WRAPPER = "seatrial_hook"
"""The name of every function of ours through which a call of the trainer's passes. No other has it."""

# Earlier releases kept the probe in job/node/hook, and their logs are still judged.
_PROBE_FILE = re.compile(r"/seatrial[_/]probe/|/seatrial/job/node/hook/")
_EARLIER_WRAPPERS = ("execute_then_act", "_run_the_one_that_this_hides", "<lambda>", "same_batch")
_NAMED_BY_A_PROTOCOL = ("find_spec", "__torch_function__")


def is_probe_file(file: str) -> bool:
    return bool(_PROBE_FILE.search(file))


def arose_in_probe(frames: Iterable[tuple[str, str]]) -> bool:
    """Tell whether the probe's own code was running. `frames` are (file, function), the innermost first.

    Give the frames of the thread that crashed only: the probe's idle threads are in every dump of all.
    """
    for file, function in frames:
        if is_probe_file(file):
            return function not in (WRAPPER, *_NAMED_BY_A_PROTOCOL, *_EARLIER_WRAPPERS)
    return False
