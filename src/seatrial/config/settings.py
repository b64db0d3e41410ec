"""The config: what to validate, at which shapes, and where."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from seatrial.config.base import AnyCase, Strict, UserPath, Words, nearest
from seatrial.config.checks import UNMEASURED, Checks
from seatrial.config.dataset import DatasetSettings
from seatrial.config.kubernetes import Kubernetes
from seatrial.config.metrics import Bounds
from seatrial.config.outputs import Baseline, Publish, Wandb
from seatrial.config.overrides import assignments, refuse_secrets
from seatrial.config.site import Site, Slurm, Supervisor
from seatrial.config.ssh import Ssh
from seatrial.config.twins import Twins
from seatrial.config.values import Minutes

ALL = "all"
MAX_GPUS = 65_536
BACKEND_KEYS = ("backend", "slurm", "kubernetes", "ssh")
"""The keys that say where jobs run."""

BackendName = Literal["local", "slurm", "kubernetes", "ssh"]
Tier = Literal["dryrun", "fastrun", "fullrun", "fullrun_noeval"]
_ACCEPTABLE = (
    "dryrun",
    "cpu",
    "unsupported_shape",
    "subset",
    "lowered_floor",
    "todo",
    "waiver",
    "shared_gpu",
    *UNMEASURED,
)


def _shortfall(value: Any) -> str:
    """Read an entry of `accept`. With a space after its colon, YAML has made `unmeasured: NAME` a mapping."""
    if isinstance(value, dict) and len(value) == 1:
        ((key, name),) = value.items()
        value = f"{key}:{name}"
    word = str(value).strip().lower()
    if word not in _ACCEPTABLE:
        raise ValueError(f"{word!r} is no reason that `accept` knows. {nearest(word, list(_ACCEPTABLE))}")
    return word


ShortfallId = Annotated[str, BeforeValidator(_shortfall), WithJsonSchema({"enum": list(_ACCEPTABLE)})]


def _for_all(value: Any) -> Any:
    return value if isinstance(value, dict) else {ALL: value}


def override_table(value: Any, experiments: list[str]) -> dict[str, list[str]]:
    """Overrides by experiment, from a list, a mapping of keys to values, or either under experiments."""
    names = {name.lower(): name for name in [ALL, *experiments]}
    table: dict[str, list[str]] = {}
    for key, item in value.items() if isinstance(value, dict) else [(ALL, value)]:
        name = names.get(str(key).lower())
        holds_overrides = isinstance(item, list) and "=" in str(item)
        if name is None and (holds_overrides or _looks_like_an_experiment(str(key), experiments)):
            raise ValueError(f"{key!r} is not an experiment. Choose from: {', '.join(names.values())}")
        table.setdefault(name or ALL, []).extend(assignments(item if name else {key: item}))
    refuse_secrets(line for lines in table.values() for line in lines)
    return table


def _looks_like_an_experiment(key: str, experiments: list[str]) -> bool:
    """Tell whether a key differs from an experiment's name only in its number, as E4 does from E1."""
    stem = key.lower().rstrip("0123456789")
    return stem != key.lower() and any(name.lower().rstrip("0123456789") == stem for name in experiments)


ByExperiment = Annotated[dict[str, PositiveInt], BeforeValidator(_for_all)]
Totals = Annotated[
    list[Annotated[int, Field(gt=0, le=MAX_GPUS)]], Words, AfterValidator(lambda totals: sorted(set(totals)))
]


