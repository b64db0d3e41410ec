"""The tables of causes and signatures, and how a signature is chosen for a chain of exceptions."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from seatrial.config.base import nearest
from seatrial.config.logs import Blame, LogFormat, Signature
from seatrial.errors import InputError
from seatrial.records import Frozen

UNKNOWN = Signature(cause="exception", pattern="Traceback")


class Cause(Frozen):
    meaning: str
    blame: Blame | None = None
    remedy: str


def _load(name: str) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(files(__package__).joinpath(name).read_bytes(), loader)


@cache
def causes() -> dict[str, Cause]:
    return {name: Cause(**fields) for name, fields in _load("causes.yaml").items()}


def describe(cause: str) -> Cause:
    """Return what a cause means. A recipe or the supervisor may name one that the table lacks."""
    return causes().get(cause) or Cause(meaning=f"The run failed with {cause}", remedy="Read the evidence.")


@cache
def _built_in() -> tuple[Signature, ...]:
    return tuple(Signature(**fields) for fields in _load("signatures.yaml"))


def signatures(format: LogFormat) -> tuple[Signature, ...]:
    return (*format.signatures, *_built_in())


def check_waivers(waive: Sequence[str], format: LogFormat) -> None:
    known = sorted({entry.id for entry in signatures(format) if entry.harmless and entry.id})
    if wrong := [name for name in waive if name not in known]:
        raise InputError(
            *(
                f"{name!r} is no harmless signature, so it cannot be waived. {nearest(name, known)}"
                for name in wrong
            )
        )


def matches(signature: Signature, message: str, context: str) -> bool:
    return bool(re.search(signature.pattern, message)) and (
        signature.within is None or bool(re.search(signature.within, context))
    )


def exit_words(code: int) -> str:
    """Return an exit code in the one spelling that the signatures know."""
    return f"<exit code {code}>"


def classify(table: Sequence[Signature], messages: Sequence[str], context: str) -> Signature:
    """Return the specific signature of the earliest exception that has one, or else the first generic one."""
    for message in messages:
        for signature in table:
            if not signature.generic and matches(signature, message, context):
                return signature
    everything = "\n".join(messages)
    return next((entry for entry in table if entry.generic and matches(entry, everything, context)), UNKNOWN)
