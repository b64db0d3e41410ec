"""A name and password in a git URL. They are taken out of it as soon as it is read, and only git gets them.

They wait in this process's environment, which the steps of the pipeline inherit and jobs do not.
"""

import json
import os
import re
from urllib.parse import unquote

from seatrial.secrets import CREDENTIALS_VARIABLE

# People paste passwords that hold @ or /. A colon before a number and a slash is a port's.
_WITH_LOGIN = re.compile(
    r"(?P<scheme>[\w+]+://)(?P<login>[^/:]*:(?!\d+/).*|[^/]*)@(?P<host>[^/@]*)(?P<path>.*)"
)


def without_credentials(url: str) -> str:
    """Return the URL without its secret, which is kept for git. The user's name for ssh is no secret."""
    match = _WITH_LOGIN.fullmatch(url.strip())
    if match is None:
        return url.strip()
    scheme, login, host, path = match.groups()
    name, _, password = login.partition(":")
    if not scheme.lower().startswith("http"):
        return f"{scheme}{name}@{host}{path}"
    logins = known_logins() | {scheme.lower() + host: (unquote(name), unquote(password))}
    os.environ[CREDENTIALS_VARIABLE] = json.dumps(logins)
    return scheme + host + path


def known_logins() -> dict[str, tuple[str, str]]:
    """Return the name and password for each server, such as https://example.org."""
    return dict(json.loads(os.environ.get(CREDENTIALS_VARIABLE, "{}")))
