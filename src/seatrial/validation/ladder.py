"""The ladder: an experiment's larger shapes wait until its smallest has passed."""

from collections.abc import Mapping
from dataclasses import replace

from seatrial.runs.state import RunState


def unmet_needs(state: RunState, planned: Mapping[str, RunState]) -> list[RunState]:
    """Return the smaller shapes that a run waits for, and that have not passed."""
    return [planned[name] for name in state.run.needs if not planned[name].passed]


def after_smaller_shapes(state: RunState, planned: Mapping[str, RunState]) -> RunState:
    """Block a due run if a shape that it needs has failed, or else say which it waits for."""
    if state.action != "train":
        return state
    for needed in unmet_needs(state, planned):
        if not needed.awaits_its_verdict:
            return replace(state, action="blocked", reason=held_back(needed))
        state = replace(state, reason=f"{state.reason}; it waits until {needed.run.title} has passed")
    return state


def held_back(needed: RunState) -> str:
    """Return the reason for not training a run that needs this one."""
    how = "has not passed" if needed.awaits_its_verdict else "failed"
    return f"held back by the ladder: {needed.run.title} {how}"
