"""What the probe is told, and every kind of record that it writes.

A record is stored as one line of JSON: its fields, its kind under "event", and the time of writing under
"time". A field that is None is left out, and a new field needs a default. Stored names never change.

An *update* is all the optimizer steps that follow one or more backward passes. In every record, `updates`
and `backwards` count those that this process had made before the moment of the record.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal, Union

from .ends_schema import Ends

FORMAT = 2
"""Format 1 reads as format 2 does. The probe that wrote it aborted processes that were forked on a GPU."""

Trait = Literal[
    "cuda_graphs",  # steps run inside a CUDA graph, where the probe cannot look
    "steps_in_backward",  # an optimizer steps during the backward pass
    "unreadable_data",  # a batch or a module's input could not be digested
    "loaded",  # a resumed trainer called an optimizer's load_state_dict
    "batch_norm",  # a batch norm is in training mode
    "several_devices",  # one process trains on several GPUs
    "uneven_inputs",  # DDP's join() lets ranks make different numbers of steps
    "swaps_weights",  # a schedule-free optimizer swaps the weights for evaluation and saving
    "averages_weights",  # ranks average their weights now and then, as in local SGD
    "low_precision",  # the forward pass used autocast, or weights other than float32
    "rollout",  # trainable modules ran without gradients before a backward pass
    "random",  # the forward pass drew from torch's default generator
    "profiled",  # the pass's function calls were seen; only then can the next two be known
    "sampling",  # the pass sampled from a distribution
    "communicates",  # the model's own forward pass made a collective
]


Scalar = Union[str, bool, int, float, None]
FileAction = Literal["write", "update", "mkdir", "remove"]
"""To `write` a file replaces its content, and to `update` it keeps that."""


@dataclass(frozen=True)
class ObserverOptions:
    """For a test start of `recipe new`, which runs in a copy of the release."""

    release: str
    copy: str
    scratch: str
    """The only folder in which files may change."""
    ignored: list[str]
    """Folders in it whose files are not recorded."""
    log: str


@dataclass(frozen=True)
class Options:
    """options.json, in the folder that the probe writes to."""

    training: bool
    """Whether to watch torch. Otherwise only the start and the exit of each rank are written."""
    stop: int | None = None
    """The last update that is expected."""
    saves: bool = False
    """Whether to write the whole state at each save, for the resume check."""
    resumed: bool = False
    same_batch: str | None = None
    """The folder of the batches that every rank is to get."""
    without_dropout: bool = False
    early_checkpoint: str | None = None
    early_copy: str | None = None
    """Where rank 0 copies `early_checkpoint`, if that is small, at the first update after the first save."""
    observer: ObserverOptions | None = None


class Event:
    """A record of any kind."""

    kind: ClassVar[str]


@dataclass(frozen=True)
class Header(Event):
    """The first record of every file. `rank` and `world` are from the environment."""

    kind = "process"
    format: int
    node: str | None = None
    rank: int | None = None
    world: int | None = None
    program: str | None = None
    """The same in a Python process and in all that it forks."""


@dataclass(frozen=True)
class RankStarted(Event):
    """The first Python process of a rank has started."""

    kind = "start"
    time: float = 0.0


@dataclass(frozen=True)
class Exited(Event):
    """Python is shutting down. A process that is killed writes none."""

    kind = "exit"
    time: float = 0.0


@dataclass(frozen=True)
class Fault(Event):
    """The probe's own code failed, or a record cannot be read. Later records may be missing."""

    kind = "fault"
    message: str


@dataclass(frozen=True)
class ListenerFailed(Event):
    """One listener's own code failed. Its later records are missing, and all others are whole."""

    kind = "listener_failed"
    name: str
    message: str


@dataclass(frozen=True)
class TraitSeen(Event):
    kind = "trait"
    name: Trait


@dataclass(frozen=True)
class OptimizerMade(Event):
    """The process has made its first optimizer."""

    kind = "optimizer"


@dataclass(frozen=True)
class TrainingBegan(Event):
    """The first backward pass or optimizer step. `rank` and `world` are from torch.distributed, if in use."""

    kind = "training"
    torch: str
    rank: int | None = None
    world: int | None = None


