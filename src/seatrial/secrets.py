"""The one definition of a secret: by the name that it goes under, and by the look of its value."""

import re
from collections.abc import Iterable, Iterator, Mapping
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
    r"|(^|_)(auth|authorization|cookie|sentry_dsn|connection_string|sshpass)$"
    rf"|(^|_)({_SERVICES})_?(key|token|pat)(_id|_\d+)?$"
    r"|(^|_)(bearer|bot|hf|hub|huggingface|refresh|session)_?token$|^token$"
    r"|(^|_)(admin|db|mysql|redis|registry|smtp|ssh|user)_?(pass|pwd)$"
)
_DESCRIBES_A_SECRET = re.compile(r"_(path|file|dir|folder|sock|name|type|mode|method|enabled|timeout|len)$")
# Trainers also have keys into their batches, tokens in their vocabulary, and forward passes.
_DOUBTFUL_NAME = re.compile(r"(^|_)(token_|api_key_|(key|token|pass|pwd|pat)(_\d+)?$)")
_TRAINING_TERM = re.compile(
    r"(^|_)(action|audio|batch|bos|cache|cls|data|end|eos|image|input|label|mask|metric|output|pad|per|public|"
    r"sep|sort|special|start|state|stop|target|text|tokenizer|unk|video)_(key|token)"
)

_SWITCH_OR_NUMBER = re.compile(r"(?i)|true|false|yes|no|on|off|none|null|\d{1,3}|\d*\.\d+")
_REFERENCE = re.compile(r"<inherited>|\$\w+|\$\{.*\}|\{\{.*\}\}.*")
_PATH = re.compile(r"(?![A-Za-z0-9+/=]{40}$)(~|\.{0,2})/.*")  # an AWS key may begin with a slash
_FIELD_NAME = re.compile(r"([a-z]+\d{0,2}([_./-]\d{1,2})*([_./-]|$))+|[<\[].*[>\]]|[\d.]+")
_GENERATED = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}|^[\da-f]{8}(-[\da-f]{4}){3}-")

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
        "token=": r"(?:(?<=[?&])|(?<=[?&]access_)|(?<=[?&]private_))token=([\w%.-]{8,})",
        "PRIVATE KEY-----": r"PRIVATE KEY-----\s([A-Za-z0-9+/=\s]{32,})-----END",
    }.items()
}


def is_secret(name: str, value: str | None = None) -> bool:
    """Tell whether a variable, option or setting holds a secret. Give its value wherever that is known.

    `name` may have any spelling: WANDB_KEY, --wandb-key, logger.wandbKey. A path, a switch, and a reference
    such as `<inherited>` are no secret under any name.
    """
    if value is not None and holds_secret(value):
        return True
    if value is not None and _is_plainly_harmless(value):
        return False
    words = "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    if _DESCRIBES_A_SECRET.search(words):
        return False
    if _SECRET_NAME.search(words):
        return True
    if not _DOUBTFUL_NAME.search(words) or _TRAINING_TERM.search(words):
        return False
    if name.isupper():
        return value is None or words.endswith("token") or not _FIELD_NAME.fullmatch(value)
    return value is not None and _GENERATED.search(value) is not None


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


def _positions(data: bytes, text: bytes) -> Iterator[int]:
    position = data.find(text)
    while position >= 0:
        yield position
        position = data.find(text, position + 1)


def hide(text: str, known: Iterable[str] = ()) -> str:
    """Return a text that is safe to show, with `[hidden]` in place of each secret."""
    data, pieces, done = _encoded(text), [], 0
    for start, end in sorted(secret_spans(data, known)):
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
