"""What an attempt's newest checkpoint holds. It is examined once, before any further start or pruning."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seatrial.records import Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoints import SavedCheckpoint, files_in, inspect, newest
from seatrial.runs.floats import TORCH_NAMES, WIDTHS, worst_value
from seatrial.runs.output_folder import find_output
from seatrial.runs.spec import Spec
from seatrial.runs.tensor_files import DamagedError, StoredTensor, stored_tensors
from seatrial.runs.tensor_outlines import Outlines, family_of, outline_all

BUDGET = 1 << 28
"""The bytes of values that are read. Beyond them, each tensor is read at its start, middle and end."""
_BLOCK = 1 << 22
_SMALLEST_WINDOW = 1 << 10
_LEAST_WEIGHT_FILE_BYTES = 1 << 16
"""A smaller file of an unknown format is taken for settings."""
_NOT_WEIGHTS = ("U8", "Long", "I64")
"""The dtypes of random states and of counters."""
# A record of scores may hold NaN for one that is not known yet.
_SCORES = re.compile(r"(?i)callback|metric|histor|loss|score|best|(?:^|[._])(?:logs?|stats?)(?:$|[._])")
_TRAINED = re.compile(r"weight$|exp_avg|momentum")


class Contents(Record):
    paths: list[str]
    damage: str | None = None
    """What is wrong with the checkpoint, in a sentence; None if nothing is."""
    tensors: int = 0
    """The number of tensors, without counters and the byte arrays that hold a random state.

    The shards of one tensor count as one.
    """
    bytes_stored: int = 0
    bytes_read: int = 0
    tensor_files: int = 0
    unread_files: int = 0
    """The number of files in an unknown format that are large enough to hold weights."""
    outlines: Outlines | None = None
    """None if it was examined before these were kept."""
    weight_dtypes: list[str] = []
    """Those of the model's weights, as torch names them. The one with the most values is first."""
    nan_in_padding: str | None = None
    """A tensor that holds NaN only in a part that may be padding."""


class _Reading(NamedTuple):
    size: int
    """The bytes that were read."""
    nan_in_padding: bool


