"""The base of every model that users write, and the value types that they share."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator


def nearest(word: str, known: list[str]) -> str:
    """Return a sentence that suggests what a mistyped word may have meant."""
    close = difflib.get_close_matches(word.lower(), [name.lower() for name in known], n=1, cutoff=0.6)
    if close:
        return f"Did you mean {next(name for name in known if name.lower() == close[0])!r}?"
    return f"Choose from: {', '.join(known)}."


def spelling(key: object) -> str:
    """Return a key as the models spell it: `Release-Ref` is `release_ref`."""
    return str(key).strip().lower().replace("-", "_")


class Strict(BaseModel):
    """Refuses unknown keys, naming the nearest. A key left empty takes its default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        tidy: dict[str, Any] = {}
        for key, value in data.items():
            name = spelling(key)
            if name in tidy:
                raise ValueError(f"{name!r} is given twice, in different spellings. Keep one.")
            if value is not None or name not in cls.model_fields:
                tidy[name] = value
        return tidy


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[] ").replace(",", " ").replace(";", " ").split()
    return [value] if isinstance(value, int | float) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (keeps links; never raises)


Words = BeforeValidator(_split)
"""Lets a list of words be typed as `a`, `a,b` or `a b`."""

AnyCase = BeforeValidator(_lower)

UserPath = Annotated[Path, AfterValidator(_absolute)]
"""A path with `~` expanded, taken from the working folder if relative."""