@dataclass(frozen=True)
class TensorInfo:
    """A parameter of a module, or another tensor that an optimizer updates, such as a master copy."""

    name: str
    size: int
    """The number of values that this rank holds."""
    dtype: str
    root: int | None = None
    """The number of the outermost module that holds it. None if only an optimizer does."""
    optimizer: int | None = None
    group: int | None = None
    """Its place among the parameter groups of all optimizers, as in `Update.rates`."""
    frozen: bool = False
    """It needs no gradient, and no optimizer holds it."""
    evaluating: bool = False
    """Its module was in evaluation mode."""
    shard: bool = False
    """The trainer declares it as a DTensor, or as a part of a tensor that is split over ranks."""
    copies: int | None = None
    """The same on the ranks that DDP or DTensor declares to hold the same values."""
    own_gradient: bool = False
    """The trainer declares that its gradient is not reduced over all ranks, as for an expert."""
    whole_size: int | None = None
    """The number of values over all shards, where the tensor declares it and it is not `size`."""
    master_of: str | None = None
    """The tensor of the model in whose place an optimizer trains this one."""
    position: int | None = None
    """The same on ranks whose values lie at the same place in the whole tensor."""
    presumed: bool | None = None
    """`copies` holds only among ranks that start with the same values."""
    stage: int | None = None
    """Its pipeline stage, if stages may each have a tensor of their own under one name."""


@dataclass(frozen=True)
class Tensors(Event):
    """New tensors, and any that an optimizer has taken up since. Their first mentions number all lists."""

    kind = "tensors"
    tensors: list[TensorInfo]
    unreadable: dict[str, int] = field(default_factory=dict)
    """The whole size of each trainable parameter of which no value can be read on this rank, by name."""


@dataclass(frozen=True)
class Batch(Event):
    """One of the first batches of an epoch of a DataLoader."""

    kind = "batch"
    digest: int
    size: int
    backwards: int
    loader: int
    epoch: int
    """Counted from 1."""
    position: int
    """In the epoch, counted from 0."""
    workers: int
    length: int | None = None
    """In the first epoch of a map-style dataset: its number of batches, or 0 if that is unknown."""
    means: dict[str, list[float]] | None = None
    """By field, the mean of each sample. Only for the first samples of a dataset with indices."""


@dataclass(frozen=True)
class IndexedDataset(Event):
    """The map-style dataset of a DataLoader."""

    kind = "dataset"
    loader: int
    size: int
    contents: int
    """A digest of what it holds, such as its list of files."""
    replacement: bool | None = None
    """Whether the sampler draws with replacement, if it says."""


@dataclass(frozen=True)
class Draws(Event):
    """What one epoch of a DataLoader has given since the last update. Only the first updates have these."""

    kind = "draws"
    loader: int
    epoch: int
    updates: int
    samples: int | None = None
    indices: list[list[int]] = field(default_factory=list)
    """The sampler's indices for each batch, near the start of the first epochs."""


@dataclass(frozen=True)
class WorkerGenerators(Event):
    """The first two workers of a DataLoader have been compared."""

    kind = "worker_generators"
    loader: int
    shared: list[str]
    """The random generators that had one state in both, and from which both have drawn."""


@dataclass(frozen=True)
class RandomEvaluation(Event):
    """The trained model has drawn random numbers in evaluation mode, with gradients off."""

    kind = "random_evaluation"
    module: str
    """The class of the innermost module that drew."""


@dataclass(frozen=True)
class Mask:
    """A field of a batch that divides its positions in two."""

    name: str
    rows: int
    length: int
    flags: str
    """A byte of 0 or 1 for each position, through zlib and base64. Labels are 0 where they are negative."""
    excludes: bool | None = None
    """The flag of the positions to leave out, where values show that they are padding or have no label."""


@dataclass(frozen=True)
class Masks(Event):
    """One of the batches that were loaded for the first backward passes."""

    kind = "masks"
    masks: list[Mask]


@dataclass(frozen=True)
class PositionWeights:
    """A loss has been masked, and gives each of the positions that count the same weight."""

    positions: int
    counted: int
    weight: float


@dataclass(frozen=True)
class TrainedPositions(Event):
    """One of the first backward passes."""

    kind = "trained_positions"
    updates: int
    outputs: dict[str, str]
    """For each last layer, by its number: the positions that got a gradient, encoded like `Mask.flags`."""
    weights: PositionWeights | None = None


@dataclass(frozen=True)
class Dtype(Event):
    """That of the layers' results, or the narrowest that holds the gradients which the optimizer gets."""

    kind = "dtype"
    of: Literal["compute", "reduction"]
    dtype: str | None = None


