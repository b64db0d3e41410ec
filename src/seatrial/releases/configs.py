"""Config files as the sides of a comparison, such as two environments of one commit."""

from contextlib import suppress
from pathlib import Path

from seatrial.config.load import Sources
from seatrial.config.reading import merged, read_yaml
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan, load_plan


def is_config(name: str) -> bool:
    """Tell a config from a ref, and from a report or a golden file, which list runs."""
    path = Path(name).expanduser()
    with suppress(OSError):  # a ref may be too long for a file's name
        return path.suffix.lower() in (".yaml", ".yml") and path.is_file() and "runs" not in read_yaml(path)
    return False


def plan_with(sources: Sources, name: str, results: Path | None) -> Plan:
    """Return the plan with a file's settings on top of all others, and with nothing to compare it with."""
    own = Sources(files=[Path(name).expanduser()], with_default_file=False).read()
    try:
        plan = load_plan(sources.model_copy(update={"values": merged(sources.values, own)}))
    except InputError as error:
        raise InputError(f"{name} cannot be used.", *error.problems) from None
    changes = {"baseline": None, "canary": False, "results_dir": results or plan.settings.results_dir}
    return plan.model_copy(update={"settings": plan.settings.model_copy(update=changes)})
