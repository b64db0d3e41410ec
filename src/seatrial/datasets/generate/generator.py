"""A source for those who have none, in the layout that the recipe reads."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from seatrial.config.dataset import DatasetLayout, GeneratorSettings
from seatrial.datasets.generate.scenes import Scene, write_av1
from seatrial.datasets.lerobot.metadata import path_in, video_features
from seatrial.datasets.output.disk import move, scratch
from seatrial.datasets.output.entries import Entry, place
from seatrial.datasets.request import DEFAULT_CAMERA
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.state import faults, seal_of, tree_stamps
from seatrial.datasets.workers import each


class Film(NamedTuple):
    path: str
    scene: Scene
    hdmap: bool = False


def generate(folder: Path, settings: GeneratorSettings, layout: DatasetLayout, cores: int = 1) -> int:
    """Write what is missing or damaged in `folder`. Return the number of videos made."""
    damaged = faults(folder, layout.layout)
    if damaged == {}:
        return 0
    for path in damaged or ():
        (folder / path).unlink(missing_ok=True)
    films, others = _contents(settings, layout)
    present = tree_stamps(folder, layout.layout)
    films = [film for film in films if film.path not in present]
    with scratch(folder.parent / "partial") as work:
        each(partial(_shoot, folder, work), films, cores, "generating")
        for path, entry in others.items():
            if path not in present:
                place(entry, folder / path, work)
    Manifest.load(seal_of(folder)).refreshed(folder, tree_stamps(folder, layout.layout)).save(seal_of(folder))
    return len(films)


def _shoot(folder: Path, work: Path, film: Film) -> None:
    settings, output = film.scene.settings, work / str(os.getpid())
    write_av1(film.scene.frames(film.hdmap), output, settings.size, settings.fps)
    move(output, folder / film.path)


def _contents(settings: GeneratorSettings, layout: DatasetLayout) -> tuple[list[Film], dict[str, Entry]]:
    clips = range(settings.clips)
    if layout.layout == "lerobot":
        from seatrial.datasets.generate import robot  # pyarrow is slow to import

        info = robot.info_for(settings, layout.cameras)
        films = [
            Film(path_in(info, "video_path", clip, camera), Scene(settings, clip, number))
            for clip in clips
            for number, camera in enumerate(video_features(info))
        ]
        return films, robot.tables_and_meta(settings, info)
    if layout.layout == "video_list":
        films = [Film(f"videos/clip_{clip:06d}.mp4", Scene(settings, clip)) for clip in clips]
        return films, {"train.csv": "".join(f"{film.path} {film.scene.label}\n" for film in films).encode()}
    films = []
    captions: dict[str, Entry] = {}
    for number, camera in enumerate(layout.cameras or (DEFAULT_CAMERA,)):
        for clip in clips:
            scene, name = Scene(settings, clip, number), f"{camera}/clip_{clip:06d}"
            films += [Film(f"video/{name}.mp4", scene), Film(f"hdmap/{name}.mp4", scene, hdmap=True)]
            captions[f"caption/{name}.txt"] = f"{scene.caption}\n".encode()
    return films, captions