@dataclass(frozen=True)
class Group:
    optimizer: int
    built_rate: float | None = None
    """Its learning rate when the optimizer was made."""
    decay: float | None = None


@dataclass(frozen=True)
class Groups(Event):
    """The parameter groups at the first update, in the order of `Update.rates`."""

    kind = "groups"
    groups: list[Group]


@dataclass(frozen=True)
class Backward(Event):
    """One of the first backward passes, or of those after a save, with the forward pass before it."""

    kind = "backward"
    number: int
    """Counted from 1."""
    updates: int
    loss: float | None = None
    batches: list[int] = field(default_factory=list)
    """The digest of each batch that was loaded for this pass."""
    samples: list[int] = field(default_factory=list)
    """The digest of each sample in those batches, before the first update only."""
    inputs: list[tuple[int, int]] = field(default_factory=list)
    """The digest and the number of rows of each tensor that came into a module from outside."""
    input_samples: list[int] = field(default_factory=list)
    """The digest of each row of the first such tensor, before the first update only."""
    evaluated: list[int] = field(default_factory=list)
    """The digests of the first tensors that came into a module with gradients turned off."""
    traits: list[Trait] = field(default_factory=list)


@dataclass(frozen=True)
class Count(Event):
    """The progress so far, where no other record shows it."""

    kind = "count"
    updates: int
    backwards: int


@dataclass(frozen=True)
class Update(Event):
    """An update begins. Late in a long run, only one a second is written."""

    kind = "update"
    updates: int
    backwards: int
    rates: list[float | None]
    """Each parameter group's learning rate. None if reading it would wait for the GPU."""
    host_mb: float | None = None
    gpu_mb: float | None = None
    loading: float | None = None
    """Seconds from the end of the last update to the arrival of the batch."""
    own: float | None = None
    """Seconds from the end of the last update to the next backward pass."""
    own_gpu: float | None = None
    """The same span on the GPU, for the update before."""
    time: float = 0.0


@dataclass(frozen=True)
class Stepped(Event):
    """An optimizer has made its first step."""

    kind = "stepped"
    optimizer: int


@dataclass(frozen=True)
class Summary:
    """One entry for each described tensor, or None where it was not read."""

    sums: list[int | None] = field(default_factory=list)
    """Checksums of the bits."""
    norms: list[float | None] | None = None
    samples: list[list[float] | None] | None = None
    """A few values of each tensor, from fixed places. Only some records have `norms` and `samples`."""


@dataclass(frozen=True)
class BatchNormStatistics:
    batches: float
    """The most batches that any batch norm has counted."""
    means: float
    """The sum of the norms of the running means."""


@dataclass(frozen=True)
class Weights(Summary, Event):
    """The trainable weights at one moment. A record with `state` also has the frozen ones."""

    kind = "weights"
    when: Literal["backward", "update", "save", "exit"] = "update"
    """After a backward pass, just before an update, at a save, or at the exit of a resumed trainer."""
    updates: int = 0
    backwards: int = 0
    state: dict[str, Summary] | None = None
    """The optimizers' state by its key. Only runs from before `TrainerState` have it and what follows."""
    schedulers: list[int] = field(default_factory=list)
    schedule_ended: bool | None = None
    statistics: BatchNormStatistics | None = None
    random: int | None = None


@dataclass(frozen=True)
class Fingerprints:
    """Those of one rank's pieces of several tensors. `checks/traces/wholes.py` adds up all ranks'."""

    names: list[str] = field(default_factory=list)
    numbers: str = ""
    """In base64, for each name `PROJECTIONS` float32 values and then the norm, which is NaN if unknown."""
    sizes: list[int] = field(default_factory=list)
    """The number of values in each piece."""
    shapes: list[str] = field(default_factory=list)
    """Of each whole tensor, as in `[4, 8]`. Empty if it is not known where in the whole the piece lies."""
    positions: list[int] = field(default_factory=list)
    """`Place.position`, or 0."""


def master_name(name: str) -> str:
    """Return the name under which a tensor's master copy is recorded."""
    return f"the master copy of {name}"


@dataclass(frozen=True)
class TrainerState(Event):
    """All that a resume must restore: at a save, before the update after it, and before the first update."""

    kind = "trainer_state"
    updates: int
    weights: Fingerprints
    """Frozen ones and master copies too."""
    optimizer: Fingerprints
    """By labels such as `exp_avg of head.weight`."""
    coarse: list[str] = field(default_factory=list)
    """In a resumed trainer, the tensors whose values could be held in 16 bits."""
    schedulers: list[int] = field(default_factory=list)
    """The step counts of the learning rate schedulers, sorted."""
    schedule_ended: bool | None = None
    """Whether a scheduler with a fixed number of steps, such as OneCycleLR, has made them all."""
    statistics: BatchNormStatistics | None = None
    random: int | None = None
    """Before an update, a checksum of the state of torch's default generators."""


