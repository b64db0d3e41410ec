"""The log formats that Seatrial knows, each as the keys of a recipe's `logs:` section.

They are tried in this order, so the particular ones come before the general ones.
"""

from typing import Any

CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)"

_WRAPPER = r"""['"]?(?:[\w.]{1,20}\(\[?)?[-+]?"""
_NOT_FINITE = r"(?:(?i:nan|inf(?:inity)?)(?![\w-])|∞|1\.#)"
_VALUE = (
    rf"{_WRAPPER}(?:{_NOT_FINITE}|(?:None|null)\b|(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d+)?+(?![a-zA-Z%/]))"
)
_IS = r"""['"]?(?: ?\(\w{1,8}\))?[ \t]{0,4}[:= \t][ \t]{0,12}"""
_LOSS = f"(?P<loss>{_VALUE})"
_GRAD_NORM = f"(?P<grad_norm>{_VALUE})"
_OF = r" ?/ *(?P<batches>\d+)"
_BAR = rf"\| *(?P<batch>\d+){_OF} \["


def _later(pattern: str) -> str:
    """Return a pattern for a field that may come anywhere in the rest of the line, or not at all."""
    return f"(?=(?:.{{0,2000}}?{pattern})?)"


_NOT_TRAINING = (
    r"(?<![a-z/.])(?:(?:val|valid|validat[a-z]+|eval|evaluat[a-z]+)(?![a-z.])|(?:test(?:ing)?|dev|best)[ :\]]"
    r"|(?:test|dev|best|min|max)[_/])|namespace\(|config\(|arguments\("
)
_SO_FAR_TRAINING = f"(?:(?!{_NOT_TRAINING}).)*?"
# By preference the loss that is called the training loss, then the plain or total one, then any.
_TRAINING_LOSS = (
    rf"(?:.*?(?<![a-z])train(?:ing)?[ _/]|{_SO_FAR_TRAINING}(?<![\w/])(?:total[_ ])?|{_SO_FAR_TRAINING})"
    rf"loss(?:_step|_value|_total|_avg|_g|[/ _]train|/total)?{_IS}{_LOSS}"
)
_EPOCH_LABEL = r"""(?<![a-z_])epoch(?: num)?['"]?[ :=#\[(]{0,8}"""
_EPOCH = rf"{_EPOCH_LABEL}(?P<epoch>\d+)"
_STEP = (
    r"(?<![a-z_-])(?<!per )(?<!max )(?:(?:global|train|training|optimizer|current|cur)[ _]?)?"
    r"(?:step|iter|iteration|itr|it|update|batch"
    r"|(?:steps|iters|iterations|updates|batches)(?= *[:\[]? *\d+ ?/))"
    r"""(?:[ _](?:index|idx|num|id))?['"]?[ :=#\[(]{0,12}(?P<batch>\d++(?:,\d{3})*+)(?!\.\d|[a-z%])"""
    f"(?:{_OF})?"
)


def _with_loss(position: str) -> str:
    """Return a pattern for a line that has this and a training loss, in either order and any letter case."""
    grad_norm = _later(rf"(?:grad(?:ient)?[ _]?|\bg?)norm{_IS}{_GRAD_NORM}")
    return f"(?i)^(?={position}){grad_norm}{_TRAINING_LOSS}"


_SHARED: dict[str, Any] = {
    "nonfinite": [
        rf"(?i)^(?=.*{_NOT_FINITE})(?:(?!{_NOT_TRAINING}|#|\bif\b).)*?(?<![\w/])"
        f"(?:train(?:ing)?[_/])?loss(?: is|[/ _]train|/total)?{_IS}{_WRAPPER}{_NOT_FINITE}",
        r"Attempted loss scale: 1(?:\.0)?, reducing to 1\b",
    ],
    "stamps": [
        rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T]{CLOCK}",
        rf"(?P<month>\d\d)/(?P<day>\d\d)(?:/(?P<year>\d{{4}}))? {CLOCK}",
    ],
    "checkpoint": [
        r"(?i)\b(?:saved|saving) (?:(?:a|the|new|best|last|latest|final|full|model) ){0,3}"
        "(?:checkpoint|model|ckpt)",
        r"(?i)\b(?:checkpoint|model weights|model state|model) saved",
    ],
}
_TRAINER_LOSS = rf"(?:\{{|, )'loss': {_LOSS}" + _later(f"'grad_norm': {_GRAD_NORM}")
_MM_FIELDS = _later(r"\stime: (?P<seconds>[\d.]+)") + _later(f"grad_norm: {_GRAD_NORM}")
_MM_LOSS = rf"{_MM_FIELDS}.{{0,4000}}?\sloss: {_LOSS}"

