"""The floor, and the templates that make the trainer stop at it, save before it and log each step."""

import math
from dataclasses import dataclass

from seatrial.onboarding.learning import Learner
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.variations import Variation

FLOOR, _FLOOR_IN_EPOCHS, _FULL_RUN = 20, 3, 100_000
_GPUS_ALLOWED_FOR = 8
_OTHER_UNIT = 1.3
"""With this many steps made for each one that the log counts, the log counts something else."""


@dataclass(frozen=True)
class Pacing:
    floor: int
    templates: dict[Setting, str]
    logs: dict[str, str]
    spacing: int
    """The steps between two loss lines."""
    constraints: list[dict[str, str]]


def find_pacing(learner: Learner) -> Pacing:
    roles, templates, constraints = learner.roles, {}, []
    logging = roles.get("log_steps")
    alike = [each for each in learner.variations.results if not logging or each.number(logging) == 1]
    longest = max(alike, key=lambda each: len(each.start.lines.with_loss))
    lines = longest.start.lines
    counts = {iters for _, iters in lines.counted}
    spacing = 1 if lines.are_drawn_by_time or len(counts) > max(2, lines.iters / 2) else lines.spacing
    if limit := roles.get("steps"):
        ended = [each for each in alike if each.ends_at(each.number(limit))]
        templates[limit] = _or_else(_steps_for_floor(limit, longest, ended, spacing), limit)
        templates |= {each: f"{{{{ max(stop_step or 0, {each.number}) }}}}" for each in learner.raised_epochs}
    elif limit := roles.get("epochs"):
        result = next(
            each
            for each in reversed(learner.variations.results)
            if each.start.finished and each.number(limit)
        )
        templates[limit] = _or_else(_epochs_for_floor(result, result.number(limit), spacing), limit)
        constraints = [_epochs_are_logged(result, result.number(limit), spacing)] if spacing > 1 else []
    if saving := roles.get("save_steps"):
        usual = saving.number if (saving.number or 0) > 0 else 1000
        templates[saving] = f"{{{{ early_save or stop_step or {usual} }}}}"
    templates |= {setting: "1" for role, setting in roles.items() if role in ("save_epochs", "log_steps")}
    return Pacing(_floor(learner, longest, spacing), templates, lines.keys, spacing, constraints)


def _or_else(expression: str, limit: Setting) -> str:
    """Return a template that keeps the user's own limit in the tiers that have no stop step."""
    full = _FULL_RUN if limit.number is None else limit.number
    choice = "or" if expression == "stop_step" else "if stop_step else"
    return f"{{{{ {expression} {choice} {full} }}}}"


def _steps_for_floor(limit: Setting, longest: Variation, ended: list[Variation], spacing: int) -> str:
    """Return the limit at which the log's own count reaches `stop_step`."""
    lines = longest.start.lines
    expression = "stop_step" if spacing == 1 else f"(stop_step + {spacing - 1}) // {spacing} * {spacing}"
    exact = any(each.start.lines.iters >= each.number(limit) for each in ended)
    # The log may count epochs, or updates where the limit counts batches.
    in_batches = any(each.start.rank and each.start.rank.updates < each.number(limit) - 1 for each in ended)
    made = longest.start.totals[-1] if in_batches else longest.start.steps
    if not exact and lines.iters and (scale := made / (lines.iters + spacing)) > _OTHER_UNIT:
        return f"{expression} * {math.ceil(made / lines.iters if lines.iters > 2 else scale * 2)}"
    extra = 0 if exact else 1 + lines.iters % spacing
    return f"{expression} + {extra}" if extra else expression


def _epochs_for_floor(result: Variation, epochs: int, spacing: int) -> str:
    """Return enough epochs for `stop_step`, although more GPUs make each shorter, and one for a resume."""
    length = max(1, result.start.lines.iters // epochs)
    shortest = f"min({length}, {length * result.start.world} // gpus)"
    logged = shortest if spacing == 1 else f"{shortest} // {spacing} * {spacing}"
    return f"(stop_step + {spacing}) // max({spacing}, {logged}) + 2" if length > 1 else "stop_step + 1"


def _epochs_are_logged(result: Variation, epochs: int, spacing: int) -> dict[str, str]:
    """Return the constraint without which the log may show no progress, and a healthy run would fail."""
    start = result.start
    steps = max(start.steps, start.lines.iters) // epochs * start.world
    most = max(steps // (spacing + 1), start.world, 2)  # the supervised run may try two
    return {
        "holds": f"{{{{ gpus <= {most} }}}}",
        "message": f"on more than {most} GPUs an epoch may be shorter than the {spacing} steps between two "
        "logged losses. Log more often or train on more data, and remove this constraint from the recipe",
    }


def _floor(learner: Learner, longest: Variation, spacing: int) -> int:
    baseline, lines = learner.baseline.start, longest.start.lines
    floor = _FLOOR_IN_EPOCHS if lines.keys.get("format") == "epochs" else max(FLOOR, 2 * spacing)
    limit = learner.roles.get("steps")
    if limit and (limit.number or 0) > 0:
        floor = min(floor, limit.number or 0)
    ended = next((each.start for each in learner.variations.results if each.start.finished), None)
    if ended and not learner.limit:
        # Its length cannot be set, and may shrink with each GPU.
        shortest = ended.lines.iters * baseline.world // _GPUS_ALLOWED_FOR
        return max(1, min(floor, ended.lines.iters, max(shortest, 3)))
    results = learner.variations.results
    saves_at_end = any(each.changes and each.saves and each.ends_at(max(each.saves[-1])) for each in results)
    if limit and not (saves_at_end or "save_steps" in learner.roles):
        # The run must come as far as the first save, which may be a little after the line before it.
        saves = [(save[0], each.start.lines.spacing) for each in results for save in each.saves if any(save)]
        logged, unlogged = min(saves, default=(0, spacing))
        return max(floor, logged if learner.baseline.ends_at(logged) else logged + unlogged)
    return floor
