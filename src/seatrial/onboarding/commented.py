"""YAML with comments, which PyYAML does not write."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

TO_DO = "TODO: "
_WIDTH, _SHORT = 110, 80


@dataclass(frozen=True)
class Commented:
    value: Any
    """None writes the comment alone."""
    comment: str


def to_do(value: Any, text: str) -> Commented:
    """Mark what could not be learnt. The text says what to write there."""
    return Commented(value, TO_DO + text)


def comments_in(value: Any) -> Iterator[str]:
    while isinstance(value, Commented):
        yield value.comment
        value = value.value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from comments_in(item)


def as_yaml(sections: list[dict[str, Any]]) -> str:
    """Write the mappings as one, with a blank line between them. Keys with nothing in them are left out."""
    return "\n\n".join(filter(None, ("\n".join(_lines(section, "")) for section in sections))) + "\n"


def _lines(collection: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    for key, value in enumerate(collection) if isinstance(collection, list) else collection.items():
        while isinstance(value, Commented):
            yield from _comment(value.comment, indent)
            value = value.value
        if value not in (None, [], {}):
            start = f"{indent}-" if isinstance(collection, list) else f"{indent}{_scalar(key)}:"
            yield from _entry(start, value, f"{indent}  ")


def _comment(text: str, indent: str) -> list[str]:
    printable = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    lines = textwrap.wrap(printable, _WIDTH - 2 - len(indent), break_on_hyphens=False, break_long_words=False)
    return [f"{indent}# {line}" for line in lines]


def _entry(start: str, value: Any, indent: str) -> list[str]:
    if isinstance(value, str) and re.fullmatch(r"(?:[!-~][ -~]*\n)+", value):
        return [f"{start} |", *(indent + line for line in value.splitlines())]
    if not isinstance(value, dict | list):
        return [f"{start} {_scalar(value)}"]
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        short = f"{start} [{', '.join(_scalar(each, in_brackets=True) for each in value)}]"
        if len(short) < _SHORT:
            return [short]
    lines = list(_lines(value, indent))
    return [f"{start} {lines[0].lstrip()}", *lines[1:]] if start.endswith("-") else [start, *lines]


def _scalar(value: Any, in_brackets: bool = False) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    needs_quotes = not value.isprintable() or (in_brackets and re.search(r"[,\[\]{}?:]", value))
    if not needs_quotes and yaml.safe_dump(value, width=1 << 20, allow_unicode=True) == f"{value}\n...\n":
        return value
    if value.isprintable() and re.search(r'[\\"]', value):
        return "'{}'".format(value.replace("'", "''"))
    return yaml.safe_dump(value, default_style='"', width=1 << 20, allow_unicode=True).rstrip()
