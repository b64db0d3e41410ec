"""Writing a LeRobot dataset with some of its episodes, in any version, with its plain faults repaired."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from itertools import accumulate

from seatrial.datasets.findings import is_pointer
from seatrial.datasets.layouts.lerobot import description, statistics, write_v2, write_v3
from seatrial.datasets.layouts.lerobot import metadata as meta
from seatrial.datasets.layouts.lerobot.copy import Copy, KeptEpisode
from seatrial.datasets.layouts.lerobot.copy_statistics import CopyStatistics
from seatrial.datasets.layouts.lerobot.metadata import TRAINER_STATISTICS, V2_1, V3
from seatrial.datasets.layouts.lerobot.reading import EPISODE_IN_NAME
from seatrial.datasets.layouts.lerobot.review import Review
from seatrial.datasets.output.entries import Entry, Footage
from seatrial.datasets.source.clips import Clip, Video
from seatrial.datasets.source.text_files import read_json, read_json_lines

_WRITTEN_ANEW = (meta.INFO, meta.EPISODES, meta.EPISODE_STATS, meta.EPISODE_TABLES, *TRAINER_STATISTICS)


def entries(
    review: Review,
    digests: Mapping[str, str],
    clips: Collection[Clip],
    footage: Mapping[Video, Footage],
    version: str | None = None,
    for_training: bool = False,
) -> dict[str, Entry]:
    """Return the files of a copy with these episodes, by default in the source's version."""
    by_name = review.dataset.episodes_by_name
    episodes = [(by_name[clip.name], tuple(footage[video] for video in clip.videos)) for clip in clips]
    starts = accumulate((review.inspected[episode.number].rows for episode, _ in episodes), initial=0)
    kept = [
        KeptEpisode(episode, review.inspected[episode.number], number, start, videos)
        for number, ((episode, videos), start) in enumerate(zip(episodes, starts, strict=False))
    ]
    copy = Copy(review.dataset, digests, kept, version or review.dataset.version, review.statistics)
    files = _other_files(copy) | (write_v3.entries if copy.version == V3 else write_v2.entries)(copy)
    return files | {meta.INFO: meta.as_json(copy.info)} | _statistics_files(copy, for_training)


def _statistics_files(copy: Copy, for_training: bool) -> dict[str, Entry]:
    """Stored statistics hold for a copy with the same rows. Without them GR00T computes its own."""
    dataset = copy.dataset
    stored = [path for path in TRAINER_STATISTICS if (dataset.folder / path).is_file()]
    rows_differ = copy.renumbered or copy.converts or any(kept.changed for kept in copy.episodes)
    if copy.statistics.totals_hold and not (for_training or rows_differ):
        return {path: copy.copied(path) for path in stored}
    if copy.version == V2_1 and not (for_training or copy.converts):
        return {}
    return {meta.STATS: partial(_stats_json, copy)}


def _stats_json(copy: Copy) -> bytes:
    found = CopyStatistics(copy).totals()
    if copy.version == V2_1 and copy.dataset.modality is not None:
        return meta.as_json(statistics.as_groot_writes_them(found, copy.info["features"]))
    return meta.as_json(found)


def _other_files(copy: Copy) -> dict[str, Entry]:
    """Return the source's other files, except strays among the episodes' own, which loaders would read."""
    dataset, files = copy.dataset, dict[str, Entry]()
    numbers = {kept.source.number: kept.number for kept in copy.episodes}
    renumbered = copy.renumbered
    for path in copy.digests:
        if path.split("/")[0] in dataset.tops or path.startswith(_WRITTEN_ANEW):
            continue
        if path in (meta.TASKS, meta.TASK_TABLE) and (copy.converts or path == meta.TASK_TABLE):
            continue
        if not (renumbered and (named := EPISODE_IN_NAME.search(path))):
            files[path] = _parseable(copy, path)
        elif int(named[0]) in numbers:
            files[_renamed(copy, path, numbers[int(named[0])])] = copy.copied(path)
    return files


def _renamed(copy: Copy, path: str, number: int) -> str:
    """Return the new path of another file of an episode, such as its masks."""
    path = EPISODE_IN_NAME.sub(lambda digits: f"{number:0{len(digits[0])}d}", path)
    chunk = number // copy.info["chunks_size"]
    return re.sub(r"(?<=chunk-)\d+", lambda digits: f"{chunk:0{len(digits[0])}d}", path)


def _parseable(copy: Copy, path: str) -> Entry:
    """Return a copy of the file, or its content as strict JSON if a trainer could not parse it."""
    file = copy.dataset.folder / path
    lines = path.startswith("meta/") and path.endswith(".jsonl") and not is_pointer(file)
    if (lines or (path == meta.MODALITY and copy.dataset.modality)) and description.strict_json_fault(file):
        return meta.as_lines(read_json_lines(file)) if lines else meta.as_json(read_json(file))
    return copy.copied(path)