_FORMATS: dict[str, dict[str, Any]] = {
    "megatron": {
        "steps": r"(?<!at )\biteration +(?P<step>\d+)/ *\d+ \|"
        + _later(r"time per iteration \(ms\): (?P<ms>[\d.]+)")
        + _later(rf"\| (?:lm[ _-])?loss: {_LOSS}")
        + _later(f"grad norm: {_GRAD_NORM}"),
        "nonfinite": r"number of nan iterations: +[1-9]",
        "resumed": r"successfully loaded checkpoint from .{1,500} at iteration +(?P<step>\d+)",
    },
    "torchtitan": {
        # The ranks of a pipeline's earlier stages print -1, or its sum over the group, for the loss.
        "steps": rf"(?<!validate )\bstep: +(?P<step>\d+)  loss: +(?:-\d+\.0+|{_LOSS})  "
        rf"(?:grad_norm: +{_GRAD_NORM}  )?memory: ",
        "checkpoint": "(?:Finished saving|Saving) (?:the|a full) checkpoint",
    },
    "transformers": {
        "steps": [
            rf"^(?=.*?'(?:global_)?step(?:/max_steps)?': '?(?P<step>\d+))(?=.*'learning_rate')"
            f".*?{_TRAINER_LOSS}",
            f"{_TRAINER_LOSS}(?=.{{0,4000}}'(?:learning_rate|epoch)': )",
        ],
        "bar": {"find": True},
        "zero_loss_fails": "when_sudden",
        "resumed": r"Continuing training from global step (?P<step>\d+)",
    },
    "fairseq": {
        "steps": rf"""(?:^|\| |\]\[)(?:train_inner\b|train\b|epoch \d+[: ])(?!.{{0,80}}valid)"""
        rf""".{{0,200}}?\b(?:train_)?loss"?[=: ] ?{_LOSS}"""
        + _later(f'gnorm"?[=: ] ?{_GRAD_NORM}')
        + r""".{0,2000}?num_updates"?[=: ] ?"?(?P<step>\d+)""",
    },
    "mmengine": {
        "steps": [
            rf"\bEpoch(?:\(train\))? +\[(?P<epoch>\d+)\]\[ *(?P<batch>\d+){_OF}\]\s+(?=\w*lr: ){_MM_LOSS}",
            rf"\bIter(?:\(train\))? +\[ *(?P<step>\d+)/\d+\]\s+(?=\w*lr: ){_MM_LOSS}",
        ],
        "first_epoch": 1,
    },
    "timm": {
        "steps": rf"\bTrain: (?P<epoch>\d+) \[ *(?P<itr>\d+){_OF} \( *\d+%\)\] +Loss: +{_LOSS}"
        + _later(r"Time: (?P<seconds>[\d.]+)s"),
        "first_epoch": 0,
        "checkpoint": "Current checkpoints:",
    },
    "nanogpt": {
        "steps": rf"\biter (?P<step>\d+): loss {_LOSS}[^,]{{0,20}}, time (?P<ms>[\d.]+)ms",
    },
    "lightning": {
        # The bar is tqdm's or Rich's.
        "steps": rf"^\s*Epoch (?P<epoch>\d+)(?:: +\d+%\|[^|]*\||/-?\d+ [━╸╺ -]+) *(?P<batch>\d+){_OF} "
        + _later(f" (?:train(?:ing)?[_/])?loss(?:_step|/train)?(?:=|: ){_LOSS}"),
        "first_epoch": 0,
        # Version 1 shows a running mean, which is NaN until the first update. Version 2 shows what is logged.
        "nan_grace_steps": 32,
        "nonfinite": rf"(?:v_num=[^\]]{{0,500}} | train(?:ing)?[_/])loss(?:_step)?(?:=|: ){_NOT_FINITE}",
    },
    "deepspeed": {
        "steps": [
            rf"\bsteps: (?P<step>\d+) loss: {_LOSS} iter time \(s\): (?P<seconds>[\d.]+)",
            rf"\bEpoch: (?P<epoch>\d+), Step: (?P<itr>\d+), Rank: \d+, loss = {_LOSS}",
            r"\[Rank 0\] step=(?P<step>\d+), skipped=\d+",
        ],
        "first_epoch": 0,
    },
    "general": {
        "steps": [
            _with_loss(f"(?=(?:.*?{_EPOCH})?).*?{_STEP}"),
            _with_loss(
                rf"(?!.*%\|)(?:.*?(?:{_EPOCH_LABEL}|\btrain: +)(?P<epoch>\d++).{{0,24}}?[\[(]|\W{{0,4}}) *"
                rf"(?P<batch>\d+)(?:{_OF}(?![\d/])| \| (?=loss))"
            ),
            _with_loss(r".*?\[(?P<epoch>\d+), +(?P<batch>\d+)\] loss: "),
        ],
    },
    "tqdm": {"steps": _with_loss(f"(?=(?:.*?{_EPOCH})?).*?%\\|[^|]*{_BAR}")},
    "epochs": {"steps": _with_loss(rf".*?{_EPOCH_LABEL}(?P<step>\d++)(?!\.\d)")},
}

DEFAULT_FORMAT = "omnidreams"
"""Its keys are the defaults of `LogFormat`."""
FORMATS: dict[str, dict[str, Any]] = {DEFAULT_FORMAT: {}} | {
    name: _SHARED | keys for name, keys in _FORMATS.items()
}
