"""A generated LeRobot v2.1 dataset: a six-joint arm with a gripper."""

import math
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets.generate.scenes import Film, GeneratedSource, Scene
from seatrial.datasets.layouts.lerobot import metadata as lerobot
from seatrial.datasets.layouts.lerobot.metadata import CHUNK, Json
from seatrial.datasets.output.entries import Entry
from seatrial.datasets.parquet import as_bytes

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
CAMERA_PREFIX = "observation.images."
TASK = "Pick up the first shape."
SCALARS = {"timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), "int64"
)


def info_for(settings: GeneratorSettings, cameras: tuple[str, ...]) -> Json:
    width, height = settings.size
    video = {"height": height, "width": width, "codec": "av1", "pix_fmt": "yuv420p", "fps": settings.fps}
    camera = {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {
            f"video.{key}": value for key, value in (video | {"channels": 3, "is_depth_map": False}).items()
        },
    }
    keys = [name if "." in name else CAMERA_PREFIX + name for name in cameras or ("front", "wrist")]
    joints = {"dtype": "float32", "shape": [len(JOINTS)], "names": JOINTS}
    return {
        "codebase_version": lerobot.V2_1,
        "robot_type": "generated",
        "total_episodes": settings.clips,
        "total_frames": settings.clips * settings.frames,
        "total_tasks": 1,
        "total_videos": settings.clips * len(keys),
        "total_chunks": math.ceil(settings.clips / CHUNK),
        "chunks_size": CHUNK,
        "fps": settings.fps,
        "splits": {"train": f"0:{settings.clips}"},
        **lerobot.V2_PATHS,
        "features": {"action": joints, "observation.state": joints}
        | dict.fromkeys(keys, camera)
        | {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in SCALARS.items()},
    }


def generated_source(settings: GeneratorSettings, cameras: tuple[str, ...]) -> GeneratedSource:
    info = info_for(settings, cameras)
    films = [
        Film(lerobot.path_in(info, "video_path", episode, camera), Scene(settings, episode, number))
        for episode in range(settings.clips)
        for number, camera in enumerate(lerobot.video_features(info))
    ]
    return GeneratedSource(films, _tables_and_metadata(settings, info))


def _tables_and_metadata(settings: GeneratorSettings, info: Json) -> dict[str, Entry]:
    cameras, episodes = lerobot.video_features(info), range(settings.clips)
    row = {"tasks": [TASK], "length": settings.frames}
    groups = {"single_arm": {"start": 0, "end": 5}, "gripper": {"start": 5, "end": 6}}
    modality = {
        "state": groups,
        "action": groups,
        "video": {key.rpartition(".")[2]: {"original_key": key} for key in cameras},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
    files: dict[str, Entry] = {
        lerobot.INFO: lerobot.as_json(info),
        lerobot.EPISODES: lerobot.as_lines({"episode_index": episode} | row for episode in episodes),
        lerobot.EPISODE_STATS: lambda: lerobot.as_lines(
            _statistics(settings, episode, cameras) for episode in episodes
        ),
        lerobot.TASKS: lerobot.as_lines([{"task_index": 0, "task": TASK}]),
        lerobot.MODALITY: lerobot.as_json(modality),
    }
    return files | {
        lerobot.path_in(info, "data_path", episode): partial(_table, settings, episode)
        for episode in episodes
    }


def _columns(settings: GeneratorSettings, episode: int) -> dict[str, NDArray[Any]]:
    draw = np.random.RandomState([settings.seed % 2**32, episode])
    frames = np.arange(settings.frames)
    progress = np.arange(settings.frames + 1)[:, None] / settings.frames
    path = draw.uniform(20, 60, len(JOINTS)) * np.sin(np.pi * progress + draw.uniform(0, 6, len(JOINTS)))
    path[:, -1] = 40 * np.cos(np.pi * progress[:, 0]) ** 2
    return {
        "action": path[1:].astype(np.float32),
        "observation.state": path[:-1].astype(np.float32),
        "timestamp": (frames / settings.fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, episode),
        "index": frames + episode * settings.frames,
        "task_index": np.zeros_like(frames),
    }


def _table(settings: GeneratorSettings, episode: int) -> bytes:
    columns = _columns(settings, episode)
    return as_bytes(pa.table({name: list(v) if v.ndim > 1 else v for name, v in columns.items()}))


def _statistics(settings: GeneratorSettings, episode: int, cameras: list[str]) -> Json:
    def summary(values: NDArray[Any], shape: tuple[int, ...], count: int) -> Json:
        measures = ("min", "max", "mean", "std")
        return {name: getattr(values, name)(axis=0).reshape(shape).tolist() for name in measures} | {
            "count": [count]
        }

    stats = {name: summary(v, (-1,), settings.frames) for name, v in _columns(settings, episode).items()}
    for number, camera in enumerate(cameras):
        sample = np.stack(list(islice(Scene(settings, episode, number).frames(), 4)))
        stats[camera] = summary(sample.reshape(-1, 3) / 255, (3, 1, 1), len(sample))
    return {"episode_index": episode, "stats": stats}
