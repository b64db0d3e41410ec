"""A recipe's `logs:` section: how to read a trainer's output. The defaults read OmniDreams."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from seatrial.config.base import AnyCase, Strict, nearest
from seatrial.config.log_formats import CLOCK, COMMON_STAMPS, FORMATS

Blame = Literal["release", "setup", "cluster", "seatrial"]

Role = Literal[
    "cause",  # the words say why the job failed
    "vague",  # they name a kind of failure, and another log may say more
    "kill",  # a signal that suggests a cause, such as SIGKILL or SIGBUS
    "exit",  # a process exited in the ordinary way of a failure
    "unusual_exit",  # a process ended in another way, and nothing says why
    "signal",  # a launcher was told to end the job
    "terminated",  # a process was ended by SIGTERM
    "lost_peer",  # another rank closed its connection
    "lost_store",  # the rendezvous store has gone
    "lost_worker",  # a data loader's worker has gone
    "teardown",  # a process is brought down because of an error that was reported before
]


def with_groups(needed: str = "", optional: str = "") -> AfterValidator:
    """Check that a text is a pattern with the `needed` groups, and no others but the `optional` ones."""
    known = [*needed.split(), *optional.split()]

    def check(pattern: str) -> str:
        try:
            compiled = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern!r} is not a Python regular expression: {error}.") from None
        if compiled.search(""):
            raise ValueError(f"{pattern!r} matches every line. Give text that the line must hold.")
        for name in compiled.groupindex:
            if name not in known:
                advice = nearest(name, known) if known else "Write it as (?:...)."
                raise ValueError(f"{pattern!r} has the group {name!r}, which means nothing here. {advice}")
        for name in needed.split():
            if name not in compiled.groupindex:
                raise ValueError(f"{pattern!r} needs the group (?P<{name}>...).")
        return pattern

    return AfterValidator(check)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _either(value: Any) -> Any:
    return "|".join(map(str, value)) if isinstance(value, list) else value


def _known_format(name: str | None) -> str | None:
    if name in (None, "auto"):
        return None
    if name not in FORMATS:
        raise ValueError(f"{name!r} is no known log format. {nearest(str(name), list(FORMATS))}")
    return name


OneOrMore = BeforeValidator(_listed)
Text = Annotated[str, with_groups()]
AnyText = Annotated[Text, BeforeValidator(_either)]
StepPattern = Annotated[
    str, with_groups(optional="step epoch itr batch batches loss grad_norm lr seconds ms")
]
StampPattern = Annotated[str, with_groups("month day hour minute second", "year")]
Count = PositiveInt | str
"""A number, or the name of a variable that holds it."""

EVENT_STEP = (
    r"\[seatrial\] event file: step (?P<step>\d+), loss (?P<loss>[^\s,]+)(?:, (?P<seconds>[\d.]+) s)?"
)
"""The line that the supervisor adds to job.out for each step that it finds in an event file."""
_GRAD_NORM = r"(?:.{0,200}? \| Grad norm: (?P<grad_norm>[^\s|]+))?"


class Signature(Strict):
    """Words that name the cause of a failure."""

    cause: str
    """A built-in cause, or a new one, which should have a `remedy`."""
    pattern: AnyText
    """Searched for in the message of an exception or of an abort. A list means any of them."""
    within: AnyText | None = None
    """Must be found as well, anywhere in the same traceback, its frames included."""
    fatal: bool = False
    """A line that matches, in either log, fails the run by itself."""
    explains: Annotated[tuple[str, ...], OneOrMore] = ()
    """A line that matches, in either log, is the reason for a failure of these ids, roles or causes."""
    generic: bool = False
    """Tried only when no other signature matches any exception of the chain."""
    harmless: bool = False
    """Fails the run, but yields to any other failure and can be waived by its `id`."""
    role: Role = "cause"
    """What the words show. Any role after `kill` gives no reason, and yields to a failure that does."""
    follows_sigterm: bool = False
    """Stopping a healthy job can set this off, so it is excused after Seatrial's stop."""
    id: str | None = None
    blame: Annotated[Blame | None, AnyCase] = None
    remedy: str | None = None

    @property
    def gives_reason(self) -> bool:
        """Whether the words say more than that this process, or another, has gone."""
        return self.role in ("cause", "vague", "kill")

    @property
    def is_exit(self) -> bool:
        return self.role in ("exit", "unusual_exit")

    @property
    def only_shows_death(self) -> bool:
        """Whether all that is known is that a process has gone, and at most by which signal."""
        return self.role not in ("cause", "vague")

    @property
    def is_specific(self) -> bool:
        """Whether the words settle the cause by themselves."""
        return self.role == "cause" and self.cause != "exception"

    @model_validator(mode="after")
    def _can_be_waived(self) -> Self:
        if self.harmless and not self.id:
            raise ValueError("A harmless signature needs an `id` to be waived by.")
        return self


class Bar(Strict):
    """The tqdm bar that counts training steps."""

    description: str = ""
    """The text before the bar. Bars with any other are ignored."""
    total: Count | None = None
    """Bars with another total are ignored."""
    find: bool = False
    """With no `total`, take the bar that is drawn again after each loss line."""


