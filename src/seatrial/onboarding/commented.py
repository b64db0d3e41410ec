"""YAML with comments, which PyYAML does not write."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

TO_DO = "TODO: "
_WIDTH = 110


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
    """Write the mappings as one, with a blank line between them."""
    return "\n\n".join("\n".join(_lines(section, "")) for section in sections if section) + "\n"


def _lines(collection: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    is_list = isinstance(collection, list)
    for key, value in enumerate(collection) if isinstance(collection, list) else collection.items():
        while isinstance(value, Commented):
            text = " ".join("".join(each if each.isprintable() else " " for each in value.comment).split())
            yield from (
                f"{indent}# {line}"
                for line in textwrap.wrap(
                    text, _WIDTH - 2 - len(indent), break_on_hyphens=False, break_long_words=False
                )
            )
            value = value.value
        start = f"{indent}-" if is_list else f"{indent}{_scalar(key)}:"
        if value is None or value in ([], {}):
            continue
        if (
            isinstance(value, str)
            and value.endswith("\n")
            and value.replace("\n", "").isprintable()
            and value[0] != " "
        ):
            yield from [f"{start} |", *(f"{indent}  {line}" for line in value.splitlines())]
        elif not isinstance(value, dict | list):
            yield f"{start} {_scalar(value)}"
        elif (
            isinstance(value, list)
            and all(isinstance(each, str) for each in value)
            and len(short := f"{start} [{', '.join(_scalar(each, True) for each in value)}]") < 80
        ):
            yield short
        else:
            yield from [start, *_lines(value, f"{indent}  ")]


def _scalar(value: Any, in_brackets: bool = False) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    needs_quotes = not value.isprintable() or (in_brackets and re.search(r"[,\[\]{}?:]", value))
    if not needs_quotes and yaml.safe_dump(value, width=1 << 20, allow_unicode=True) == f"{value}\n...\n":
        return value
    if value.isprintable() and re.search(r'[\\"]', value):
        return "'{}'".format(value.replace("'", "''"))
    return yaml.safe_dump(value, default_style='"', width=1 << 20, allow_unicode=True).rstrip()
