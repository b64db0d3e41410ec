"""A recipe: all that Seatrial knows about one trainer. Texts marked as templates are Jinja."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from seatrial.config.base import AnyCase, Strict, Words
from seatrial.config.checks import Training
from seatrial.config.dataset import DatasetLayout
from seatrial.config.launch import Checkpoints, Launch, PrepareOnce
from seatrial.config.logs import LogFormat
from seatrial.config.metrics import Bounds, Evaluation, Metric, MetricName, with_known_names
from seatrial.config.settings import Tier
from seatrial.config.twins import Twins
from seatrial.config.values import Minutes, Name, Variables


class Environment(Strict):
    """What uv builds. Paths are taken from the recipe's `workdir`; all texts are templates."""

    sync: bool = False
    """Build the project with its own uv.lock."""
    extras: list[str] = []
    requirements: list[str] = []
    constraints: list[str] = []
    packages: list[str] = []
    editable: list[str] = []
    python: str | None = None
    uv_options: list[str] = []
    older_cuda: str | None = None
    """The torch build, such as cu126, to install without `constraints` if the driver cannot run CUDA 13."""
    variables: Variables = {}
    """Set while building."""
    link_libraries: list[str] = []
    """Globs under site-packages: each libX.so.N that they match gets a libX.so beside it."""
    setup: list[list[str]] = []
    """Commands run with the network after a build, in the trainer's environment."""


class Asset(Strict):
    """Files from a hub repo. `repo` and `revision` are templates."""

    repo: str
    type: Annotated[Literal["model", "dataset"], AnyCase] = "model"
    revision: str = "main"
    files: list[str] = []
    """Names or globs; none means the whole snapshot."""
    ignore: list[str] = []
    experiments: Annotated[list[str], Words] = []
    """Those that need it; none means all."""


class Split(Strict):
    """How the ranks are divided. Each is a number or a template of `gpus` and `gpus_per_node`."""

    fsdp: str = "1"
    cp: str = "1"
    tp: str = "1"
    pp: str = "1"
    ep: str = "1"


class Experiment(Strict):
    title: str = ""
    floor: PositiveInt
    """The iterations that a PASS needs."""
    values: dict[str, str] = {}
    """Templates, for other templates to use as `values.NAME`."""
    overrides: list[str] = []
    shapes: dict[PositiveInt, Split] = {}
    """By GPU total. A total that is not listed takes the row below it."""
    flops_per_step: str | None = None
    """A template, for MFU."""
    samples_per_step: str | None = None
    """A template, for throughput."""
    expect: dict[str, Bounds] = {}
    """Bounds on metrics, `step_seconds`, `mfu` and `peak_gpu_gb`, for any run but a dry run."""


class TierRules(Strict):
    time: Minutes | None = None
    steps: PositiveInt | None = None
    """The steps of a dry run."""
    overrides: list[str] = []


class Constraint(Strict):
    """A rule on shapes that the trainer would only enforce once it runs."""

    holds: str
    """A template that gives True or False."""
    message: str


class Requirements(Strict):
    """What the machines must have. Versions are templates."""

    driver: str | None = None
    glibc: str | None = None
    compute_capability: str | None = None
    shm_gb: NonNegativeFloat = 0
    gpu_affinity: bool = False
    """Whether the trainer pins each rank to its GPU's cores, and fails if it may use none of them."""
    socket_path: str | None = None
    """The longest path of a Unix socket that the trainer makes under TMPDIR."""
    tools: Annotated[list[str], Words] = []
    python_headers: bool = False
    free_gb: dict[Literal["cache", "release", "checkpoints"], NonNegativeFloat] = {}
    environment_gb: NonNegativeFloat = 0
    checkpoint_gb: NonNegativeFloat = 0


class Mention(Strict):
    """A fact that the recipe copies from the release. Preflight flags it if the release no longer says so."""

    text: str
    files: list[str]
    """Globs in the release."""


class AsShipped(Strict):
    """How a run differs from the release as it ships, for the report."""

    mentions: list[Mention] = []
    defaults: dict[str, str] = {}
    """Templates of the release's own value for keys that the recipe overrides. A run that differs says so."""
    departures: list[str] = []
    """Templates; an empty result is left out."""
    launch_scripts: list[str] = []
    """Globs in the release. Those that no command names are listed as not exercised."""


