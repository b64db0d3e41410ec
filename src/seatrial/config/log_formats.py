"""The log formats that Seatrial knows, each as the keys of a recipe's `logs:` section.

A format's pattern is put together from the named pieces below, and has an example line above it. Formats are
tried in the order of `_FORMATS`, so a trainer's own comes before the general ones at the end.
"""

from typing import Any

CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)"
COMMON_STAMPS = (
    rf"(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)[ T]{CLOCK}",
    rf"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{{4}}) {CLOCK}",
)
_LOOSER_STAMPS = (
    rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T]{CLOCK}",
    rf"(?P<month>\d\d)/(?P<day>\d\d)(?:/(?P<year>\d{{4}}))? {CLOCK}",
)
ANY_LOGGERS_STAMPS = (*COMMON_STAMPS, *_LOOSER_STAMPS)
"""Any program may print these. Another stamp is a sign of one trainer's logger."""

_VALUE_OPENING = r"""['"]?(?:[\w.]{1,20}\(\[?)?[-+]?"""
"""What may come before a value's digits: a quote, `tensor([` and a sign."""
_NOT_FINITE = r"(?:(?i:nan|inf(?:inity)?)(?![\w-])|∞|1\.#)"
_FINITE = r"(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d+)?+(?![a-zA-Z%/])"
_VALUE = rf"{_VALUE_OPENING}(?:{_NOT_FINITE}|(?:None|null)\b|{_FINITE})"
_EQUALS = r"""['"]?(?: ?\(\w{1,8}\))?[ \t]{0,4}[:= \t][ \t]{0,12}"""
"""What stands between a field's name and its value: `=`, `': `, ` (avg): ` or a blank."""
_LOSS = f"(?P<loss>{_VALUE})"
_GRAD_NORM = f"(?P<grad_norm>{_VALUE})"
_OF_TOTAL = r" ?/ *(?P<batches>\d+)"


def _optional(field: str) -> str:
    """Return a pattern for a field that may come anywhere in the rest of the line, or not at all."""
    return f"(?=(?:.{{0,2000}}?{field})?)"


_VALIDATION_WORD = r"(?:val|valid|validat[a-z]+|eval|evaluat[a-z]+)(?![a-z.])|(?:test|dev)[_/]"
_OTHER_PHASE = r"(?:test(?:ing)?|dev|best)[ :\]]"
_SETTINGS = r"namespace\(|config\(|arguments\("
_NOT_TRAINING = rf"(?<![a-z/.])(?:{_VALIDATION_WORD}|{_OTHER_PHASE})|{_SETTINGS}"
"""After any of these, the rest of a line is not about a training step."""
_TRAINING_TEXT = f"(?:(?!{_NOT_TRAINING}).)*?"
_VALIDATION_FIELD = r"(?<![a-z])(?:val|valid|eval|test)[_/](?!step|it|batch|epoch|result|metric)[a-z]+"
"""A field with such a name may stand before the plain loss in a training step's line."""
_FIELD_START = r"(?<![\w/])"
_ANY_PREFIX = rf"(?:(?!{_NOT_TRAINING}|(?<![a-z])(?:best|min|max)[_/])[\w/]){{0,60}}?"
"""The start of a name such as `lm_loss`. A record such as `best_loss` is not the step's own."""
_BEFORE_LOSS = (
    r".*?(?<![a-z])train(?:ing)?[ _/]",
    f"(?:{_VALIDATION_FIELD}|(?!{_NOT_TRAINING}).)*?{_FIELD_START}(?:total[_ ])?",
    f"{_TRAINING_TEXT}{_FIELD_START}{_ANY_PREFIX}",
)
"""By preference the loss that is called the training loss, then the plain or total one, then any."""
_LOSS_NAME = "loss(?:_step|_value|_total|_avg|_g|[/ _]train|/total)?"
_TRAINING_LOSS = f"(?:{'|'.join(_BEFORE_LOSS)}){_LOSS_NAME}{_EQUALS}{_LOSS}"

