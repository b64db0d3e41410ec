"""YAML as people save it, read into models with every problem named at once."""

import re
import typing
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from seatrial.config.base import nearest
from seatrial.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000
_LONGEST_ECHO = 20

Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MiB. Check that it is the right file.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def _refuse_no_break_spaces(text: str, path: Path) -> None:
    """Refuse the spaces of text pasted from a web page: YAML takes them for letters."""
    if found := re.search("(?m)(?:^[ -]*|^[ -]*[\\w.-]+: *)\u00a0", text):
        line = text.count("\n", 0, found.end()) + 1
        raise InputError(f"{path}, line {line}: there is a no-break space. Type an ordinary one.")


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file, with each scalar as it was typed, so `1:30:00`, `0123` and `no` keep their meaning."""
    text = read_text(path)
    _refuse_no_break_spaces(text, path)
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
        value = None if node is None else _YamlBuilder(path).build(node, 0)
    except RecursionError:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{where}: {problem}. Indent with spaces, and quote text with `: ` or `{{`."
        ) from None
    if not isinstance(value, dict | None):
        raise InputError(f"{path} must hold `key: value` lines, with a space after each colon.")
    return value or {}


class _YamlBuilder:
    """Turns YAML nodes into dicts, lists and texts, within the limits of size and nesting."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(f"{self.path} is over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, child in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.path}, line {line}: quote text that starts with `{{` or `[`.")
            if key.value in lines:
                raise InputError(
                    f"{self.path}, line {line}: duplicate key {key.value!r}, "
                    f"first given on line {lines[key.value]}. Keep one."
                )
            lines[key.value] = line
            value = self.build(child, depth + 1)
            if key.value == "<<" and isinstance(value, dict):
                inherited = value
            else:
                own[key.value] = value
        return inherited | own


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay `over` on `base`. Mappings merge key by key, as Snakemake's config does."""
    both = [key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)]
    return base | over | {key: merged(base[key], over[key]) for key in both}


def validate(model: type[Model], data: object, source: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [f"{source}: {_explain(model, dict(problem))}" for problem in error.errors()]
        raise InputError(*dict.fromkeys(problems)) from None


def _explain(model: type[BaseModel], problem: dict[str, Any]) -> str:
    # Values are not echoed wholesale: a mistyped key may hold a token.
    where = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{where}`. {nearest(problem['loc'][-1], _keys_at(model, problem['loc'][:-1]))}"
    if problem["type"] == "missing":
        return f"`{where}` is missing. Add it."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] != "value_error" and isinstance(problem["input"], str | int | float):
        message += f", not {str(problem['input'])[:_LONGEST_ECHO]!r}"
    return f"`{where}`: {message}." if where else f"{message}."


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    """Return the keys that are allowed at a place in a file, such as ("experiments", "E1")."""
    to_skip = 0  # the user's own names, and list indices
    for part in location:
        if to_skip:
            to_skip -= 1
        elif isinstance(part, str) and part in model.model_fields:
            model, to_skip = _model_in(model.model_fields[part].annotation) or (model, 0)
    return list(model.model_fields)


def _model_in(annotation: Any) -> tuple[type[BaseModel], int] | None:
    """Return the model inside a field's type, and how many keys or indices lead to it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, 0
    for inner in typing.get_args(annotation):
        if found := _model_in(inner):
            model, depth = found
            is_container = typing.get_origin(annotation) in (dict, list, tuple)
            return model, depth + 1 if is_container else depth
    return None
