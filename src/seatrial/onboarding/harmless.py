"""Which of the user's values may be copied into a recipe, a file that is shared and committed."""

import os
import re
from collections.abc import Sequence

from seatrial.secrets import hide, is_class_name, is_number_or_switch, is_secret, may_be_secret, secret_values

_RANDOM_LOOKING = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-")
_NAMES_A_LOGIN = re.compile(r"(?i)user|login|account|proxy")
_NAMES_A_STORE = re.compile(r"(?i)(?<![a-z])(s3|aws|minio|oss|s?ftp|db|creds?)(?![a-z])")
_ID_AND_PASSWORD = re.compile(r"[\w.@-]+:(?!//|\d+$)(?P<password>\S+)")
_MIXED = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z\d+/]{8,}")
_TUNES_A_LIBRARY = re.compile(
    r"(ACCELERATE|CUBLAS|CUDA|CUDNN|DS|FI|FSDP|GLOO|JAX|MKL|NCCL|NVTE|PARALLELISM_CONFIG|(PY)?TORCH|UCX|XLA)_"
)
_WEB_ADDRESS = re.compile(r"https?://[^/\s]+/\S")
"""Its path or query may be all that a service asks for, as with a webhook."""
_NAMES_A_VERSION = re.compile(r"(?i)revision|commit|(?<![a-z])(sha|rev|hash)(?![a-z])")
_SHORTEST_HIDDEN = 6
_INNER_SETTING = re.compile(r"""([\w.-]+)["']?\s*[:=]\s*["']?([^\s"',}]+)""")
"""As in an argument that is a JSON object."""


def is_harmless_variable(name: str, value: str) -> bool:
    """Tell whether any variable can be copied: it must hold a number, a switch or an existing path."""
    return not is_secret(name, value) and (is_number_or_switch(value) or _is_existing_path(value))


def is_harmless_assignment(name: str, value: str, written: str) -> bool:
    """Tell whether a variable that the command set can be copied. `written` is the command with its scripts.

    A value that is not written out there may have come from a file of secrets, or from another variable.
    """
    if is_harmless_variable(name, value):
        return True
    is_written_out = re.search(rf"\b{name}=[\"']?(\$\{{{name}:?-)?{re.escape(value)}", written)
    return bool(is_written_out or _TUNES_A_LIBRARY.match(name)) and _is_harmless(name, value)


def is_harmless_setting(name: str, values: Sequence[str]) -> bool:
    """Tell whether an argument can be copied: neither its name nor its values look like a secret."""
    return all(_is_harmless(name, value) for value in values)


def _is_harmless(name: str, value: str) -> bool:
    if is_secret(name, value) or without_secrets(value) != value:
        return False
    if _is_existing_path(value):
        return True
    if _WEB_ADDRESS.search(value) or any(may_be_secret(*pair) for pair in _INNER_SETTING.findall(value)):
        return False
    if may_be_secret(name, value) or _is_login(name, value):
        return False
    is_a_name = is_class_name(value) or _NAMES_A_VERSION.search(name)
    return bool(is_a_name) or not _RANDOM_LOOKING.search(value)


def _is_login(name: str, value: str) -> bool:
    if ":" in value and _NAMES_A_LOGIN.search(name):
        return True
    if not (pair := _ID_AND_PASSWORD.fullmatch(value)):
        return False
    password = pair["password"]
    return bool(_NAMES_A_STORE.search(name) or (_MIXED.fullmatch(password) and not is_class_name(password)))


def _is_existing_path(value: str) -> bool:
    return "/" in value and os.path.lexists(value)


def without_secrets(text: str, withheld: Sequence[str] = ()) -> str:
    """Hide the environment's secrets, and those that were left out of the recipe, in a trainer's output."""
    return hide(text, {*secret_values(os.environ), *withheld})


def withheld_values(words: Sequence[str]) -> list[str]:
    """Return the values on a command line that are not harmless, and are long enough to search for."""
    flags = [word if word.startswith("-") else "" for word in ["", *words]]
    pairs = []
    for flag, word in zip(flags, words, strict=False):
        is_pair = re.match(r"[\w.+-]+=", word) and (word.startswith("-") or not may_be_secret(flag, word))
        pairs.append(word.split("=", 1) if is_pair else [flag, word])
    return [
        value for name, value in pairs if len(value) >= _SHORTEST_HIDDEN and not _is_harmless(name, value)
    ]