class Settings(Strict):
    """Seatrial's config. config/README.md is its manual."""

    recipe: str = "reference"
    """A shipped recipe's name, or the path of a recipe file."""
    release_dir: UserPath | None = None
    """The checkout to validate."""
    release_ref: str | None = None
    """A commit, tag, branch or pull/N/head, of the repository of `release_dir` or `release_url`."""
    release_url: str | None = None
    """A git repository to take `release_ref` from, in place of `release_dir`."""
    options: dict[str, str] = {}
    """Values for the recipe's own options."""
    gpus: Totals = []
    """A total or a list of totals; by default the fewest that the recipe supports."""
    gpus_per_node: PositiveInt | None = None
    device: Annotated[Literal["auto", "gpu", "cpu"], AnyCase] = "auto"
    share_gpu: bool = False
    """Put all of a run's ranks on one GPU, to try code for several ranks on one card. Never release grade."""
    gpu_model: str | None = None
    """Part of the name that every GPU must report, such as H100."""
    experiments: Annotated[list[str], Words] = []
    tier: Annotated[Tier, AnyCase] = "fastrun"
    time: Minutes | None = None
    """The limit for each run, where `slurm.time` gives none."""
    fsdp: ByExperiment = {}
    cp: ByExperiment = {}
    floors: ByExperiment = {}
    overrides: Any = None
    """The trainer's own overrides: a list, or lists under `all` and experiments' names."""
    waive: Annotated[list[str], Words] = []
    """Harmless tracebacks that do not fail a run."""
    allow_unsupported: bool = False
    dataset: DatasetSettings = Field(default_factory=DatasetSettings)
    cache_dir: UserPath = Field(default=Path("cache"), validate_default=True)
    results_dir: UserPath = Field(default=Path("results"), validate_default=True)
    checkpoint_dir: UserPath = Field(default=Path("checkpoints"), validate_default=True)
    keep_checkpoints: NonNegativeInt = 1
    """How many of each attempt's newest checkpoints stay once it has ended."""
    min_free_gb: dict[Literal["cache", "release", "checkpoints"], Annotated[float, Field(ge=0)]] = {}
    """In place of the recipe's minimums; 0 turns one off."""
    lock: UserPath | None = None
    """An earlier report's lock.json, to stage exactly its inputs."""
    ladder: bool = True
    rehearse: bool = False
    """Try the larger shapes on one GPU first, in a faked world, and do not submit those that fail there."""
    retries: NonNegativeInt = 0
    """New attempts after a node failure or a preemption."""
    max_gpus_at_once: PositiveInt | None = None
    max_gpu_hours: PositiveFloat | None = None
    checks: Checks = Field(default_factory=Checks)
    twins: Twins = {}
    """Beside the recipe's. One of the same name replaces the recipe's, and `NAME: off` drops it."""
    expect: dict[str, Bounds] = {}
    """Bounds on the recipe's metrics, and on `step_seconds`, `mfu` and `peak_gpu_gb`."""
    canary: bool = False
    nsys: bool = False
    wandb: Wandb | None = None
    baseline: Baseline | None = None
    accept: Annotated[list[ShortfallId], Words] = []
    """Reasons for which `gate` passes a report that is not release grade."""
    publish: Publish | None = None
    backend: Annotated[BackendName | None, AnyCase] = None
    """Where jobs run if the command names no profile; by default this machine."""
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    ssh: Ssh | None = None
    site: Site = Field(default_factory=Site)
    supervisor: Supervisor = Field(default_factory=Supervisor)

    @property
    def intended_backend(self) -> BackendName:
        """The back end that the config names, or else the first for which it has a section."""
        sections: list[BackendName] = [name for name in get_args(BackendName) if getattr(self, name, None)]
        return self.backend or next(iter(sections), "local")

    @property
    def written_folders(self) -> dict[str, Path]:
        return {key: getattr(self, key) for key in ("cache_dir", "results_dir", "checkpoint_dir")}

    @property
    def time_limit(self) -> int | None:
        return (self.slurm and self.slurm.time) or self.time

    @model_validator(mode="after")
    def _keep_results_out_of_the_cache(self) -> Self:
        for key in ("results_dir", "checkpoint_dir"):
            if getattr(self, key).is_relative_to(self.cache_dir):
                raise ValueError(f"`{key}` is inside `cache_dir`, so a cache wipe would lose it. Move it")
        return self