_EPOCH_LABEL = r"""(?<![a-z_])epoch(?: num)?['"]?[ :=#\[(]{0,8}"""
_OPTIONAL_EPOCH = rf"(?=(?:.*?{_EPOCH_LABEL}(?P<epoch>\d+))?)"
_NO_STEP_FOLLOWS = r"""(?!.{0,2000}?(?:\b|global_)(?:step|iter|iteration)['"]?[ :=]{1,4}\d++(?![.a-z%]))"""
_COUNTER_NAMES = (
    "step|iter|iteration|itr|it|update",
    r"(?:steps|iters|iterations|updates|batch|batches)(?= *[:\[]? *\d+ ?/)",
    "(?:(?<=global_)|(?<=current_))steps",
    # These may also name a size or a total, so they count only in a line that has no other counter.
    rf"""(?:batch(?!\W*[\d.]+[km])|(?<![a-z][ _])steps(?=['"]?[:=])){_NO_STEP_FOLLOWS}""",
)
_STEP_NAME = (
    r"(?<![a-z_-])(?<!per )(?<!max )(?:(?:global|train|training|optimizer|current|cur)[ _]?|_)?"
    f"(?:{'|'.join(_COUNTER_NAMES)})(?:[ _](?:index|idx|num|id)|/max_steps)?"
)
_STEP_NUMBER = r"(?P<batch>\d++(?:,\d{3})*+(?:(?:\.\d+)?(?-i:[kKM])\b)?)(?!\.\d|[a-z%])"
_STEP = rf"""{_STEP_NAME}['"]?[ :=#\[(]{{0,12}}['"]?{_STEP_NUMBER}(?:{_OF_TOTAL})?"""


def _with_any_loss(counter: str) -> str:
    """Return a pattern for a line with this counter and a training loss, in any order and letter case."""
    grad_norm = _optional(rf"(?:grad(?:ient)?[ _]?|\bg?)norm{_EQUALS}{_GRAD_NORM}")
    return f"(?i)^(?={counter}){grad_norm}{_TRAINING_LOSS}"


_DEFAULT_KEYS: dict[str, Any] = {
    "nonfinite": [
        # The loss is nan, but not `# skip if loss is nan`
        rf"(?i)^(?=.*{_NOT_FINITE})(?:(?!{_NOT_TRAINING}|#|\bif\b).)*?{_FIELD_START}"
        f"(?:train(?:ing)?[_/])?loss(?: is|[/ _]train|/total)?{_EQUALS}{_VALUE_OPENING}{_NOT_FINITE}",
        # DeepSpeed's loss scale has shrunk to 1, and the gradients still overflow.
        r"Attempted loss scale: 1(?:\.0)?, reducing to 1\b",
    ],
    "stamps": _LOOSER_STAMPS,
    "checkpoint": [
        r"(?i)\b(?:saved|saving) (?:(?:a|the|new|best|last|latest|final|full|model) ){0,3}"
        "(?:checkpoint|model|ckpt)",
        r"(?i)\b(?:checkpoint|model weights|model state|model) saved",
    ],
}
"""What every format below has, unless it gives the key itself."""

_TRANSFORMERS_LOSS = rf"(?:\{{|, )'loss': {_LOSS}" + _optional(f"'grad_norm': {_GRAD_NORM}")
_MMENGINE_FIELDS = (
    r"\s+(?=\w*lr: )"
    + _optional(r"\stime: (?P<seconds>[\d.]+)")
    + _optional(f"grad_norm: {_GRAD_NORM}")
    + rf".{{0,4000}}?\sloss: {_LOSS}"
)

_TRAINING_BAR = "(?:train(?:ing)?(?: progress| steps?(?: of)?)?|steps)"
_EPOCH_BAR = r"(?:epoch|episode) \[?(?P<epoch>\d+)(?:/\d+)?\]?"

BARE_BAR = "bar"
"""A training bar with no loss. It tells how far a job got, which is too little for a verdict."""

