"""The one definition of a secret: by the name that it goes under, and by the look of its value."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

HIDDEN = "[hidden]"
WEBHOOK_VARIABLE = "SEATRIAL_WEBHOOK_URL"
CREDENTIALS_VARIABLE = "SEATRIAL_GIT_CREDENTIALS"
HUB_TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_FOR_SEATRIAL_ALONE = (WEBHOOK_VARIABLE, CREDENTIALS_VARIABLE, *HUB_TOKEN_VARIABLES)

# A shorter value turns up in logs by chance, so overwriting it would destroy evidence.
_SHORTEST_SEARCHED = 8
_LONGEST_SECRET = 4096

# These patterns are matched against a name's words, in lower case and joined by underscores.
_SERVICES = (
    "access|anthropic|api|auth|aws|azure|clearml|comet|deploy|encryption|gh|github|gitlab|kaggle|license|"
    "mlflow|neptune|ngc|oauth|openai|private|signing|slack|ssh|swanlab|vault|wandb"
)
_SECRET_NAME = re.compile(
    r"(secret|password|passwd|passphrase|credentials?|apikey|webhook)(_|$)"
    r"|(^|_)(auth|authorization|cookie|sentry_dsn|connection_string|sshpass|sas)$"
    rf"|(^|_)({_SERVICES})_?(key|token|pat)(_id|_\d+)?$"
    r"|(^|_)(bearer|bot|hf|hub|huggingface|refresh|session)_?token$|^token$"
    r"|(^|_)(admin|db|mysql|redis|registry|smtp|ssh|user)_?(pass|pwd?)$"
)
_DESCRIBES_A_SECRET = re.compile(r"_(path|file|dir|folder|sock|name|type|mode|method|enabled|timeout|len)$")
# Trainers also have keys into their batches, tokens in their vocabulary, and forward passes.
_DOUBTFUL_NAME = re.compile(r"(^|_)(token_|api_key_|(key|token|pass|pwd?|pat)(_\d+)?$)")
# These mostly name a choice, such as a communication hook, so only a generated value makes them a secret.
_WEAK_NAME = re.compile(r"(^|_)(api|hook|login|dsn)(_ur[il])?$")
_NAMES_A_LOGIN = re.compile(r"(^|_)(pass|pwd?|login|dsn)$|^(key|pat)$")
_TRAINING_TERM = re.compile(
    r"(^|_)(action|audio|batch|bos|cache|camera|clip|cls|data|end|eos|image|input|label|mask|metric|output|"
    r"pad|per|public|sample|sep|sort|special|start|state|stop|target|text|tokenizer|unk|video)_(key|token)"
    r"|(^|_)(forward|backward|first|second|single|two|multi)_pass$"
)

_SWITCH_OR_NUMBER = re.compile(r"(?i)|true|false|yes|no|on|off|none|null|\d{1,3}|\d*\.\d+")
_PLAIN_VALUE = re.compile(r"(?i)|true|false|yes|no|on|off|none|-?\d{1,7}(\.\d+)?(e[-+]?\d+)?|\d(,\d)+")
_QUANTITY = re.compile(r"(?i)[-+]?\d[\d_,]{0,14}(\.\d*)?(e[-+]?\d{1,3})?[kmbgt]?")
_REFERENCE = re.compile(r"<inherited>|\$\w+|\$\{.*\}|\{\{.*\}\}.*")
# A key in base64 may begin with a slash. It has more capitals than a path has.
_PATH = re.compile(r"(?!(?=([^A-Z]*[A-Z]){6})[A-Za-z0-9+/]{39,}={0,2}$)(~|\.{0,2})/.*")
_RELATIVE_PATH = re.compile(r"[\w.+-]+(/[\w.+-]*)+|[\w.+-]*\.[a-z][a-z0-9]{0,7}")
_CLASS_NAME = re.compile(r"([A-Z]{1,4}[a-z]{2,}\d{0,3})+")
_FIELD_NAME = re.compile(r"([a-z]+\d{0,2}([_./-]\d{1,2})*([_./-]|$))+|[<\[].*[>\]]|[\d.]+")
_GENERATED = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}|^[\da-f]{8}(-[\da-f]{4}){3}-"
)

# Each token format has a fixed beginning, which is quick to find in a large log. Its group is the secret.
_TOKEN_FORMATS = {
    start.encode(): re.compile(pattern.encode())
    for start, pattern in {
        "://": r"://(?:[^\s/:@\"'\\]{0,200}:(?!\d+/|\$|\*+@|\[hidden)|(?=[\w-]{20,200}@))([^\s/\"'\\]{1,500})@",
        "hf_": r"\bhf_([A-Za-z0-9]{20,})(?!\w)",
        "wandb_v1_": r"\bwandb_v1_(\w{20,})",
        **dict.fromkeys(("ghp_", "gho_", "ghs_", "ghu_", "ghr_"), r"\bgh._([A-Za-z0-9]{20,})"),
        "github_pat_": r"\bgithub_pat_(\w{20,})",
        "glpat-": r"\bglpat-([\w-]{20,})",
        "nvapi-": r"\bnvapi-([\w-]{20,})",
        "sk-": r"(?<![\w-])sk-((?=[\w-]{0,40}[A-Z\d])[\w-]{20,})",
        "xox": r"\bxox[abeprs]-([\w-]{10,})",
        "AKIA": r"\bAKIA([A-Z0-9]{16})\b",
        "eyJ": r"\beyJ([\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
        "Bearer ": r"Bearer ([\w.~+/=-]{16,})",
        "hooks.slack.com/": r"hooks\.slack\.com/\w+/([\w/-]{16,})",
        "/api/webhooks/": r"/api/webhooks/([\w/-]{16,})",
        "Signature=": r"Signature=([\w%+/=-]{16,400})",
        "sig=": r"(?<![^?&\"'])sig=([\w%+/=-]{16,400})",
        "token=": r"(?:(?<=[?&])|(?<=[?&]access_)|(?<=[?&]private_))token=([\w%.-]{8,})",
        "PRIVATE KEY-----": r"PRIVATE KEY-----\s([A-Za-z0-9+/=\s]{32,})-----END",
    }.items()
}

# In a text, a secret's name is found by a part of it: NAME=value, 'name': 'value', name: value, --name value.
_NAME_PARTS = (
    *(b"key", b"token", b"secret", b"pass", b"pw", b"pat", b"credential", b"auth", b"cookie", b"hook"),
    *(b"api", b"sas", b"dsn", b"login", b"connection_string"),
)
_SEPARATOR = rb"""(?P<separator>\\?["'] ?[:=] ?| ?= ?|:[ \t]*+| \.{3,100} )"""
_NO_NUMBER = rb"""(?!\\?["']?[-+]?[\d.,]++(?:e[-+]?\d+)?(?![\w+=-]))"""
_NAME_ENDS = {
    part: re.compile(part + rb"[\w-]{0,40}+(?=" + _SEPARATOR + _NO_NUMBER + rb"[^\r\n]{8})")
    for part in _NAME_PARTS
} | {b"--": re.compile(rb"--[a-z][\w.-]{1,60}+(?P<separator> )" + _NO_NUMBER)}
_NAME_BACKWARDS = re.compile(rb"[\w.-]*")
_LONGEST_NAME = 100
# No form reaches past a line's end or a JSON string's, so that masking it leaves the rest as it was.
_VALUE = re.compile(
    rb"""
      "(?![\s,:}\]]) (?P<double>(?:[^"\\\r\n]|\\.){1,1000}+)"
    | '(?![\s,:}\]]) (?P<single>(?:(?!"[,:}\]])[^'\\\r\n]|\\.){1,1000}+)'
    | \\"(?![\s,:}\]]) (?P<escaped>[^"\\\r\n]{1,1000}+)\\"
    | (?P<bare>[^\s"'\\,;&|()\[\]{}<>\x00-\x1f]{1,300})
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\*+|[<\[(].*[>\])]")
_WORD_OR_CODE = re.compile(r"[A-Za-z][a-z]*[.:!?]?|[a-z_.-]+|[A-Z_]+|[\w.]*(Error|Exception|Warning):?")


class NamedSecret(NamedTuple):
    """Where a text has a value that is secret by the name before it."""

    start: int
    end: int
    is_distinctive: bool
    """Whether the value is surely a secret wherever else it turns up."""


def is_secret(name: str, value: str | None = None) -> bool:
    """Tell whether a variable, option or setting holds a secret. Give its value wherever that is known.

    `name` may have any spelling: WANDB_KEY, --wandb-key, logger.wandbKey. A path, a switch, and a reference
    such as `<inherited>` are no secret under any name.
    """
    kind = _kind_of(name)
    if value is None:
        return kind == "sure" or (kind == "doubtful" and name.isupper())
    if holds_secret(value):
        return True
    if kind is None or _is_plainly_harmless(value):
        return False
    if kind == "sure":
        return True
    if kind == "doubtful" and name.isupper():
        is_field = _FIELD_NAME.fullmatch(value) and not name.endswith("TOKEN")
        return not (is_field or _QUANTITY.fullmatch(value))
    return looks_generated(value)


def may_be_secret(name: str, value: str) -> bool:
    """Tell whether to keep a value out of a file that is shared, for which a doubtful name is enough."""
    if is_secret(name, value):
        return True
    if _kind_of(name) is None or _is_plainly_harmless(value) or _QUANTITY.fullmatch(value):
        return False
    if _NAMES_A_LOGIN.search(_words_of(name)):
        return True
    return _kind_of(name) == "doubtful" and not _FIELD_NAME.fullmatch(value)


def _words_of(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> Literal["sure", "doubtful", "weak"] | None:
    """Tell how strongly a name speaks for a secret."""
    words = _words_of(name)
    if _DESCRIBES_A_SECRET.search(words):
        return None
    if _SECRET_NAME.search(words):
        return "sure"
    if _TRAINING_TERM.search(words) or name.startswith("__"):  # WebDataset names a sample by its __key__
        return None
    if _DOUBTFUL_NAME.search(words):
        return "doubtful"
    return "weak" if _WEAK_NAME.search(words) else None


def looks_generated(value: str) -> bool:
    return _GENERATED.search(value) is not None and not is_class_name(value)


def is_class_name(value: str) -> bool:
    """Tell a name such as Wav2Vec2ForPreTraining, which only looks generated."""
    return _CLASS_NAME.fullmatch(value) is not None


def is_number_or_switch(value: str) -> bool:
    return _PLAIN_VALUE.fullmatch(value) is not None


def looks_like_a_path(value: str) -> bool:
    is_relative_path = _RELATIVE_PATH.fullmatch(value) and not looks_generated(value)
    return bool(_PATH.fullmatch(value) or is_relative_path)


def _is_plainly_harmless(value: str) -> bool:
    return any(pattern.fullmatch(value) for pattern in (_SWITCH_OR_NUMBER, _REFERENCE, _PATH))


def holds_secret(text: str) -> bool:
    """Tell whether a text has a URL with a password in it, or a token of a well-known format."""
    return any(secret_spans(_encoded(text)))


def refuse_secret(name: str, value: str) -> None:
    """Raise ValueError for a secret in a config or recipe, whose settings are stored with the results."""
    if is_secret(name, value):
        raise ValueError(f"{name} would be stored with the results. Export it in your shell instead")


def secret_values(environment: Mapping[str, str]) -> set[str]:
    """Return the secrets in an environment that are distinctive enough to search for in other text."""
    values = set()
    for name, value in environment.items():
        data = _encoded(value)
        parts = {data[start:end].decode(errors="replace") for start, end in secret_spans(data)}
        values |= parts | set(map(unquote, parts))
        # A URL that is secret only for its password stays readable.
        if is_secret(name, value) and (is_secret(name) or not parts):
            values.add(value.strip())
    return set(filter(is_searchable, values))


def is_searchable(secret: str) -> bool:
    """Tell whether a secret can be told from other text. A number could be part of a loss."""
    return len(secret) >= _SHORTEST_SEARCHED and not secret.isdecimal()


def secret_spans(data: bytes, known: Iterable[str] = ()) -> Iterator[tuple[int, int]]:
    """Yield where each of the `known` values, and each secret of a known format, begins and ends."""
    for value in map(_encoded, known):
        for position in _positions(data, value):
            yield position, position + len(value)
    for beginning, pattern in _TOKEN_FORMATS.items():
        for position in _positions(data, beginning):
            if match := pattern.match(data, position, position + _LONGEST_SECRET):
                yield match.span(1)


def named_secrets(data: bytes) -> Iterator[NamedSecret]:
    """Yield the values in a log or a script that are secret by the name before them, in order."""
    lowered, done = data.lower(), 0
    # A plain search is several times quicker than a pattern's, and most logs have few of the parts.
    patterns = [pattern for part, pattern in _NAME_ENDS.items() if part in lowered]
    separators = {match.span("separator") for pattern in patterns for match in pattern.finditer(lowered)}
    for name_end, value_start in sorted(separators):
        if name_end >= done and (found := _named_secret(data, name_end, value_start)):
            done = found.end
            yield found


def _named_secret(data: bytes, name_end: int, value_start: int) -> NamedSecret | None:
    backwards = _NAME_BACKWARDS.match(data[max(name_end - _LONGEST_NAME, 0) : name_end][::-1])
    name = backwards[0][::-1].decode() if backwards else ""
    separator = data[name_end:value_start]
    if _kind_of(name) is None:
        return None
    match = _VALUE.match(data, value_start)
    if match is None or match.lastgroup is None:
        return None
    value, is_quoted = match[match.lastgroup].decode(errors="replace"), match.lastgroup != "bare"
    if b'"' in separator and not is_quoted:  # in JSON, that is a number or a constant
        return None
    is_assigned = is_quoted or (name.isupper() and separator == b"=")
    if not _is_secret_in_text(name, value, is_assigned):
        return None
    start, end = match.span(match.lastgroup)
    return NamedSecret(start, end, is_distinctive=_kind_of(name) == "sure" and looks_generated(value))


def _is_secret_in_text(name: str, value: str, is_assigned: bool) -> bool:
    """A log is evidence, so this asks for more than `is_secret`: a name may be followed by prose or code."""
    if not is_searchable(value) or _PLACEHOLDER.fullmatch(value) or not is_secret(name, value):
        return False
    if _kind_of(name) != "sure" or _words_of(name) == "token":
        return looks_generated(value)
    return is_assigned or not _WORD_OR_CODE.fullmatch(value)


def _positions(data: bytes, text: bytes) -> Iterator[int]:
    position = data.find(text)
    while position >= 0:
        yield position
        position = data.find(text, position + 1)


def hide(text: str, known: Iterable[str] = ()) -> str:
    """Return a text that is safe to show, with `[hidden]` in place of each secret."""
    data, pieces, done = _encoded(text), [], 0
    named = [(found.start, found.end) for found in named_secrets(data)]
    for start, end in sorted([*secret_spans(data, known), *named]):
        if start >= done:
            pieces += [data[done:start], HIDDEN.encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def redacted(environment: Mapping[str, str]) -> dict[str, str]:
    """Return variables that are safe to store."""
    known = secret_values(environment)
    return {
        name: "(hidden)" if is_secret(name, value) else hide(value, known)
        for name, value in environment.items()
    }


def without_own_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Return variables for a job, a trainer or a build: none gets the secrets that are meant for Seatrial."""
    return {name: value for name, value in environment.items() if name not in _FOR_SEATRIAL_ALONE}


def take_webhook() -> str:
    """Return the webhook's address, or nothing, and remove it so that no step or trainer inherits it."""
    return os.environ.pop(WEBHOOK_VARIABLE, "").strip()
