"""A LeRobot dataset with some of its episodes, re-indexed."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seatrial.config.encoding import BadVideoError, Facts
from seatrial.errors import InputError
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.lerobot.metadata import EPISODE_STATS, EPISODES, INFO, Json, Metadata
from seatrial.inputs.dataset.output.entries import Copied, Entry
from seatrial.inputs.dataset.source.files import TRAINER_STATISTICS


def read_table(file: Path) -> pa.Table:
    content = file.read_bytes()
    try:
        return pq.read_table(pa.BufferReader(content), use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise BadVideoError(f"it is not readable as parquet: {str(error).splitlines()[0]}") from None


def row_count(file: Path) -> int:
    try:
        return int(pq.read_metadata(file).num_rows)
    except pa.ArrowException as error:
        raise InputError(f"{file} is not readable as parquet ({error}). Drop that episode too.") from None


def entries(
    folder: Path,
    paths: Collection[str],
    keep: list[int],
    video: Callable[[str], Entry],
    cameras: Mapping[str, Facts],
) -> dict[str, Entry]:
    """The files of the dataset with only the episodes in `keep`; `video` gives a source video's entry."""
    metadata = lerobot.read_metadata(folder)
    renumbered = keep != list(range(len(metadata.episodes)))
    files = _other_files(folder, paths, metadata, renumbered)
    rows, starts, start = [], {}, 0
    for new, old in enumerate(keep):
        table = folder / metadata.table(old)
        length = row_count(table) if renumbered else metadata.episodes[old]["length"]
        files[metadata.table(new)] = partial(_reindexed, table, new, start) if renumbered else Copied(table)
        for camera in metadata.cameras:
            files[metadata.video(new, camera)] = video(metadata.video(old, camera))
        rows.append(metadata.episodes[old] | {"episode_index": new, "length": length})
        starts[old] = start
        start += length
    info = lerobot.with_codecs(metadata.info, cameras)
    files[INFO] = lerobot.as_json(info | _totals(metadata, keep, start) if renumbered else info)
    files[EPISODES] = lerobot.as_lines(rows)
    if EPISODE_STATS in paths and renumbered:
        stats = _statistics(folder / EPISODE_STATS, keep)
        files[EPISODE_STATS] = lerobot.as_lines(
            _moved_statistics(stats[old], row["episode_index"], starts[old], row["length"])
            for old, row in zip(keep, rows, strict=True)
        )
    return files


def _other_files(
    folder: Path, paths: Collection[str], metadata: Metadata, renumbered: bool
) -> dict[str, Entry]:
    """All but the episodes' folders: GR00T's statistics would take in a stray parquet file there."""
    tops = {
        metadata.table(0).split("/")[0],
        *(metadata.video(0, key).split("/")[0] for key in metadata.cameras),
    }
    files: dict[str, Entry] = {}
    for path in paths:
        if path.split("/")[0] in tops or path in TRAINER_STATISTICS or (renumbered and "episode_" in path):
            continue
        # A blank line breaks GR00T's reader.
        lines = path.startswith("meta/") and path.endswith(".jsonl")
        files[path] = lerobot.as_lines(lerobot.read_lines(folder / path)) if lines else Copied(folder / path)
    return files


def _reindexed(file: Path, episode: int, start: int) -> bytes:
    try:
        table = read_table(file)
    except BadVideoError as error:
        raise InputError(f"{file}: {error}. Drop that episode too.") from None
    frames = np.arange(table.num_rows)
    for name, values in (("episode_index", np.full_like(frames, episode)), ("index", start + frames)):
        if name in table.column_names:
            field = table.schema.field(name)
            table = table.set_column(table.column_names.index(name), field, pa.array(values, field.type))
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _totals(metadata: Metadata, keep: list[int], frames: int) -> Json:
    splits = {}
    for name, span in (metadata.info.get("splits") or {}).items():
        first, _, end = str(span).partition(":")
        if not (first.isdecimal() and end.isdecimal()):
            raise InputError(
                f"The split {name!r} in {INFO} is {span!r}. Write it as a range, such as '0:50'."
            )
        low, high = bisect_left(keep, int(first)), bisect_left(keep, int(end))
        if low < high:
            splits[name] = f"{low}:{high}"
    return {
        "total_episodes": len(keep),
        "total_frames": frames,
        "total_videos": len(keep) * len(metadata.cameras),
        "total_chunks": -(-len(keep) // metadata.info["chunks_size"]),
        "splits": splits,
    }


def _statistics(file: Path, keep: list[int]) -> dict[int, Json]:
    rows = lerobot.read_lines(file)
    stats = {row.get("episode_index", -1): row for row in rows if isinstance(row, dict) and "stats" in row}
    if absent := [str(episode) for episode in keep if episode not in stats]:
        raise InputError(
            f"{file} has no statistics for episode {', '.join(absent)}. Restore or remove the file."
        )
    return stats


def _moved_statistics(row: Json, episode: int, start: int, length: int) -> Json:
    stats = dict(row["stats"])
    for name, low, high in (("episode_index", episode, episode), ("index", start, start + length - 1)):
        if name in stats:
            stats[name] = stats[name] | {"min": [low], "max": [high], "mean": [(low + high) / 2]}
    return row | {"episode_index": episode, "stats": stats}