_FORMATS: dict[str, dict[str, Any]] = {
    "megatron": {
        # iteration 7/ 900 | elapsed time per iteration (ms): 9.0 | lm loss: 6.8E+00 | grad norm: 1.5 |
        "steps": r"(?<!at )\biteration +(?P<step>\d+)/ *\d+ \|"
        + _optional(r"time per iteration \(ms\): (?P<ms>[\d.]+)")
        + _optional(rf"\| (?:lm[ _-])?loss: {_LOSS}")
        + _optional(f"grad norm: {_GRAD_NORM}"),
        "nonfinite": r"number of nan iterations: +[1-9]",
        "resumed": r"successfully loaded checkpoint from .{1,500} at iteration +(?P<step>\d+)",
    },
    "torchtitan": {
        # step:  7  loss:  6.8  grad_norm:  1.5  memory:  1.2GiB
        # The ranks of a pipeline's earlier stages print -1, or its sum over the group, for the loss.
        "steps": rf"(?<!validate )\bstep: +(?P<step>\d+)  loss: +(?:-\d+\.0+|{_LOSS})  "
        rf"(?:grad_norm: +{_GRAD_NORM}  )?memory: ",
        "checkpoint": "(?:Finished saving|Saving) (?:the|a full) checkpoint",
    },
    "transformers": {
        "steps": [
            # {'loss': 2.8, 'learning_rate': 1e-05, 'global_step/max_steps': '7/40'}
            r"^(?=.*?'(?:global_)?step(?:/max_steps)?': '?(?P<step>\d+))(?=.*'learning_rate')"
            f".*?{_TRANSFORMERS_LOSS}",
            # {'loss': 2.8, 'grad_norm': 1.5, 'learning_rate': 5e-05, 'epoch': 0.1}
            f"{_TRANSFORMERS_LOSS}(?=.{{0,4000}}'(?:learning_rate|epoch)': )",
            # The same fields in any order, or as JSON. With a step among them, the line is a `general` one.
            r"""^(?=.*['"]learning_rate['"]: )(?=.*['"]epoch['"]: \W?\d+\.)"""
            + r"""(?!.*(?:steps?|iter|iteration)['"]: )"""
            + _optional(f"""['"]grad_norm['"]: {_GRAD_NORM}""")
            + f""".*?['"]loss['"]: {_LOSS}""",
        ],
        "bar": {"find": True},
        "zero_loss_fails": "when_sudden",
        "resumed": r"Continuing training from global step (?P<step>\d+)",
    },
    "fairseq": {
        # | train_inner | epoch 001: 7 / 90 loss=9.1, num_updates=7, gnorm=1.5    (or the same as JSON)
        "steps": r"(?:^|\| |\]\[)(?:train_inner\b|train\b|epoch \d+[: ])(?!.{0,80}valid)"
        + rf'.{{0,200}}?\b(?:train_)?loss"?[=: ] ?{_LOSS}'
        + _optional(f'gnorm"?[=: ] ?{_GRAD_NORM}')
        + r'.{0,2000}?num_updates"?[=: ] ?"?(?P<step>\d+)',
    },
    "mmengine": {
        "steps": [
            # Epoch(train) [1][ 50/900]  lr: 1e-04  time: 0.5  loss: 0.4
            rf"\bEpoch(?:\(train\))? +\[(?P<epoch>\d+)\]\[ *(?P<batch>\d+){_OF_TOTAL}\]{_MMENGINE_FIELDS}",
            # Iter(train) [ 50/900]  lr: 1e-04  time: 0.5  loss: 0.4
            rf"\bIter(?:\(train\))? +\[ *(?P<step>\d+)/\d+\]{_MMENGINE_FIELDS}",
        ],
        "first_epoch": 1,
    },
    "timm": {
        # Train: 0 [  50/312 ( 16%)]  Loss: 6.9 (6.9)  Time: 0.5s
        "steps": rf"\bTrain: (?P<epoch>\d+) \[ *(?P<itr>\d+){_OF_TOTAL} \( *\d+%\)\] +Loss: +{_LOSS}"
        + _optional(r"Time: (?P<seconds>[\d.]+)s"),
        "first_epoch": 0,
        "checkpoint": "Current checkpoints:",
    },
    "nanogpt": {
        # iter 7: loss 2.5, time 12.3ms
        "steps": rf"\biter (?P<step>\d+): loss {_LOSS}[^,]{{0,20}}, time (?P<ms>[\d.]+)ms",
    },
    "lightning": {
        # Epoch 0:  10%|#  | 7/70 [00:07<01:03, train_loss=0.4]    (or Rich's bar in place of tqdm's)
        "steps": rf"^\s*Epoch (?P<epoch>\d+)(?:: +\d+%\|[^|]*\||/-?\d+ [━╸╺ -]+) *(?P<batch>\d+){_OF_TOTAL} "
        + _optional(f" (?:train(?:ing)?[_/])?loss(?:_step|/train)?(?:=|: ){_LOSS}"),
        "first_epoch": 0,
        # Version 1 shows a running mean, which is NaN until the first update. Version 2 shows what is logged.
        "nan_grace_steps": 32,
        "nonfinite": rf"(?:v_num=[^\]]{{0,500}} | train(?:ing)?[_/])loss(?:_step)?(?:=|: ){_NOT_FINITE}",
    },
    "deepspeed": {
        "steps": [
            # steps: 7 loss: 2.3 iter time (s): 0.5
            rf"\bsteps: (?P<step>\d+) loss: {_LOSS} iter time \(s\): (?P<seconds>[\d.]+)",
            # Epoch: 0, Step: 6, Rank: 0, loss = 2.3
            rf"\bEpoch: (?P<epoch>\d+), Step: (?P<itr>\d+), Rank: \d+, loss = {_LOSS}",
            # [Rank 0] step=7, skipped=0
            r"\[Rank 0\] step=(?P<step>\d+), skipped=\d+",
        ],
        "first_epoch": 0,
    },
    "lerobot": {
        "steps": [
            # step:1K smpl:32K ep:80 epch:0.40 loss:0.355 grdn:1.502 lr:1.0e-04
            rf"\bstep:(?P<step>[\d.]+[KM]?) smpl:.{{0,200}}? loss:{_LOSS}" + _optional(f" grdn:{_GRAD_NORM}"),
            # A save gives the step in full.
            r"Checkpoint policy after step (?P<step>\d+)",
        ],
        "checkpoint": "Checkpoint policy after step ",
    },
    "verl": {
        # step:7 - actor/kl_loss:0.1 - actor/pg_loss:0.4 - actor/grad_norm:1.5
        "steps": r"\bstep:(?P<step>\d+)(?= - )"
        + f"(?=(?:.{{0,8000}}? - actor/grad_norm:{_GRAD_NORM})?)"
        + f".{{0,8000}}? - actor/pg_loss:{_LOSS}",
        "checkpoint": "local_global_step_folder: ",
    },
    "general": {
        "steps": [
            # step 7 | loss 0.4
            _with_any_loss(f"{_OPTIONAL_EPOCH}.*?{_STEP}"),
            # Epoch: [1] [7/97] loss: 0.4    or    7 | loss 0.4
            _with_any_loss(
                rf"(?!.*%\|)(?:.*?(?:{_EPOCH_LABEL}|\btrain: +)(?P<epoch>\d++).{{0,24}}?[\[(]|\W{{0,4}}) *"
                rf"(?P<batch>\d+)(?:{_OF_TOTAL}(?![\d/])| \| (?=loss))"
            ),
            # [1,  2000] loss: 0.4
            _with_any_loss(r".*?\[(?P<epoch>\d+), +(?P<batch>\d+)\] loss: "),
        ],
    },
    "tqdm": {
        # Steps:  10%|#  | 7/70 [00:07<01:03, loss=0.4]
        "steps": _with_any_loss(rf"{_OPTIONAL_EPOCH}.*?%\|[^|]*\| *(?P<batch>\d+){_OF_TOTAL} \["),
    },
    "epochs": {
        # Epoch 3: loss 0.4
        "steps": _with_any_loss(rf".*?{_EPOCH_LABEL}(?P<step>\d++)(?!\.\d)"),
    },
    BARE_BAR: {
        # Training Progress:   3%|   | 3/100 [03:00<1:37:00, 60.00s/it]
        "steps": rf"(?i)^\s*(?:{_TRAINING_BAR}|(?:{_TRAINING_BAR} )?{_EPOCH_BAR}): +\d+%\|[^|]*\| *"
        + rf"(?P<batch>\d+){_OF_TOTAL} \["
        + _optional(f" loss={_LOSS}"),
    },
}

DEFAULT_FORMAT = "omnidreams"
"""Its keys are the defaults of `LogFormat`."""
FORMATS: dict[str, dict[str, Any]] = {DEFAULT_FORMAT: {}} | {
    name: _DEFAULT_KEYS | keys for name, keys in _FORMATS.items()
}
