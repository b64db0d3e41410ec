"""The sanity gate: whether the GPUs that a run pays for are busy."""

from statistics import fmean, median
from typing import Literal

from seatrial.records import Frozen
from seatrial.runs.telemetry import NodeReport

IDLE_BELOW = 30
BUSY_ABOVE = 70
"""Mean GPU utilisation, in per cent."""
LITTLE_MEMORY = 0.5
"""The share of a GPU's memory below which a larger batch would fit."""
STRAGGLER_GAP = 25
"""Points of utilisation between one GPU and the median of the others."""
WAITS_ABOVE = 0.15
"""The share of its time that a rank must spend in a DataLoader for the loader to be named."""
_LEAST_LOADER_SAMPLES = 10
# A trainer on the CPU may still open a CUDA context, which takes about 530 MiB on an H100.
BARE_CONTEXT = 768 << 20

State = Literal["healthy", "under_fed", "partly_idle", "idle", "data_bound", "too_short", "not_measured"]

_FEED_FASTER = (
    "Transcode the clips (`dataset.transcode`), add loader workers, or copy the dataset to the nodes "
    "(`dataset.node_local`)."
)
_PROFILE = "Profile a step (`nsys: true`) to see what the GPUs wait for."


class Sanity(Frozen):
    state: State
    summary: str
    remedy: str | None = None
    utilisation: float | None = None
    """Per cent, over the window and all GPUs."""
    steps_per_second: float | None = None
    straggler: str | None = None
    peak_memory: int | None = None
    """Bytes on the fullest GPU, over the whole run."""
    capacity: int | None = None


def with_memory(sanity: Sanity, nodes: list[NodeReport]) -> Sanity:
    peaks = [
        (peak, gpu.memory)
        for node in nodes
        for gpu, peak in zip(node.gpus, node.peak_memory(), strict=False)
        if peak and gpu.memory
    ]
    if not peaks:
        return sanity
    peak, capacity = max(peaks, key=lambda pair: pair[0] / pair[1])
    return sanity.model_copy(update={"peak_memory": peak, "capacity": capacity})


def too_short(window: float) -> Sanity:
    summary = f"too short to measure GPU utilisation: it did not last {window:g} s beyond warm-up"
    return Sanity(state="too_short", summary=summary)


def assess(nodes: list[NodeReport], start: float, end: float, steps_per_second: float | None) -> Sanity:
    """Judge the samples taken between two times of day."""
    utilisations = {}
    for node in nodes:
        window = [sample for sample in node.samples if start <= sample.time <= end]
        for index in range(len(node.gpus)):
            if readings := [value for sample in window if (value := sample.utilisation[index]) is not None]:
                utilisations[f"GPU {index} on {node.name}"] = fmean(readings)
    if not utilisations:
        return Sanity(state="not_measured", summary="NVML gave no utilisation for these GPUs")
    mean = fmean(utilisations.values())
    memory = with_memory(Sanity(state="not_measured", summary=""), nodes)
    share = (memory.peak_memory or 0) / (memory.capacity or 1)
    waiting = _share_waiting(nodes, start, end)
    state: State
    if mean > BUSY_ABOVE and share < LITTLE_MEMORY:
        state = "under_fed"
        remedy = "The GPUs are busy with little of their memory in use. Raise the batch size."
    elif mean > BUSY_ABOVE:
        state, remedy = "healthy", None
    elif waiting is not None and waiting > WAITS_ABOVE:
        state = "data_bound" if mean < IDLE_BELOW else "partly_idle"
        remedy = f"A rank waits for data {waiting:.0%} of the time. {_FEED_FASTER}"
    else:
        state = "idle" if mean < IDLE_BELOW else "partly_idle"
        remedy = f"No rank was seen to wait for data. {_PROFILE}"
    summary = f"{state.replace('_', '-')}: {mean:.0f}% utilisation, {share:.0%} of GPU memory"
    if steps_per_second is not None:
        summary += f", {steps_per_second:.3g} steps/s"
    if straggler := _straggler(utilisations):
        summary += f"; {straggler} straggles at {utilisations[straggler]:.0f}%"
        remedy = f"Check that GPU's clocks, or exclude the node. {remedy or ''}".strip()
    found = {"utilisation": mean, "steps_per_second": steps_per_second, "straggler": straggler}
    return memory.model_copy(update={"state": state, "summary": summary, "remedy": remedy} | found)


def _share_waiting(nodes: list[NodeReport], start: float, end: float) -> float | None:
    """Return the largest share of this time that any process spent in a DataLoader, if any was sampled."""
    shares = []
    for node in nodes:
        window = [wait for wait in node.waits if start <= wait.time <= end]
        first = {wait.process: wait for wait in reversed(window)}
        for name, last in {wait.process: wait for wait in window}.items():
            if (looks := last.looks - first[name].looks) >= _LEAST_LOADER_SAMPLES:
                shares.append((last.waiting - first[name].waiting) / looks)
    return max(shares, default=None)


def _straggler(utilisations: dict[str, float]) -> str | None:
    """Name a GPU that is far from the rest: a starved one idles, and a slow one works while they sleep."""
    if len(utilisations) < 2:
        return None
    middle = median(utilisations.values())
    name = max(utilisations, key=lambda name: (round(abs(utilisations[name] - middle)), -utilisations[name]))
    others = median(value for other, value in utilisations.items() if other != name)
    return name if abs(utilisations[name] - others) > STRAGGLER_GAP else None


def unused_node(nodes: list[NodeReport]) -> str | None:
    """Name a node whose GPUs never ran a kernel and never held a model: it trained on the CPU."""
    for node in nodes:
        readings = [value for sample in node.samples for value in sample.utilisation]
        if len(node.samples) > 1 and set(readings) == {0}:
            growth = [
                peak - (start or 0)
                for peak, start in zip(node.peak_memory(), node.samples[0].memory, strict=True)
            ]
            if max(growth) < BARE_CONTEXT:
                return node.name
    return None
