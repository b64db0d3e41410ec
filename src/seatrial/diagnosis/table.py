"""The tables of causes and signatures, and how a signature is chosen for a chain of exceptions."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import yaml

from seatrial.config.base import nearest
from seatrial.config.logs import Blame, LogFormat, Signature
from seatrial.errors import InputError
from seatrial.records import Frozen

Trait = Literal[
    "at_start_up",  # programs often report it as they start, and then do without; it strikes all ranks alike
    "no_culprit",  # no single rank is at fault for it
    "symptom",  # a lost node or a killed process elsewhere looks like this
    "waits_for_peer",  # it is reported by ranks that waited for one which may have failed without a word yet
    "kills_ranks",  # ranks notice it minutes before the scheduler reports it
    "ends_a_wait",  # a job that has failed without exiting ends so in the end
    "in_collective",  # the Flight Recorder can show which rank is behind it
    "prevents_save",  # it explains a missing checkpoint, even if training went on
]

UNKNOWN = Signature(cause="exception", pattern="Traceback")
"""For an exception that no signature matches."""


class Cause(Frozen):
    meaning: str
    blame: Blame | None = None
    remedy: str
    traits: tuple[Trait, ...] = ()


def _load(name: str) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(files(__package__).joinpath(name).read_bytes(), loader)


@cache
def causes() -> dict[str, Cause]:
    return {name: Cause(**fields) for name, fields in _load("causes.yaml").items()}


def describe(cause: str) -> Cause:
    """Return what a cause means. A recipe or the supervisor may name one that the table lacks."""
    return causes().get(cause) or Cause(meaning=f"The run failed with {cause}", remedy="Read the evidence.")


def has_trait(cause: str, trait: Trait) -> bool:
    return trait in describe(cause).traits


@cache
def _built_in() -> tuple[Signature, ...]:
    return tuple(Signature(**fields) for fields in _load("signatures.yaml"))


def signatures(format: LogFormat) -> tuple[Signature, ...]:
    """Return all signatures in the order in which they are tried: the recipe's, then the built-in ones."""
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


def is_waived(signature: Signature, waive: Sequence[str]) -> bool:
    return signature.harmless and signature.id in waive


def matches(signature: Signature, message: str, context: str) -> bool:
    """Tell whether `message` has the signature's pattern, and `context` its `within`."""
    if not re.search(signature.pattern, message):
        return False
    return signature.within is None or bool(re.search(signature.within, context))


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
