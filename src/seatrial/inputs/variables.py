"""The variables that tie a trainer to its own inputs, and those that it takes from the user's shell."""

from collections.abc import Iterable
from pathlib import Path

from seatrial.inputs.caches import cache_variables, users_variables
from seatrial.inputs.environment.own_packages import own_packages_variable
from seatrial.plan.command import Command, Derived
from seatrial.plan.matrix import Plan, Run
from seatrial.secrets import is_secret

_SECRET_IS_SET = "(a secret)"


def with_input_variables(variables: dict[str, str], plan: Plan, run: Run, derived: Derived) -> dict[str, str]:
    """Return the trainer's variables, with those added that lead it to this plan's code and hub files."""
    return variables | own_packages_variable(plan, Path(derived.env_dir))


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
    values = {name: present.get(name) or None for name in names}
    return {
        name: _SECRET_IS_SET if value and is_secret(name, value) else value for name, value in values.items()
    }