class LogFormat(Strict):
    """Patterns are Python regular expressions, searched for in each line of both logs.

    Colour codes and the prefixes of srun, torchrun and Ray are removed first.
    """

    format: Annotated[str | None, AnyCase, AfterValidator(_known_format)] = None
    """A known format, which fills the keys that are left out.

    With neither this nor `steps`, a log that has no step line of OmniDreams is read in the format that fits.
    """
    steps: Annotated[tuple[StepPattern, ...], OneOrMore] = (
        r"(?<![a-z] )Iteration (?P<step>\d+):.{0,200}? Loss: (?P<loss>[^\s|]+)"
        r"(?: \| Time: (?P<seconds>[\d.]+)s)?" + _GRAD_NORM,
        r"\b(?P<step>\d+) : iter_speed (?P<seconds>[\d.]+) seconds per iteration \| Loss: (?P<loss>[^\s|]+)"
        + _GRAD_NORM,
    )
    """Groups: `loss`, `grad_norm`, `lr`, `seconds`, `ms`, and one way to count.

    That is `step`; or `epoch` and `itr` (from 0); or `batch`, which may start again at each `epoch`.
    `batches` is the length of an epoch.
    """
    tensorboard: str | None = None
    """The loss's tag in the event files under `output_dir`, which then give the steps in place of `steps`."""
    bar: Bar | None = None
    """Take steps from a progress bar, for loss lines that have no step number."""
    loss_every: Count = 1
    """Steps between two loss lines that have no step number."""
    steps_per_epoch: Count | None = None
    """For `epoch` and `itr`. When it is not known, the longest epoch so far stands in."""
    first_epoch: NonNegativeInt | None = None
    """By default 1 with `itr`. With `batch`, counting then starts at the first epoch in the log."""
    running_mean: bool = False
    """Loss and time are means since the start of the epoch (or of the run, with `step`)."""
    every_rank: bool = False
    """Each rank logs each step: the first line gives its values, and any line can show a NaN."""
    zero_loss_fails: bool | Literal["when_sudden"] = False
    """For trainers that print 0.0 in place of NaN. `when_sudden` lets a loss be 0.0 that was always small."""
    nan_grace_steps: NonNegativeInt = 0
    """For trainers that print NaN until they have a loss: for so many steps it means none yet."""
    nonfinite: Annotated[tuple[Annotated[str, with_groups(optional="step rank")], ...], OneOrMore] = (
        r"(?:\[RANK (?P<rank>\d+)\] )?Unstable loss(?:.{0,200}? at iteration (?P<step>\d+))?",
        r"\| Loss: [-+]?(?i:nan|inf)",
    )
    """Other lines that report a NaN or an infinity. Optional groups: `step`, `rank`."""
    stamps: Annotated[tuple[StampPattern, ...], OneOrMore] = (
        rf"\[(?P<month>\d\d)-(?P<day>\d\d) {CLOCK}\|",
        *COMMON_STAMPS,
    )
    """Groups: `month`, `day`, `hour`, `minute`, `second` and, optionally, `year`."""
    checkpoint: Annotated[tuple[Text, ...], OneOrMore] = (
        "Saved checkpoint to ",
        "Saving last checkpoint file ",
    )
    """A save. Used only for jobs that Seatrial did not run; for its own it looks at the disk."""
    resumed: Annotated[str, with_groups("step")] | None = r"Resuming from iteration (?P<step>\d+)"
    rank: Annotated[str, with_groups("rank world", "node")] | None = None
    """A line that every rank prints. With it, all ranks must report the planned world size."""
    throughput: Annotated[str, with_groups(optional="samples flops")] | None = None
    """Groups: `samples` and `flops`, each for one step of the whole job."""
    signatures: tuple[Signature, ...] = ()
    """Tried before the built-in ones."""

    @model_validator(mode="wrap")
    @classmethod
    def _fill_from_format(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        given = handler({"format": data} if isinstance(data, str) else data)
        if not (given.format or given.tensorboard) or isinstance(data, cls):
            return given
        keys = (FORMATS[given.format] if given.format else {}) | given.model_dump(exclude_unset=True)
        if given.tensorboard:
            keys |= {"steps": EVENT_STEP, "bar": None, "running_mean": False}
        return handler(keys)

    @model_validator(mode="after")
    def _steps_can_be_counted(self) -> Self:
        if not self.steps:
            raise ValueError("`steps` needs a pattern for the lines that show the loss.")
        for pattern in self.steps:
            groups = re.compile(pattern).groupindex
            if ("epoch" in groups) != ("itr" in groups) and "batch" not in groups:
                raise ValueError(f"{pattern!r} needs both of the groups `epoch` and `itr`, or neither.")
            if not groups.keys() & {"step", "itr", "batch", "loss"}:
                raise ValueError(f"{pattern!r} needs a group `step`, `loss`, or `epoch` and `itr`.")
        if not any("loss" in re.compile(pattern).groupindex for pattern in self.steps):
            raise ValueError("No pattern in `steps` has the group (?P<loss>...), so a NaN would go unseen.")
        return self