class Framework(Strict):
    """How `recipe new` knows a trainer that this shipped recipe fits, and what it takes from it."""

    modules: list[str] = []
    """Dotted names. Such a trainer runs or imports at least one of them."""
    keep: list[str] = []
    """The keys of the overrides to take, besides those that use `stop_step`, `early_save` or `output_dir`."""


class Recipe(Strict):
    name: Name
    description: str = ""
    todo: list[str] = []
    """Open points that keep a check from seeing the trainer. Until they are removed, the gate stays shut."""
    framework: Framework = Field(default_factory=Framework)
    embedded: str | None = None
    """The trainer's folder, from the recipe file, where it needs no `release_dir`."""
    workdir: str = "."
    """Where commands run, inside the release."""
    min_gpus: PositiveInt = 1
    gpus_per_node: PositiveInt = 8
    cpus_per_gpu: PositiveInt = 8
    cpu: bool = False
    """Whether `device: auto` may train on the CPU of a machine with no GPU."""
    options: dict[str, str] = {}
    """Defaults for what users may set under `options`; templates use them as `options.NAME`."""
    choices: dict[str, list[str]] = {}
    """The values that an option may take."""
    config_from_env: dict[str, str] = {}
    """Environment variables that stand in for config keys, such as `cache_dir` or `options.NAME`."""
    environment: Environment = Field(default_factory=Environment)
    variables: Variables = {}
    """Templates, set for the trainer. An empty result leaves the variable alone."""
    assets: dict[Name, Asset] = {}
    dataset: DatasetLayout = Field(default_factory=DatasetLayout)
    fingerprint: list[str] = []
    """Templates of data files or folders that are read in place. A run counts while they are the same."""
    experiments: Annotated[dict[Name, Experiment], Field(min_length=1)]
    constraints: list[Constraint] = []
    tiers: dict[Annotated[Tier, AnyCase], TierRules] = {}
    launch: Launch
    prepare_once: PrepareOnce | None = None
    checkpoints: Checkpoints
    training: Training = Field(default_factory=Training)
    twins: Twins = {}
    logs: LogFormat = Field(default_factory=LogFormat)
    log_variables: dict[str, str] = {}
    """Templates of the numbers that the log patterns need."""
    metrics: dict[MetricName, Metric] = {}
    evaluate: Evaluation | None = None
    requires: Requirements = Field(default_factory=Requirements)
    as_shipped: AsShipped = Field(default_factory=AsShipped)

    def metrics_of(self, experiment: str) -> dict[str, Metric]:
        return {name: metric for name, metric in self.metrics.items() if metric.is_for(experiment)}

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        if len({name.lower() for name in self.metrics}) < len(self.metrics):
            raise ValueError("metrics' names must differ by more than letter case")
        known = [name.lower() for name in self.experiments]
        parts = {"evaluate": self.evaluate} | {f"metrics.{name}": each for name, each in self.metrics.items()}
        for key, part in parts.items():
            if part and (unknown := [name for name in part.experiments if name.lower() not in known]):
                raise ValueError(f"`{key}` names {', '.join(unknown)}, which is not under `experiments`")
        for name, experiment in self.experiments.items():
            try:
                with_known_names(experiment.expect, list(self.metrics_of(name)))
            except ValueError as error:
                raise ValueError(f"`experiments.{name}.expect`: {error}") from None
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [name.lower() for name in self.experiments]
        if len(set(names)) < len(names) or "all" in names:
            raise ValueError("experiments' names must differ by more than letter case, and none may be `all`")
        naming = {f"asset {name}": asset.experiments for name, asset in self.assets.items()}
        naming |= {f"twin {name}": twin.experiments for name, twin in self.twins.items() if twin}
        for what, experiments in naming.items():
            if unknown := [wanted for wanted in experiments if wanted.lower() not in names]:
                raise ValueError(f"{what} names {', '.join(unknown)}, which is not under `experiments`")
        return self
