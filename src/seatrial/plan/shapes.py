"""How an experiment's ranks are laid out on a number of GPUs, and which numbers are possible."""

import math
from typing import Any

from seatrial.config.load import resolve
from seatrial.config.recipe import Recipe, Split
from seatrial.config.settings import ALL, Settings
from seatrial.errors import InputError
from seatrial.plan.overrides import respelled, values_of
from seatrial.plan.templates import render, render_number
from seatrial.records import Frozen

_TITLES = {
    "fsdp": "fsdp_shard_size",
    "cp": "context_parallel_size",
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "ep": "expert_parallel_size",
}
_SEARCHED_TOTALS = 256


class Shape(Frozen):
    gpus: int
    nodes: int
    gpus_per_node: int
    fsdp: int
    cp: int
    tp: int = 1
    pp: int = 1
    ep: int = 1
    """Experts are spread over the ranks of one pipeline stage, so this takes none from `dp`."""

    @property
    def dp(self) -> int:
        return self.gpus // (self.tp * self.pp * self.cp)

    def as_dict(self) -> dict[str, int]:
        return self.model_dump() | {"dp": self.dp}


class _ImpossibleError(Exception):
    pass


def user_overrides(settings: Settings, experiment: str) -> list[str]:
    return [*settings.overrides.get(ALL, []), *settings.overrides.get(experiment, [])]


def given_values(recipe: Recipe, settings: Settings, experiment: str) -> dict[str, str]:
    """Return the user's overrides by key. A flag is there both with `-` and with `_` between its words."""
    given = values_of(respelled(recipe.launch, user_overrides(settings, experiment)))
    if recipe.launch.style not in ("flags", "joined_flags"):
        return given
    dashed = {key.replace("_", "-"): value for key, value in given.items()}
    return dashed | {key.replace("-", "_"): value for key, value in dashed.items()} | given


def experiment_context(recipe: Recipe, settings: Settings, experiment: str, shape: Shape) -> dict[str, Any]:
    """Return what templates may know about a run before anything is staged."""
    context: dict[str, Any] = shape.as_dict() | {
        "experiment": experiment,
        "tier": settings.tier,
        "options": settings.options,
        "given": given_values(recipe, settings, experiment),
    }
    values = {name: render(text, context) for name, text in recipe.experiments[experiment].values.items()}
    return context | {"values": _Values(values)}


class _Values:
    """Looked up by name alone, so that a value may be called `items` or `keys`."""

    def __init__(self, values: dict[str, str]) -> None:
        self.__dict__.update(values)


def shape_for(recipe: Recipe, settings: Settings, experiment: str, gpus: int) -> Shape:
    try:
        return _shape(recipe, settings, experiment, gpus)
    except _ImpossibleError as reason:
        below = _first_valid(
            recipe, settings, experiment, range(gpus - 1, max(0, gpus - _SEARCHED_TOTALS), -1)
        )
        above = _first_valid(recipe, settings, experiment, range(gpus + 1, gpus + _SEARCHED_TOTALS))
        valid = " or ".join(str(total) for total in (below, above) if total)
        remedy = (
            f"Use {valid} GPUs." if valid else "No total near it fits; change `fsdp`, `cp` or `overrides`."
        )
        raise InputError(f"{experiment} on {gpus} GPUs: {reason}. {remedy}") from None


def shapes_of(recipe: Recipe, gpus: list[int]) -> list[tuple[str, Shape]]:
    """Return every experiment's shapes under the recipe's defaults."""
    settings = resolve(Settings(gpus=gpus, allow_unsupported=True), recipe)
    return [
        (name, shape_for(recipe, settings, name, n)) for n in settings.gpus for name in recipe.experiments
    ]


def _first_valid(recipe: Recipe, settings: Settings, experiment: str, totals: range) -> int | None:
    for total in totals:
        try:
            return _shape(recipe, settings, experiment, total).gpus
        except _ImpossibleError:
            continue
    return None


def _shape(recipe: Recipe, settings: Settings, experiment: str, gpus: int) -> Shape:
    if gpus < recipe.min_gpus and not settings.allow_unsupported:
        raise _ImpossibleError(
            f"recipe {recipe.name} supports {recipe.min_gpus} GPUs or more (`allow_unsupported: true` "
            "runs it all the same, marked in the report)"
        )
    per_node = min(gpus, settings.gpus_per_node or recipe.gpus_per_node)
    sizes = _recipe_sizes(recipe, experiment, gpus, per_node) | _user_sizes(recipe, settings, experiment)
    reasons = [
        f"{_TITLES[name]} {sizes[name]} does not divide {gpus}"
        for name in ("cp", "tp", "pp")
        if gpus % sizes[name]
    ]
    if gpus % (product := sizes["tp"] * sizes["pp"] * sizes["cp"]):
        reasons.append(f"TP x PP x CP = {product} does not divide {gpus}")
    if (stage := gpus // sizes["pp"]) % sizes["ep"]:
        of_a_stage = ", the GPUs of one pipeline stage" if sizes["pp"] > 1 else ""
        reasons.append(f"{_TITLES['ep']} {sizes['ep']} does not divide {stage}{of_a_stage}")
    if gpus % per_node:
        reasons.append(f"that is not a whole number of nodes with gpus_per_node {per_node}")
    if gpus % sizes["fsdp"]:
        reasons.append(f"{_TITLES['fsdp']} {sizes['fsdp']} does not divide {gpus}")
    if reasons:
        raise _ImpossibleError(reasons[0])
    shape = Shape(gpus=gpus, nodes=gpus // per_node, gpus_per_node=per_node, **sizes)
    for constraint in recipe.constraints:
        context = experiment_context(recipe, settings, experiment, shape)
        if render(constraint.holds, context).strip() != "True":
            raise _ImpossibleError(render(constraint.message, context).strip().rstrip("."))
    return shape


def _recipe_sizes(recipe: Recipe, experiment: str, gpus: int, per_node: int) -> dict[str, int]:
    table = recipe.experiments[experiment].shapes or {1: Split()}
    row = max((total for total in table if total <= gpus), default=min(table))
    context = {"gpus": gpus, "gpus_per_node": per_node}
    sizes = {name: int(render_number(text, context)) for name, text in table[row].model_dump().items()}
    if min(sizes.values()) < 1:
        raise InputError(
            f"The recipe's shape for {experiment} on {gpus} GPUs has a size below 1. Correct it."
        )
    if gpus < row:  # below the recipe's smallest shape, each size shrinks to one that divides the total
        return {name: math.gcd(size, gpus) for name, size in sizes.items()}
    return sizes


def _user_sizes(recipe: Recipe, settings: Settings, experiment: str) -> dict[str, int]:
    tables = {"fsdp": settings.fsdp, "cp": settings.cp}
    sizes = {name: size for name, table in tables.items() if (size := table.get(experiment, table.get(ALL)))}
    given = given_values(recipe, settings, experiment)
    for name, key in recipe.launch.shape_keys.items():
        if key in given:
            if not given[key].isdecimal() or not int(given[key]):
                raise InputError(f"Override {key}={given[key]}: a size is a whole number above 0.")
            sizes[name] = int(given[key])
    return sizes
