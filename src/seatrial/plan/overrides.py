"""A trainer's overrides: reading their keys, checking them, and writing them in the trainer's style."""

import functools
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from seatrial.config.launch import Launch, Style
from seatrial.config.reading import read_text
from seatrial.errors import InputError


def key_of(override: str) -> str:
    return override.partition("=")[0].strip().lstrip("+~-")


def values_of(overrides: list[str]) -> dict[str, str]:
    """Return the values by key. As in Hydra, the last one wins."""
    return {key_of(override): override.partition("=")[2].strip() for override in overrides}


def respelled(launch: Launch, overrides: list[str]) -> list[str]:
    """Write flags as `key=value`, spelled as in the recipe if they differ only by `-` and `_`."""
    if launch.style not in ("flags", "joined_flags"):
        return overrides
    ours = {key.replace("_", "-"): key for key in map(key_of, launch.overrides + launch.reserved)}
    flags = [re.sub(r"^([^\s=]+) +", r"\1=", override.strip()) for override in overrides]
    return [
        ours.get(key_of(flag).replace("_", "-"), key_of(flag)) + "".join(flag.partition("=")[1:])
        for flag in flags
    ]


def override_problems(launch: Launch, overrides: list[str]) -> list[str]:
    problems = []
    for override in respelled(launch, overrides):
        if key_of(override) in launch.reserved:
            problems.append(f"Override {override!r}: Seatrial sets {key_of(override)} itself. Remove it.")
        elif launch.style == "file" and "=" not in override:
            problems.append(f"Override {override!r} has no value. Write key=value.")
    return problems


def hydra_problems(overrides: list[str]) -> list[str]:
    """Say which overrides Hydra's own parser refuses."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    parser, problems = OverridesParser.create(), []
    for override in dict.fromkeys(overrides):
        try:
            reason = "it is a sweep" if parser.parse_overrides([override])[0].is_sweep_override() else None
        except HydraException as error:
            reason = str(error).splitlines()[0]
        if reason:
            problems.append(
                f"Hydra cannot use the override {override!r} ({reason}). "
                "Write key=value, with quotes around a value that has commas, brackets or `=`."
            )
    return problems


def as_arguments(style: Style, overrides: list[str]) -> list[str]:
    """Return the words that follow the command. Of flags the last wins, and one with no value is a switch."""
    if style == "file":
        return []
    if style in ("hydra", "pairs"):
        return overrides
    flags = {key_of(override): override.partition("=")[1:] for override in overrides}
    if style == "joined_flags":
        return [f"--{key}{equals}{value}" for key, (equals, value) in flags.items()]
    words = []
    for key, (has_value, value) in flags.items():
        words += [f"--{key}", value] if has_value else [f"--{key}"]
    return words


def as_file(base: Path | None, overrides: list[str]) -> str:
    """Copy a YAML or JSON config, with dotted keys set. A typo would be ignored, so a new key needs `+`."""
    config = read_config(base) if base else {}
    for override in overrides:
        *parents, leaf = key_of(override).split(".")
        try:
            section = functools.reduce(lambda node, key: node.setdefault(key, {}), parents, config)
            if base and leaf not in section and not override.startswith("+"):
                raise InputError(
                    f"Override {override!r}: {base} has no such key. Correct it, or add it with `+`."
                )
            section[leaf] = _typed(override.partition("=")[2])
        except (AttributeError, TypeError, yaml.YAMLError):
            raise InputError(
                f"Override {override!r} does not fit {base}. Check its key and its value."
            ) from None
    if base and base.suffix == ".json":
        return json.dumps(config, indent=2, default=str)
    return yaml.safe_dump(config, sort_keys=False)


def read_config(path: Path) -> Any:
    """Read a trainer's own config file."""
    text = read_text(path)
    with suppress(ValueError):
        if path.suffix == ".json":
            return json.loads(text)
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def _typed(text: str) -> Any:
    value = yaml.safe_load(text)
    try:
        # YAML 1.1 takes 1e-4 for text.
        return float(text) if isinstance(value, str) else value
    except ValueError:
        return value
