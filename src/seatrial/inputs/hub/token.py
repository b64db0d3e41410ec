"""The hub token: where it is found, and where trainers read it."""

import logging
import os
import re
from pathlib import Path

from seatrial import owned
from seatrial.config.reading import read_text
from seatrial.errors import InputError
from seatrial.inputs.caches import token_file
from seatrial.secrets import HUB_TOKEN_VARIABLES

log = logging.getLogger(__name__)

_TOKEN = r"[!-~]+"


def find_tokens(cache: Path) -> dict[str, str]:
    """Return each token that the user has, with where it is from, in the order in which they are tried."""
    home = Path("~/.cache").expanduser()
    logins = [
        os.environ.get("HF_TOKEN_PATH"),
        os.environ.get("HF_HOME") and f"{os.environ['HF_HOME']}/token",
        f"{os.environ.get('XDG_CACHE_HOME', home)}/huggingface/token",
        home / "huggingface/token",
    ]
    texts = [(str(path), _read(path)) for path in (token_file(cache), _second_file(cache))]
    texts += [(name, os.environ.get(name, "")) for name in HUB_TOKEN_VARIABLES]
    texts += [(str(path), _read(Path(path).expanduser())) for path in logins if path]
    tokens: dict[str, str] = {}
    for origin, text in texts:
        if token := text.strip().removeprefix("HF_TOKEN=").strip("'\""):
            if not re.fullmatch(_TOKEN, token):
                raise InputError(f"{origin} holds more than a token. Leave the token alone in it.")
            tokens.setdefault(token, origin)
    return tokens


def tokens_to_try(cache: Path) -> dict[str, str]:
    """Like `find_tokens`, for a caller that is about to ask the hub.

    A login through the browser expires, and the hub's client renews it in its own files, as `hf` would.
    It may also know a token that no file holds, such as that of a CI job.
    """
    from huggingface_hub import get_token

    try:
        current = get_token()
    except Exception as error:  # the client lets through whatever an unreadable file or a refusal raises
        log.warning("warning: the hub's client could not log in (%s)", type(error).__name__)
        current = None
    tokens = find_tokens(cache)
    if current and re.fullmatch(_TOKEN, current) and not any(token in current for token in tokens):
        tokens[current] = "the hub client's login"
    return tokens


def _read(path: Path) -> str:
    return read_text(path) if os.path.isfile(path) else ""  # noqa: PTH113 (false, too, where not permitted)


def write_token(cache: Path, token: str) -> None:
    """Leave the token where trainers read it. A login of the user's in that place stays as it is."""
    usual, second = token_file(cache), _second_file(cache)
    if owned.is_ours(usual) or owned.is_free(usual):
        owned.write(usual, token, mode=0o600)
    if _read(usual).strip() == token:
        owned.discard(second)
    else:
        owned.write(second, token, mode=0o600)


def token_variable(cache: Path) -> dict[str, str]:
    """Return the variable that leads a trainer to the token, if that is not in the usual place."""
    return {"HF_TOKEN_PATH": str(_second_file(cache))} if _second_file(cache).exists() else {}


def _second_file(cache: Path) -> Path:
    return cache / "hub-token"
