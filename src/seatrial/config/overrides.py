"""A trainer's overrides as users type them: a list, a single one, or a mapping of keys to values."""

from collections.abc import Iterable
from typing import Any

from seatrial.secrets import refuse_secret


def _text(value: Any) -> str:
    """Write a YAML value as it is typed in an override."""
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def assignments(value: Any) -> list[str]:
    """Flatten lists and nested mappings to `a.b=c` overrides."""
    if isinstance(value, list):
        return [line for item in value for line in assignments(item)]
    if not isinstance(value, dict):
        return [] if value is None else [_text(value)]
    lines = []
    for key, item in value.items():
        if isinstance(item, dict):
            lines += [f"{key}.{line}" for line in assignments(item)]
        else:
            lines.append(f"{key}={_text(item)}")
    return lines


def refuse_secrets(overrides: Iterable[str]) -> None:
    for line in overrides:
        key, _, text = line.partition("=")
        if text:
            refuse_secret(key.lstrip("+-~"), text)
