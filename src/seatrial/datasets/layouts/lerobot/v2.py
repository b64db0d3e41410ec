"""Reading LeRobot v2.0 and v2.1, where each episode has files of its own and the metadata is JSON lines."""

import json
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from seatrial.datasets.findings import LEROBOT, DataFinding, UnreadableError
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODE_STATS,
    EPISODES,
    TASKS,
    Dataset,
    Episode,
    Json,
    Segment,
    episode_name,
    path_in,
    shown,
    whole_number,
)
from seatrial.datasets.source.text_files import read_json_lines

DEFINED = ("episode_index", "length", "tasks")


def read(dataset: Dataset, paths: Collection[str]) -> None:
    file = dataset.folder / EPISODES
    if not file.is_file():
        raise UnreadableError(file, "it is missing")
    rows = enumerate(read_json_lines(file))
    set_episodes(dataset, [_episode(dataset, row, place) for place, row in rows], EPISODES)
    if TASKS in paths:
        tasks = read_json_lines(dataset.folder / TASKS)
        set_tasks(dataset, [(row["task_index"], row["task"]) for row in tasks], TASKS)


def _required(value: object, what: str, file: Path) -> int:
    if (number := whole_number(value)) is None:
        raise UnreadableError(file, f"{what} is {shown(value)}", "bad_index", "Make it a whole number.")
    return number


def _episode(dataset: Dataset, row: Json, place: int) -> Episode:
    file, info = dataset.folder / EPISODES, dataset.info
    number = _required(row["episode_index"], f"the episode_index in the place of {episode_name(place)}", file)
    return Episode(
        number,
        _required(row["length"], f"the length of {episode_name(number)}", file),
        tasks_of(row),
        path_in(info, "data_path", number),
        tuple(Segment(path_in(info, "video_path", number, camera)) for camera in dataset.cameras),
        extra={key: value for key, value in row.items() if key not in DEFINED} or None,
    )


def tasks_of(row: Json) -> tuple[str, ...]:
    tasks = row.get("tasks") or []
    return tuple(sys.intern(str(task)) for task in (tasks if isinstance(tasks, list) else [tasks]))


def set_episodes(dataset: Dataset, listed: list[Episode], file: str) -> None:
    """Give the dataset its episodes by number. Loaders find an episode by its place in the list."""

    def report(episode: Episode, reason: str) -> None:
        dataset.findings.append(DataFinding(episode.name, reason, "numbering", (LEROBOT,), repaired=True))

    by_number: dict[int, Episode] = {}
    highest = -1
    for episode in listed:
        if episode.number < 0 or by_number.get(episode.number, episode) != episode:
            fault = "is below 0" if episode.number < 0 else "is used for two different episodes"
            raise UnreadableError(dataset.folder / file, f"the number of {episode.name} {fault}", "numbering")
        if episode.number in by_number:
            report(episode, f"{file} lists it twice")
        elif episode.number < highest:
            report(episode, f"{file} lists it after episode {highest}")
        by_number[episode.number], highest = episode, max(highest, episode.number)
    dataset.episodes = [by_number[number] for number in sorted(by_number)]
    due = 0
    for episode in dataset.episodes:
        if episode.number != due:
            report(episode, f"the numbering has a gap before it: {file} lists no episode {due}")
        due = episode.number + 1


def set_tasks(dataset: Dataset, listed: list[tuple[object, object]], file: str) -> None:
    dataset.tasks = {}
    for stated, task in listed:
        text = "" if task is None else str(task)
        index = _required(stated, f"the task_index of {text!r}", dataset.folder / file)
        if dataset.tasks.get(index, text) != text:
            reason = f"task {index} is both {dataset.tasks[index]!r} and {text!r}"
            dataset.findings.append(DataFinding(file, reason, "bad_task"))
        dataset.tasks[index] = text


def episode_statistics(dataset: Dataset) -> Iterator[tuple[int, Json]]:
    """Yield each episode's stored statistics. A line that cannot be read is passed over, and made anew."""
    with suppress(FileNotFoundError), (dataset.folder / EPISODE_STATS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                row = json.loads(line)
                yield (
                    int(row["episode_index"]),
                    {key: dict(value) for key, value in dict(row["stats"]).items()},
                )
