"""The form in which a value from the user's shell is stored with the results."""

import re

from seatrial.files import value_digest
from seatrial.secrets import hide, is_number_or_switch, is_secret, looks_like_a_path

_SECRET_IS_SET = "(a secret)"
_DIGITS = 16
_URL = re.compile(r"://\S*")
_SEPARATORS = re.compile(r"""[\s,:;'"\[\]{}]+|=(?=[^=\s])""")


def storable(name: str, value: str) -> str:
    """Return what may be stored of a value from the user's shell, where any text could be a secret.

    A number, a switch and paths stay as they are. Anything else becomes a digest, followed by the paths in
    it, since the job looks for files there. Paths are told by their look: one that appears is no new value.
    """
    value = hide(value)  # a new password in a URL is no change, but a new address is
    if is_secret(name, value):
        return _SECRET_IS_SET
    if is_number_or_switch(value):
        return value
    if "://" not in value and all(map(looks_like_a_path, value.strip(":").split(":"))):
        return value
    paths = filter(looks_like_a_path, _SEPARATORS.split(_URL.sub("", value)))
    return " ".join([f"(digest {value_digest([name, value])[:_DIGITS]})", *paths])
