"""Small LeRobot datasets, and a loader that reads them as lerobot's does. Neither uses Seatrial's code."""

import json

import numpy as np
import pandas as pd

from tests.datasets.builders import write
from tests.video.clips import decoded, make_clip, number_of, picture

FPS, LENGTHS = 30, (5, 7, 4)
STARTS = (0, 5, 12)
CAMERA = "observation.images.front"
TASKS = ["Lift the cup.", "Put it down."]
V3_VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
V3_TABLE, V3_EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


def table(episode):
    return f"data/chunk-000/episode_{episode:06d}.parquet"


def video(episode, camera=CAMERA, suffix="mp4"):
    return f"videos/chunk-000/{camera}/episode_{episode:06d}.{suffix}"


def rows(episode):
    """The first joint is the row's number in the whole dataset, which its frame shows too."""
    frames = np.arange(LENGTHS[episode])
    joints = list(np.float32([STARTS[episode] + frames, frames / 2, 9 - frames]).T)
    counters = {"frame_index": frames, "episode_index": episode, "index": STARTS[episode] + frames}
    columns = {"observation.state": joints, "action": joints, "timestamp": np.float32(frames / FPS)}
    return pd.DataFrame(columns | counters | {"task_index": episode % 2})


def film(root, episode, suffix="mp4", frames=None, size=(64, 64), **more):
    images = [picture(STARTS[episode] + frame, size) for frame in range(frames or LENGTHS[episode])]
    more = {"rate": FPS} | more
    return make_clip(root / video(episode, suffix=suffix), "libx264", images=images, size=size, **more)


def _info(version, **more):
    joints = {"dtype": "float32", "shape": [3], "names": ["arm", "wrist", "gripper"]}
    camera = {"dtype": "video", "shape": [64, 64, 3], "info": {"video.fps": FPS, "video.codec": "h264"}}
    scalars = {name: {"dtype": str(kind), "shape": [1]} for name, kind in rows(0).dtypes[2:].items()}
    features = {CAMERA: camera, "observation.state": joints, "action": joints} | scalars
    totals = {"total_episodes": 3, "total_frames": sum(LENGTHS), "total_tasks": 2, "splits": {"train": "0:3"}}
    return json.dumps(
        {"codebase_version": version, "fps": FPS, "chunks_size": 1000, "features": features} | totals | more
    )


def true_stats(frame, quantiles=False):
    """Return the statistics of these rows, and of the pictures that they show."""
    pixels = np.stack([picture(number) for number in frame["index"]]).reshape(-1, 3) / 255
    columns = {name: np.stack(frame[name]).astype(float) for name in ("observation.state", "action")}
    stats = {}
    for key, values in (columns | {CAMERA: pixels}).items():
        found = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
        if quantiles:
            found |= {f"q{share:02d}": np.percentile(values, share, axis=0) for share in (1, 10, 50, 90, 99)}
        shape = (3, 1, 1) if key == CAMERA else (-1,)
        stats[key] = {name: own.reshape(shape).tolist() for name, own in found.items()} | {
            "count": [len(frame)]
        }
    return stats


def all_rows():
    return pd.concat(map(rows, range(3)))


def _modality(root):
    groups = {"arm": {"start": 0, "end": 2}, "gripper": {"start": 2, "end": 3}}
    named = {"video": {"front": {}}, "annotation": {"task": {"original_key": "task_index"}}}
    write(root / "meta/modality.json", json.dumps({"state": groups, "action": groups} | named))


def write_lines(path, lines):
    write(path, "".join(f"{json.dumps(line)}\n" for line in lines))


def read_lines(path):
    return [json.loads(line) for line in path.open(encoding="utf-8")]


def make_v2(root):
    chunk = "chunk-{episode_chunk:03d}"
    data, videos = f"data/{chunk}/", f"videos/{chunk}/{{video_key}}/"
    name = "episode_{episode_index:06d}"
    write(
        root / "meta/info.json",
        _info("v2.1", data_path=f"{data}{name}.parquet", video_path=f"{videos}{name}.mp4"),
    )
    _modality(root)
    write_lines(root / "meta/tasks.jsonl", [{"task_index": n, "task": task} for n, task in enumerate(TASKS)])
    listed = [{"episode_index": n, "tasks": [TASKS[n % 2]], "length": LENGTHS[n]} for n in range(3)]
    write_lines(root / "meta/episodes.jsonl", listed)
    write_lines(
        root / "meta/episodes_stats.jsonl",
        [{"episode_index": n, "stats": true_stats(rows(n))} for n in range(3)],
    )
    for episode in range(3):
        write(root / table(episode), rows(episode).to_parquet(index=False))
        film(root, episode)
    return root


