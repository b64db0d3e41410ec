"""The variables that tie a trainer to its own inputs, and those that it takes from the user's shell."""

import os
from collections.abc import Iterable
from pathlib import Path

from seatrial.inputs.caches import cache_variables, hub_cache, users_variables
from seatrial.inputs.environment.own_packages import own_packages_variable
from seatrial.inputs.hub.assets import AssetRequest, asset_requests
from seatrial.inputs.hub.token import token_variable
from seatrial.inputs.hub.view import view_folder
from seatrial.inputs.own_code import own_code
from seatrial.inputs.storable import storable
from seatrial.plan.command import Command, Derived
from seatrial.plan.identity import assets_for
from seatrial.plan.matrix import Plan, Run


def with_input_variables(variables: dict[str, str], plan: Plan, run: Run, derived: Derived) -> dict[str, str]:
    """Return the trainer's variables, with those added that lead it to this plan's code and hub files."""
    cache, environment = plan.settings.cache_dir, Path(derived.env_dir)
    variables = variables | own_packages_variable(plan, environment) | token_variable(cache)
    python_path = variables.get("PYTHONPATH", "")
    if own := own_code(plan, environment, python_path).import_path:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, own), python_path]))
    pins = pins_of(plan, run, derived)
    if pins and variables.get("HF_HUB_CACHE") == str(hub_cache(cache)):
        variables["HF_HUB_CACHE"] = str(view_folder(cache, pins))
    if plan.settings.site.environment:
        variables.setdefault("UV_NO_SYNC", "1")  # a trainer's `uv run` would install into it
    return variables


def pins_of(plan: Plan, run: Run, derived: Derived) -> list[tuple[AssetRequest, str]]:
    """Return a run's staged assets, each with its commit, which is the name of its snapshot."""
    requests = asset_requests(plan)
    names = [name for name in assets_for(plan, run.experiment) if name in derived.assets]
    return [(requests[name], Path(derived.assets[name]).name) for name in names]


def inherited_names(command: Command) -> list[str]:
    """Return the variables that the recipe or the site declares with `<inherited>`.

    The places of caches are left out: a command sets some for itself, and a moved cache trains nothing.
    """
    caches = {*cache_variables(Path()), "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}
    return [
        name for name, value in command.variables.items() if "<inherited>" in value and name not in caches
    ]


def inherited_values(names: Iterable[str]) -> dict[str, str | None]:
    """Return these variables' present values, in a form that may be stored."""
    present = users_variables()
    return {name: storable(name, present[name]) if present.get(name) else None for name in names}