@dataclass(frozen=True)
class Gradients(Event):
    """One entry for each described tensor, or None where it has no gradient that can be read."""

    kind = "gradients"
    when: Literal["backward", "clip", "step"]
    """After a backward pass, just before torch's clipping, or just before the optimizer step."""
    updates: int
    backwards: int
    norms: list[float | None]
    sums: list[int | None] = field(default_factory=list)
    """Checksums of the bits, in the first record of the first update only."""


@dataclass(frozen=True)
class Uncleared(Event):
    """Gradients that an optimizer used, and that were not cleared before its next step."""

    kind = "uncleared"
    tensors: list[int]
    """Places in the order of the described tensors."""
    updates: int
    backwards: int


@dataclass(frozen=True)
class Save(Event):
    """The trainer began to save. Only the first call after each update is written."""

    kind = "save"
    updates: int
    backwards: int
    time: float = 0.0


@dataclass(frozen=True)
class SameBatch(Event):
    """In the same-batch step: the first batch with certain fields was replaced, or could not be."""

    kind = "same_batch"
    digest: int | None = None
    """Of the batch that was given."""
    own_shapes: list[list[int]] = field(default_factory=list)
    """Of the first tensors in the batch that the loader had made."""
    problem: str | None = None
    time: float = 0.0


@dataclass(frozen=True)
class ModelEnds(Event):
    """The model's weights, frozen ones too: first as they start, and then at some of the saves."""

    kind = "model_ends"
    ends: Ends


@dataclass(frozen=True)
class Loaded(Event):
    """The tensors that the trainer took from one file or distributed checkpoint, before its first update."""

    kind = "loaded"
    file: str
    ends: Ends


@dataclass(frozen=True)
class Collective:
    number: int
    """Its place in the sequence of its process group."""
    name: str
    input_sizes: list[list[int]]
    pending: bool = False
    """Whether it had not ended."""


@dataclass(frozen=True)
class FlightRecord(Event):
    """The Flight Recorder's last entries, when a rank has stalled or failed. Keys are names of groups."""

    kind = "collectives"
    rank: int
    members: dict[str, list[int]]
    calls: dict[str, list[Collective]]
    time: float = 0.0


@dataclass(frozen=True)
class ProgramStarted(Event):
    """Python has started. This record and all kinds below it are written only with `Options.observer`."""

    kind = "program"
    pid: int
    parent: int
    words: list[str]
    folder: str
    python: str
    version: str
    search_path: list[str]
    variables: dict[str, str]
    time: float = 0.0


@dataclass(frozen=True)
class ArgparseOption(Event):
    kind = "option"
    flags: list[str]
    """Empty for a positional argument."""
    dest: str
    nargs: int | str | None = None
    value: Scalar = None


@dataclass(frozen=True)
class HydraSettings(Event):
    kind = "hydra"
    values: dict[str, Scalar]
    """By dotted key."""


@dataclass(frozen=True)
class Scope(Event):
    """Values that the trainer's own code holds, some of which may be settings."""

    kind = "scope"
    name: str
    """`FUNCTION.` for a function's plain variables, or `FUNCTION.VARIABLE` for a config that it holds."""
    values: dict[str, Scalar]


@dataclass(frozen=True)
class VariableRead(Event):
    """The trainer's own code has read an environment variable by its name."""

    kind = "variable"
    name: str
    default: Scalar = None


@dataclass(frozen=True)
class ModulesLoaded(Event):
    kind = "modules"
    files: list[str]


@dataclass(frozen=True)
class GpuUsed(Event):
    kind = "gpu"


@dataclass(frozen=True)
class FileOpened(Event):
    """A file was opened for reading."""

    kind = "read"
    path: str


@dataclass(frozen=True)
class FileChanged(Event):
    kind = "write"
    path: str
    action: FileAction
    logged: int
    """The bytes in the log at that moment."""
    refused: bool = False
    """The change would have reached outside the scratch folder, and was not made."""
    time: float = 0.0


KINDS: dict[str, type[Event]] = {each.kind: each for each in Event.__subclasses__()}
