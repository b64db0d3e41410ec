"""Config values that come from outside the config's files. Each stays text, so 1.10 is never 1.1."""

import json
from pathlib import Path
from typing import Any

import yaml

from seatrial.config.base import spelling
from seatrial.config.load import Sources
from seatrial.config.reading import merged, read_yaml
from seatrial.errors import InputError


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Return the values of `--config KEY=VALUE ...`, read as Snakemake reads them but with no numbers."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--config {assignment}: write KEY=VALUE.")
        values = merged(values, {key.strip(): _parse_value(key, text)})
    return values


def _parse_value(key: str, text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    try:
        value = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        if text.startswith(("[", "{")):
            raise InputError(f"--config {key}: its brackets or quotes do not match.") from None
        return text
    return value if isinstance(value, dict | list) else text or None


def as_typed_in_profile(values: dict[str, Any], profile: Path) -> dict[str, Any]:
    """Return the values of a profile's `config` mapping as its file spells them, except templates."""
    written = read_yaml(profile)
    typed = written.get("config")
    if not isinstance(typed, dict):
        return values
    has_templates = "__use_yte__" in written
    return values | {
        key: value
        for key, value in typed.items()
        if key in values and not (has_templates and "?" in str(value))
    }


def refuse_numbers_as_refs(values: dict[str, Any]) -> None:
    """Check the config that a host workflow hands to the module, of which the spelling is already lost."""
    for key, value in values.items():
        name = spelling(key)
        if name == "baseline" and isinstance(value, dict):
            refuse_numbers_as_refs(value)
        elif name in ("release_ref", "ref") and not isinstance(value, str | None):
            raise InputError(
                f"config: `{key}` was read as the number {value}, which may be another ref: "
                "1.10 becomes 1.1. Put it in quotes."
            )


def as_options(sources: Sources) -> list[str]:
    """Return the `--configfile` and `--config` options that give these files and values."""
    options = []
    if sources.files:
        options += ["--configfile", *map(str, sources.files)]
    if sources.values:
        options += ["--config", *(f"{key}={_as_text(value)}" for key, value in sources.values.items())]
    return options


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
