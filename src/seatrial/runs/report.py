"""report.json. Programs rely on these fields: add to them, with defaults, and never change one."""

from typing import Any, Literal

from pydantic import FiniteFloat

from seatrial.config.metrics import Direction
from seatrial.datasets.record import DatasetRecord
from seatrial.plan.figures import peak_flops
from seatrial.records import Frozen, Record
from seatrial.runs.comparison import Comparison, Repeatability, SideBySide
from seatrial.runs.divergence import DepthProfile, Divergence
from seatrial.runs.rehearsals import Rehearsal
from seatrial.runs.sanity import Sanity

Verdict = Literal["PASS", "FAIL", "NOT_RUN"]


class EarlierAttempt(Frozen):
    attempt: int
    folder: str
    job_id: str | None
    verdict: Verdict
    cause: str | None
    summary: str
    same_inputs: bool
    """False for an attempt at another commit, override or input."""


class CheckOutcome(Frozen):
    name: str
    status: Literal["pass", "fail", "note", "not_measured"]
    detail: str
    """What was measured, with its numbers; or why it was not, and how to measure it."""
    applies: bool = True
    """False where the check has nothing to examine. Its status is then `not_measured`."""

    @property
    def shown(self) -> str:
        """The status as people see it, which tells `not_applicable` from `not_measured`."""
        return self.status if self.applies else "not_applicable"


class MetricCurve(Frozen):
    """A metric through a run, and how it is compared with another run's."""

    values: dict[int, FiniteFloat]
    """By step, as sparse as `loss_curve`."""
    better: Direction | None = None
    tolerance: float | None = None


class RunResult(Frozen):
    experiment: str
    title: str = ""
    gpus: int
    nodes: int
    gpus_per_node: int
    fsdp: int
    cp: int
    dp: int
    device: Literal["GPU", "CPU"]
    gpu_model: str | None = None
    verdict: Verdict
    cause: str | None = None
    summary: str = ""
    checks: list[CheckOutcome] = []
    backend: str | None = None
    """Where the attempt ran; for a run without one, where it would."""
    job_id: str | None = None
    attempt: int | None = None
    folder: str | None = None
    """The attempt's, from the results folder."""
    started_at: str | None = None
    elapsed_seconds: float = 0
    gpu_hours: float = 0
    """Of all attempts with these inputs; 0 on the CPU."""
    floor: int
    iters: int = 0
    new_iters: int = 0
    ranks_seen: int | None = None
    loss_min: float | None = None
    loss_max: float | None = None
    first_loss: float | None = None
    step_seconds: float | None = None
    samples_per_step: float | None = None
    flops_per_step: float | None = None
    rank: int | None = None
    node: str | None = None
    blame: str | None = None
    remedy: str | None = None
    evidence: list[str] = []
    err_tail: list[str] = []
    step_tail: list[str] = []
    sacct: str | None = None
    trainer_exit_code: int | None = None
    checkpoint: str | None = None
    sanity: Sanity | None = None
    canary: Verdict | None = None
    """The reference trainer's verdict at this shape, after a failure."""
    rehearsal: Rehearsal | None = None
    """If it fails, it gives a NOT_RUN its cause. It is no part of any other verdict, or of release grade."""
    waived: list[str] = []
    notes: list[str] = []
    earlier: list[EarlierAttempt] = []
    samples_per_second: float | None = None
    scaling_efficiency: float | None = None
    """Throughput for each GPU, as a share of that at the experiment's smallest shape."""
    mfu: float | None = None
    """A share of the GPUs' dense bf16 peak."""
    baseline: Comparison | None = None
    divergence: Divergence | None = None
    """Where it parts from the baseline's run, or else from what a failed check compared it with."""
    depth_profile: DepthProfile | None = None
    """How far the two differ along the model, at the step of `divergence`."""
    loss_curve: dict[int, FiniteFloat] = {}
    """By step, and sparser as the run goes on: what a later report compares its own losses with."""
    grad_norm_curve: dict[int, FiniteFloat] = {}
    lr_curve: dict[int, FiniteFloat] = {}
    """With `grad_norm_curve`, at the same steps, where the log gives them."""
    probed_grad_norm_curve: dict[int, FiniteFloat] = {}
    probed_lr_curve: dict[int, FiniteFloat] = {}
    """With `probed_grad_norm_curve`, what the probe saw on rank 0, by update."""
    probed_tensors: str | None = None
    """A digest of the tensors whose gradients the probe saw. Norms compare only if it is the same."""
    metrics: dict[str, FiniteFloat] = {}
    """The last value of each of the recipe's metrics that has one."""
    metric_curves: dict[str, MetricCurve] = {}
    repeatability: Repeatability | None = None
    """Known once the run has passed twice with the same inputs."""
    trace: str | None = None
    """The trace of its first updates, packed, for a later comparison. Only Seatrial reads it."""

    @property
    def name(self) -> str:
        return f"{self.experiment}-{self.gpus}gpu"

    @property
    def final_loss(self) -> float | None:
        return self.loss_curve[max(self.loss_curve)] if self.loss_curve else None

    @property
    def peak_memory(self) -> int | None:
        """Bytes on the fullest GPU."""
        return self.sanity.peak_memory if self.sanity else None

    @property
    def unmeasured(self) -> list[str]:
        """The names of the checks that apply and lack evidence."""
        return [check.name for check in self.checks if check.shown == "not_measured"]

    @property
    def steps_per_second(self) -> float | None:
        """The sanity gate's count where there is one: a starved run steps in bursts, which a median hides."""
        if self.sanity and self.sanity.steps_per_second:
            return self.sanity.steps_per_second
        return 1 / self.step_seconds if self.step_seconds else None

    @property
    def share_of_peak_flops(self) -> float | None:
        """What `mfu` is set to, for a run whose speed means something."""
        peak = peak_flops(self.gpu_model) if self.device == "GPU" else None
        if not (peak and self.flops_per_step and self.steps_per_second):
            return None
        return self.flops_per_step * self.steps_per_second / (peak * self.gpus)


class Shortfall(Frozen):
    """A reason why a report is not release grade. `accept` in the config takes the id."""

    id: str
    text: str


class Provenance(Frozen):
    seatrial: str
    packages: dict[str, str] = {}
    assets: dict[str, str] = {}
    """As repo@commit."""
    dataset: DatasetRecord | None = None
    settings: dict[str, Any] = {}
    departures: list[str] = []
    """From the release's own defaults."""
    not_exercised: list[str] = []
    """The release's launch scripts that no run used."""


class Report(Record):
    verdict: Literal["PASS", "FAIL"]
    """PASS only if every planned run passed."""
    release_grade: bool
    shortfalls: list[Shortfall] = []
    recipe: str
    tier: str
    ref: str | None = None
    """The tag, branch or other ref that named the commit."""
    sha: str | None
    dirty: bool
    sha_tested: str
    created_at: str
    gpu_hours: float = 0
    notes: list[str] = []
    runs: list[RunResult]
    provenance: Provenance
    first_losses: dict[str, str] = {}
    """For each experiment that passed at several shapes, how its first-step losses compare."""
    baseline: str | None = None
    """Which report the runs were compared with, and how many of them."""
    comparison: SideBySide | None = None
    """The baseline and this validation side by side, with what changed between them."""
