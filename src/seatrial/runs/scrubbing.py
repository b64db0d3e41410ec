"""Overwriting secrets in all that an attempt stores. Each file keeps its length.

The job scrubs its logs as they grow and its whole folder at its end, since only it is sure to know the
secrets that the trainer had. The command that collects the job scrubs again, in case the job was killed.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.config.credentials import known_logins
from seatrial.errors import InputError
from seatrial.inputs.hub.token import find_tokens
from seatrial.runs.attempt import Attempt
from seatrial.runs.reads import READS_FILE, Reads
from seatrial.secrets import NamedSecret, is_searchable, named_secrets, secret_spans, secret_values

_BLOCK = 1 << 23
_OVERLAP = 1 << 16
"""Blocks overlap by more than any secret is long."""
_STRONG_LENGTH = 16
"""A secret of this length is no ordinary word."""
_TEXTS = (".out", ".err", ".log", ".txt", ".yaml", ".yml")
"""Records are not among them: there a name such as `token` or `attention.key` stands before a digest."""
_SCRIPT = re.compile(r"\.(env|sh|bash|zsh|sbatch|slurm)$|[/:]\.env[\w.-]*$")
_MOST_LEARNED = 32
"""Each value costs one more search through every log."""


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
    scrubber = Scrubber({*secrets, *_secrets_of_scripts(attempt)})
    for folder, _, names in os.walk(attempt.folder):
        for path in (Path(folder, name) for name in names):
            if path.is_file() and not path.is_symlink():
                scrubber.scrub_file(path)


def _secrets_of_scripts(attempt: Attempt) -> set[str]:
    """Return the secrets that are set in the shell scripts and `.env` files which the trainer has read."""
    reads, values = Reads.cached(attempt.folder / READS_FILE), set[str]()
    origin = attempt.spec.origin if reads else None
    if reads is None or origin is None:
        return values
    for place in filter(_SCRIPT.search, reads.files):
        path = Path(origin.path_of(place))
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _BLOCK:
                text = path.read_bytes()
                values |= _distinctive_values(text, named_secrets(text))
    spec = attempt.spec_file.read_text(encoding="utf-8")
    return {value for value in values if value not in spec}


def _distinctive_values(text: bytes, found: Iterable[NamedSecret]) -> set[str]:
    return {text[each.start : each.end].decode(errors="replace") for each in found if each.is_distinctive}


class Scrubber:
    """Masks the known secrets in any file, and in a text also those that stand after a secret's name."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._known = set(secrets)
        self._learned: set[str] = set()
        """Values that a text has named. `set -x` prints them again, without the name, where they are used."""

    def scrub_file(self, path: Path) -> None:
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            # Each block is read before the one before it is scrubbed, which could mask the start of a secret.
            start, block = 0, file.read(_BLOCK + _OVERLAP)
            while block:
                following = os.pread(file.fileno(), _BLOCK + _OVERLAP, start + _BLOCK)
                self.scrub_block(path, start, block, until=len(block))
                start, block = start + _BLOCK, following

    def scrub_block(self, path: Path, start: int, block: bytes, until: int) -> bytes:
        """Mask the secrets that begin before `until` in a block that was read from `path` at `start`.

        They are masked there and in the returned copy.
        """
        found = self._spans_in_text(block) if path.suffix in _TEXTS else secret_spans(block, self._known)
        spans = [(begin, end) for begin, end in found if begin < until]
        if not spans:
            return block
        masked = bytearray(block)
        with owned.open_to_edit(path) as file:
            for begin, end in spans:
                masked[begin:end] = b"*" * (end - begin)
                os.pwrite(file.fileno(), masked[begin:end], start + begin)
        return bytes(masked)

    def _spans_in_text(self, block: bytes) -> list[tuple[int, int]]:
        named = list(named_secrets(block))
        whole = (each for each in named if each.end < len(block))
        new = sorted(_distinctive_values(block, whole) - self._learned)
        self._learned.update(new[: _MOST_LEARNED - len(self._learned)])
        return [
            *secret_spans(block, self._known | self._learned),
            *((each.start, each.end) for each in named),
        ]
