"""Twins: overrides that must not change the training, or must. A recipe and a config both name them."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from seatrial.config.base import AnyCase, Strict, Words
from seatrial.config.overrides import assignments, refuse_secrets


class Twin(Strict):
    """A further start of a few steps, to compare with the run's own. A bare list of overrides will do."""

    overrides: Annotated[list[str], BeforeValidator(assignments), Field(min_length=1)]
    """In a recipe they are templates, and a twin applies only where one of them is not empty."""
    expect: Annotated[Literal["same", "different"], AnyCase] = "same"
    experiments: Annotated[list[str], Words] = []
    """None means all."""
    shapes: Annotated[Literal["smallest", "all"], AnyCase] = "smallest"

    @model_validator(mode="before")
    @classmethod
    def _from_overrides(cls, data: Any) -> Any:
        return {"overrides": data} if isinstance(data, list | str) else data

    @field_validator("overrides")
    @classmethod
    def _hold_no_secret(cls, overrides: list[str]) -> list[str]:
        refuse_secrets(overrides)
        return overrides


def _by_name(table: Any) -> Any:
    """Check the names, which become folders. A twin that is `off` is None."""
    if not isinstance(table, dict):
        raise ValueError("give each twin under its name. `checks: {twins: off}` turns them all off")
    twins = {}
    for key, twin in table.items():
        name = str(key).strip().lower()
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise ValueError(f"{key!r} cannot name a twin. Use up to 40 letters, digits, `_` and `-`")
        if name in twins:
            raise ValueError(f"{name!r} is given twice, in different spellings. Keep one")
        twins[name] = None if str(twin).lower() in ("off", "false") else twin
    return twins


Twins = Annotated[dict[str, Twin | None], BeforeValidator(_by_name)]
