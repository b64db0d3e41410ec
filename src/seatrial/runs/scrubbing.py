"""Overwriting secrets in all that an attempt stores. Each file keeps its length.

The job scrubs its logs as they grow and its whole folder at its end, since only it is sure to know the
secrets that the trainer had. The command that collects the job scrubs again, in case the job was killed.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.config.credentials import known_logins
from seatrial.errors import InputError
from seatrial.inputs.hub.token import find_tokens
from seatrial.runs.attempt import Attempt
from seatrial.secrets import is_searchable, secret_spans, secret_values

_BLOCK = 1 << 23
_OVERLAP = 1 << 16
"""Blocks overlap by more than any secret is long."""
_STRONG_LENGTH = 16
"""A secret of this length is no ordinary word."""


def known_secrets(attempt: Attempt, cache_dir: Path | None) -> set[str]:
    """Return the values that this process knows to be secret, also as JSON and repr() would spell them."""
    values = secret_values(os.environ) | {password for _, password in known_logins().values()}
    with suppress(InputError):
        values |= set(find_tokens(cache_dir) if cache_dir else ())
    # A weak password can be a word of the config, such as the user's name in a path. Masking that would
    # protect nothing, and would damage the records.
    spec = attempt.spec_file.read_text(encoding="utf-8")
    words = {value for value in values if len(value) < _STRONG_LENGTH and value in spec}
    values = set(filter(is_searchable, values - words))
    return values | {json.dumps(value)[1:-1] for value in values} | {repr(value)[1:-1] for value in values}


def scrub_attempt(attempt: Attempt, secrets: Collection[str]) -> None:
    """Scrub every file in an attempt's folder. No link is followed."""
    for folder, _, names in os.walk(attempt.folder):
        for path in (Path(folder, name) for name in names):
            if path.is_file() and not path.is_symlink():
                scrub_file(path, secrets)


def scrub_file(path: Path, secrets: Collection[str]) -> None:
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        # Each block is read before the one before it is scrubbed, which could mask the start of a secret.
        start, block = 0, file.read(_BLOCK + _OVERLAP)
        while block:
            following = os.pread(file.fileno(), _BLOCK + _OVERLAP, start + _BLOCK)
            scrub_block(path, start, block, secrets)
            start, block = start + _BLOCK, following


def scrub_block(path: Path, start: int, block: bytes, secrets: Collection[str]) -> bytes:
    """Mask the secrets in a block that was read from `path` at `start`, there and in the returned copy."""
    spans = list(secret_spans(block, secrets))
    if not spans:
        return block
    masked = bytearray(block)
    with owned.open_to_edit(path) as file:
        for begin, end in spans:
            masked[begin:end] = b"*" * (end - begin)
            os.pwrite(file.fileno(), masked[begin:end], start + begin)
    return bytes(masked)
