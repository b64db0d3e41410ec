"""Filling in a recipe's templates. Values are never read as templates, so users' text stays text."""

import glob
import math
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from seatrial.config.dataset import DatasetSettings
from seatrial.config.reading import validate
from seatrial.config.recipe import Recipe
from seatrial.errors import InputError


def hydra_text(value: object) -> str:
    """Quote a value as one literal string in a Hydra override."""
    text = str(value)
    if re.fullmatch(r"[\w/.@+-]+", text, re.ASCII):
        return text
    # Backslashes are special only before `${`, before a quote and at the end.
    text = re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + "\\${", text)
    text = re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + (match[2] and "\\'"), text)
    return f"'{text}'"


def _under(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))  # noqa: PTH207


_JINJA = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_JINJA.filters["hydra"] = hydra_text
_JINJA.globals.update(gcd=math.gcd, min=min, max=max, glob=_under)


@cache
def _compiled(template: str) -> Template:
    return _JINJA.from_string(template)


def render(template: str, context: Mapping[str, Any]) -> str:
    if "{" not in template:
        return template
    try:
        return _compiled(template).render(context)
    except (TemplateError, ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f"The recipe's template {template!r} fails: {error}. Correct it.") from None


def render_words(templates: Iterable[str], context: Mapping[str, Any]) -> list[str]:
    return [word for template in templates if (word := render(template, context).strip())]


def render_table(templates: Mapping[str, str], context: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name, template in templates.items() if (text := render(template, context))}


def with_dataset_source(recipe: Recipe, options: Mapping[str, str]) -> Recipe:
    """Put `options` into the recipe's hub dataset. One template may give several globs."""
    source, context = recipe.dataset.source, {"options": options}
    if source is None or source.repo is None:
        return recipe
    fields = source.model_dump(exclude_unset=True)
    fields |= {key: render(getattr(source, key), context) for key in ("repo", "revision", "subpath")}
    fields |= {
        key: " ".join(render_words(getattr(source, key), context)).split() for key in ("include", "ignore")
    }
    source = validate(DatasetSettings, fields, f"recipe {recipe.name}'s dataset")
    return recipe.model_copy(update={"dataset": recipe.dataset.model_copy(update={"source": source})})


def render_number(template: str, context: Mapping[str, Any]) -> float:
    text = render(template, context)
    try:
        return float(text)
    except ValueError:
        raise InputError(f"The recipe's {template!r} gives {text!r}, not a number. Correct it.") from None