def _blocks(tensor: StoredTensor, share: float) -> Iterator[bytes]:
    """Yield a tensor's bytes, or this share of them from three windows that are aligned to 8 bytes."""
    window = max(int(tensor.size * share / 3), _SMALLEST_WINDOW) // 8 * 8
    ranges = [(0, tensor.size)]
    if share < 1 and 3 * window < tensor.size:
        ranges = [(start // 8 * 8, window + 8) for start in (0, tensor.size // 2, tensor.size - window)]
    with tensor.file.open("rb") as file:
        for start, size in ranges:
            file.seek(tensor.offset + start)
            for at in range(start, end := min(start + size, tensor.size), _BLOCK):
                yield file.read(min(_BLOCK, end - at))


def _read(tensor: StoredTensor, share: float) -> _Reading:
    """Raises DamagedError."""
    is_trained = bool(_TRAINED.search(tensor.name))
    count = crc = 0
    has_unset_values = False
    for block in _blocks(tensor, share):
        worst = worst_value(block, tensor.kind)
        if tensor.may_be_padding:
            has_unset_values = math.isnan(worst)
        elif math.isnan(worst) and (is_trained or not _SCORES.search(tensor.name)):
            raise DamagedError(f"holds NaN in {tensor.name or 'its tensor'}")
        elif math.isinf(worst) and is_trained:  # masks hold infinities
            raise DamagedError(f"holds an infinite value in {tensor.name}")
        count, crc = count + len(block), zlib.crc32(block, crc)
    if count == tensor.size and tensor.crc not in (0, crc):
        raise DamagedError(f"holds other values for {tensor.name} than were written")
    return _Reading(count, has_unset_values)


def _is_counter(tensor: StoredTensor) -> bool:
    """Tell a single value, such as a step count or a score, from a weight."""
    return tensor.size <= WIDTHS[tensor.kind] and not (tensor.size and _TRAINED.search(tensor.name))


def _weights_are_zero(tensors: list[StoredTensor], stored: int) -> bool:
    """One layer may start at zero and stay there, but not all of several."""
    weights = [each for each in tensors if each.name.endswith("weight")]
    blocks = (block for each in weights for block in _blocks(each, BUDGET / stored))
    return len({each.name for each in weights}) > 1 and not any(block.strip(b"\0") for block in blocks)


def examine(paths: list[Path], folder: Path) -> Contents:
    """Read the files and folders that make up one checkpoint."""
    names = [str(path.relative_to(folder)) for path in paths]
    tensors: list[StoredTensor] = []
    known, unread, file = 0, 0, folder
    try:
        for file in (file for path in paths for file in files_in(path)):
            if (found := stored_tensors(file)) is not None:
                tensors += found
                known += 1
            elif file.suffix != ".distcp" and (
                file in paths or file.stat().st_size > _LEAST_WEIGHT_FILE_BYTES
            ):
                unread += 1
        floats = [each for each in tensors if each.kind in WIDTHS and not _is_counter(each)]
        stored, read = sum(each.size for each in floats), []
        for tensor in floats:
            file = tensor.file
            read.append(_read(tensor, BUDGET / stored))
    except DamagedError as error:
        return Contents(paths=names, damage=f"{file.relative_to(folder)} {error}.")
    if _weights_are_zero(floats, stored):
        return Contents(paths=names, damage=f"every weight in {names[-1]} is zero.")
    others = [each for each in tensors if each.kind not in (*WIDTHS, *_NOT_WEIGHTS)]
    padded = (tensor.name for tensor, reading in zip(floats, read, strict=True) if reading.nan_in_padding)
    return Contents(
        paths=names,
        tensors=_count_without_shards(floats + others),
        bytes_stored=stored,
        bytes_read=sum(each.size for each in read),
        tensor_files=known,
        unread_files=unread,
        outlines=outline_all(floats, paths, folder),
        weight_dtypes=_weight_dtypes(floats),
        nan_in_padding=next(padded, None),
    )


def _weight_dtypes(floats: list[StoredTensor]) -> list[str]:
    values: Counter[str] = Counter()
    for tensor in (each for each in floats if each.name.endswith("weight") and "optim" not in each.name):
        values[TORCH_NAMES[tensor.kind]] += tensor.size // WIDTHS[tensor.kind]
    return [dtype for dtype, _ in values.most_common()]


def _count_without_shards(tensors: list[StoredTensor]) -> int:
    """A name counts once among files that are named alike, as the ranks' are. In one file it may repeat."""
    in_each_file = Counter((each.file, each.name) for each in tensors if each.part != "later")
    most: Counter[tuple[str, str]] = Counter()
    for (file, name), count in in_each_file.items():
        key = (family_of(str(file)), name)
        most[key] = max(most[key], count)
    return most.total()


def contents_of(attempt: Attempt, store: bool = True, checkpoint_dir: Path | None = None) -> Contents | None:
    """Return what the newest checkpoint holds, or None if it is gone and was never examined."""
    if stored := Contents.cached(attempt.folder / "checkpoint.json"):
        return stored
    folder = find_output(attempt.spec, checkpoint_dir)
    parts = [part for part in newest(attempt.record().checkpoints) if _is_on_disk(part, folder, attempt.spec)]
    if not parts:
        return None
    try:
        contents = examine([folder / part.path for part in parts], folder)
    except OSError:
        return None
    if store:
        contents.save(attempt.folder / "checkpoint.json")
    return contents


def _is_on_disk(saved: SavedCheckpoint, folder: Path, spec: Spec) -> bool:
    """A later attempt in the same folder may have saved over a checkpoint with no step in its name."""
    found = inspect(folder / saved.path, folder, spec.checkpoints)
    if found is None or found.files != saved.files:
        return False
    return found.step is not None or found.written_ns == saved.written_ns
