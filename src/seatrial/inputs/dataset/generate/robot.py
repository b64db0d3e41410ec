"""The tables and metadata of a generated LeRobot v2.1 dataset: a six-joint arm with a gripper."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from seatrial.config.dataset import GeneratorSettings
from seatrial.inputs.dataset.generate.scenes import Scene
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.lerobot.metadata import Json, Metadata
from seatrial.inputs.dataset.output.entries import Entry

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
CAMERA_PREFIX = "observation.images."
CHUNK = 1000
TASK = "Pick up the first shape."
SCALARS = {"timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), "int64"
)


def metadata(settings: GeneratorSettings, cameras: tuple[str, ...]) -> Metadata:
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
    info = {
        "codebase_version": lerobot.VERSION,
        "robot_type": "generated",
        "total_episodes": settings.clips,
        "total_frames": settings.clips * settings.frames,
        "total_tasks": 1,
        "total_videos": settings.clips * len(keys),
        "total_chunks": -(-settings.clips // CHUNK),
        "chunks_size": CHUNK,
        "fps": settings.fps,
        "splits": {"train": f"0:{settings.clips}"},
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        "features": {"action": joints, "observation.state": joints}
        | dict.fromkeys(keys, camera)
        | {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in SCALARS.items()},
    }
    row = {"tasks": [TASK], "length": settings.frames}
    return Metadata(info, {episode: {"episode_index": episode} | row for episode in range(settings.clips)})


def tables_and_meta(settings: GeneratorSettings, described: Metadata) -> dict[str, Entry]:
    groups = {"single_arm": {"start": 0, "end": 5}, "gripper": {"start": 5, "end": 6}}
    modality = {
        "state": groups,
        "action": groups,
        "video": {key.rpartition(".")[2]: {"original_key": key} for key in described.cameras},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
    files: dict[str, Entry] = {
        lerobot.INFO: lerobot.as_json(described.info),
        lerobot.EPISODES: lerobot.as_lines(described.episodes.values()),
        lerobot.EPISODE_STATS: lambda: lerobot.as_lines(
            _statistics(settings, episode, described.cameras) for episode in described.episodes
        ),
        "meta/tasks.jsonl": lerobot.as_lines([{"task_index": 0, "task": TASK}]),
        "meta/modality.json": lerobot.as_json(modality),
    }
    return files | {
        described.table(episode): partial(_table, settings, episode) for episode in described.episodes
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
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({name: list(v) if v.ndim > 1 else v for name, v in columns.items()}), sink)
    return bytes(sink.getvalue())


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