def make_v3(root):
    where = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    paths = {"data_path": f"data/{where}.parquet", "video_path": f"videos/{{video_key}}/{where}.mp4"}
    write(root / "meta/info.json", _info("v3.0", **paths))
    _modality(root)
    every = all_rows()
    write(root / "meta/stats.json", json.dumps(true_stats(every, quantiles=True)))
    write(root / V3_TABLE, every.to_parquet(index=False))
    write(root / "meta/tasks.parquet", pd.DataFrame({"task_index": [0, 1]}, index=TASKS).to_parquet())
    listed = [
        {"episode_index": n, "tasks": [TASKS[n % 2]], "length": length, "operator": f"shift {n}"}
        | {"dataset_from_index": start, "dataset_to_index": start + length}
        | {
            f"videos/{CAMERA}/from_timestamp": start / FPS,
            f"videos/{CAMERA}/to_timestamp": (start + length) / FPS,
        }
        | {f"{part}/{unit}_index": 0 for part in ("data", f"videos/{CAMERA}") for unit in ("chunk", "file")}
        | {
            f"stats/{key}/{name}": value
            for key, found in true_stats(rows(n)).items()
            for name, value in found.items()
        }
        for n, (start, length) in enumerate(zip(STARTS, LENGTHS, strict=True))
    ]
    write(root / V3_EPISODES, pd.DataFrame(listed).to_parquet(index=False))
    make_clip(root / V3_VIDEO, "libx264", frames=sum(LENGTHS), rate=FPS)
    return root


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    write(path, json.dumps(value))


def edit_info(root, **changes):
    edit_json(root / "meta/info.json", lambda info: info.update(changes))


def edit_lines(path, change):
    write_lines(path, change(read_lines(path)))


def edit_table(path, change=lambda frame: frame, **columns):
    write(path, change(pd.read_parquet(path)).assign(**columns).to_parquet(index=False))


def stats_of(root):
    return json.loads((root / "meta/stats.json").read_text())


def info_of(root):
    return json.loads((root / "meta/info.json").read_text())


def load(root):
    """Return, for each row, its first joint, the number that its frame shows, and its task."""
    info = info_of(root)
    frame = pd.concat(map(pd.read_parquet, sorted(root.glob("data/*/*.parquet"))), ignore_index=True)
    if info["codebase_version"] == "v3.0":
        episodes = pd.read_parquet(root / "meta/episodes").to_dict("records")
        tasks = list(pd.read_parquet(root / "meta/tasks.parquet").index)
    else:
        episodes = read_lines(root / "meta/episodes.jsonl")
        tasks = {line["task_index"]: line["task"] for line in read_lines(root / "meta/tasks.jsonl")}
    assert (info["total_episodes"], info["total_frames"]) == (len(episodes), len(frame))
    assert list(frame["index"]) == list(range(len(frame)))
    loaded = []
    for number, episode in enumerate(episodes):
        own = frame[frame.episode_index == number]
        assert (episode["episode_index"], list(own.frame_index)) == (number, list(range(episode["length"])))
        assert episode.get("dataset_from_index", own.index[0]) == own.index[0]
        place = {name: episode.get(f"videos/{CAMERA}/{name}") for name in ("chunk_index", "file_index")}
        path = info["video_path"].format(video_key=CAMERA, episode_index=number, episode_chunk=0, **place)
        shown = decoded(root / path)
        for stamp, action, task in zip(own.timestamp, own.action, own.task_index, strict=True):
            wanted = episode.get(f"videos/{CAMERA}/from_timestamp", 0) + stamp
            [found] = [candidate for candidate in shown if abs(candidate.time - wanted) <= 1e-4]
            loaded.append((int(action[0]), number_of(found), tasks[task]))
    return loaded


def expected(*episodes):
    return [(row, row, TASKS[n % 2]) for n in episodes for row in range(STARTS[n], STARTS[n] + LENGTHS[n])]
