"""The hub token: where it is found, where trainers read it, and keeping it out of logs."""

import mmap
import os
import re
from pathlib import Path

from seatrial.config.reading import read_text
from seatrial.errors import InputError
from seatrial.files import write_atomic
from seatrial.inputs.caches import TOKEN_VARIABLES, token_file

_SHORTEST_TOKEN = 8


def find_tokens(cache: Path) -> dict[str, str]:
    """Return each token that the user has, with where it is from, in the order in which they are tried."""
    home = Path("~/.cache").expanduser()
    logins = [
        os.environ.get("HF_TOKEN_PATH"),
        os.environ.get("HF_HOME") and f"{os.environ['HF_HOME']}/token",
        f"{os.environ.get('XDG_CACHE_HOME', home)}/huggingface/token",
        home / "huggingface/token",
    ]
    texts = [(str(token_file(cache)), _read(token_file(cache)))]
    texts += [(name, os.environ.get(name, "")) for name in TOKEN_VARIABLES]
    texts += [(str(path), _read(Path(path).expanduser())) for path in logins if path]
    tokens: dict[str, str] = {}
    for origin, text in texts:
        if token := text.strip().removeprefix("HF_TOKEN=").strip("'\""):
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(f"{origin} holds more than a token. Leave the token alone in it.")
            tokens.setdefault(token, origin)
    return tokens


def _read(path: Path) -> str:
    return read_text(path) if os.path.isfile(path) else ""  # noqa: PTH113 (false, too, where not permitted)


def write_token(cache: Path, token: str) -> None:
    write_atomic(token_file(cache), token, mode=0o600)


def scrub(path: Path, tokens: list[str]) -> None:
    """Overwrite any token that a trainer printed."""
    tokens = [token for token in tokens if len(token) >= _SHORTEST_TOKEN]
    if not tokens or not path.is_file() or not path.stat().st_size:
        return
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as text:
        for token in tokens:
            start = -1
            while (start := text.find(token.encode(), start + 1)) >= 0:
                text[start : start + len(token)] = b"*" * len(token)
