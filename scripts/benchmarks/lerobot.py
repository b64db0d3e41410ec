"""Converting LeRobot v3.0 against `xargs -P ffmpeg`, and the audit's time and memory as episodes grow.

`python -m scripts.benchmarks.lerobot [PART...]` runs those of `PARTS` that are named, by default all.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.benchmarks.video import CORES, make_clips, peak_megabytes, time_against_ffmpeg, x264_arguments
from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets.layouts.lerobot import generating, metadata
from seatrial.datasets.layouts.lerobot.metadata import V3_PATHS, as_json, as_lines, path_in

FPS = 30


def rows(episodes: int, frames: int) -> pd.DataFrame:
    index = np.arange(episodes * frames)
    joints = list(np.sin(index[:, None] % frames * 3 / frames + np.arange(6)).astype(np.float32))
    counters = {
        "frame_index": index % frames,
        "episode_index": index // frames,
        "index": index,
        "task_index": 0,
    }
    times = (index % frames / FPS).astype(np.float32)
    return pd.DataFrame({"action": joints, "observation.state": joints, "timestamp": times} | counters)


def put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def make_v3(root: Path, videos: list[Path], settings: GeneratorSettings) -> None:
    """Write a dataset with one table, and one video for each camera."""
    cameras, frames = tuple(f"camera.{place}" for place in range(len(videos))), settings.frames
    info = generating.info_for(settings, cameras) | V3_PATHS | {"codebase_version": "v3.0"}
    number = np.arange(settings.clips)
    listed = {"episode_index": number, "tasks": [[generating.TASK]] * len(number), "length": frames}
    listed |= {"dataset_from_index": number * frames, "dataset_to_index": (number + 1) * frames}
    for part in ("data", *(f"videos/{camera}" for camera in cameras)):
        listed |= {f"{part}/chunk_index": 0, f"{part}/file_index": 0}
    for camera, video in zip(cameras, videos, strict=True):
        listed[f"videos/{camera}/from_timestamp"] = number * frames / FPS
        listed[f"videos/{camera}/to_timestamp"] = (number + 1) * frames / FPS
        put(root / path_in(info, "video_path", 0, camera), video.read_bytes())
    put(root / metadata.INFO, as_json(info))
    put(root / metadata.STATS, b"{}")
    put(root / metadata.TASK_TABLE, pd.DataFrame({"task_index": [0]}, index=[generating.TASK]).to_parquet())
    put(root / "meta/episodes/chunk-000/file-000.parquet", pd.DataFrame(listed).to_parquet(index=False))
    put(root / path_in(info, "data_path", 0), rows(settings.clips, frames).to_parquet(index=False))


def make_v2(root: Path, video: Path, settings: GeneratorSettings) -> None:
    info = generating.info_for(settings, ("camera.0",))
    for number, table in rows(settings.clips, settings.frames).groupby("episode_index"):
        put(root / path_in(info, "data_path", number), table.to_parquet(index=False))
        put(root / path_in(info, "video_path", number, "camera.0"), video.read_bytes())
    numbers = [{"episode_index": number} for number in range(settings.clips)]
    put(root / metadata.INFO, as_json(info))
    put(root / metadata.TASKS, as_lines([{"task_index": 0, "task": generating.TASK}]))
    put(
        root / metadata.EPISODES,
        as_lines(n | {"tasks": [generating.TASK], "length": settings.frames} for n in numbers),
    )
    put(root / metadata.EPISODE_STATS, as_lines(number | {"stats": {}} for number in numbers))


def convert(work: Path, episodes: int = 12 * CORES) -> None:
    """Two cameras at 640x480, as the usual arms have; each episode starts at a key frame, as lerobot's do."""
    settings = GeneratorSettings(clips=episodes, size=(640, 480), frames=280)
    videos = sorted(
        make_clips(work / "clips", settings.size, settings.frames, [settings.clips] * 2).iterdir()
    )
    make_v3(work / "in", videos, settings)

    def loop(output: Path, processes: int, threads: int) -> list[str | Path]:
        output.mkdir()
        limit, writing = f"-threads {threads}", " ".join(x264_arguments())
        lines = [
            f"{limit} -ss {number * settings.frames / FPS:.6f} -i '{video}' -frames:v {settings.frames} "
            f"{writing} {limit} '{output}/{video.stem}-{number}.mp4'"
            for video in videos
            for number in range(settings.clips)
        ]
        output.with_suffix(".txt").write_text("\n".join(lines))
        each_line = ["xargs", "-a", output.with_suffix(".txt"), "-P", str(processes), "-L", "1"]
        return [*each_line, "ffmpeg", "-nostdin", "-v", "error"]

    title = f"v3.0 to v2.1, {settings.clips} episodes of {settings.frames} frames from two cameras at 640x480"
    time_against_ffmpeg(title, work / "in", 1.0, loop, ["--lerobot-version", "v2.1"], rounds=3)


def few(work: Path) -> None:
    """A conversion so short that start-up shows."""
    convert(work, 4 * CORES)


def audit(work: Path) -> None:
    """The episodes are tiny, so that the figures show the audit's own work and not the decoder's."""
    for version in ("v2.1", "v3.0"):
        figures = []
        for count in (1000, 10_000):
            settings, root = (
                GeneratorSettings(clips=count, size=(64, 64), frames=30),
                work / f"{version}-{count}",
            )
            plays = count if version == "v3.0" else 1
            [video] = make_clips(work / f"clips{len(figures)}{plays}", settings.size, 30, [plays]).iterdir()
            if version == "v3.0":
                make_v3(root, [video], settings)
            else:
                make_v2(root, video, settings)
            start = time.perf_counter()
            peak = peak_megabytes("audit", root, "--json")
            figures.append((time.perf_counter() - start, peak))
        (short, small), (long, large) = figures
        print(
            f"audit of {version}, 10,000 episodes over 1,000: {long / short:.1f}x the time "
            f"({short:.1f} to {long:.1f} s); target: at most 10x"
        )
        print(
            f"  {large / small:.2f}x the peak memory ({small:.0f} to {large:.0f} MB); target: flat",
            flush=True,
        )


PARTS = {part.__name__: part for part in (convert, few, audit)}

if __name__ == "__main__":
    if not shutil.which("ffmpeg"):
        sys.exit("This benchmark needs the ffmpeg command. Install it.")
    for name in [name for name in PARTS if name in sys.argv[1:]] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
