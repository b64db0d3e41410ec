"""Synthetic moving scenes: shapes that cross a drifting, textured road."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets.output.entries import Entry

COLOURS = {
    "red": (220, 50, 47),
    "green": (60, 190, 90),
    "blue": (50, 110, 230),
    "yellow": (240, 210, 60),
    "white": (240, 240, 240),
    "orange": (245, 140, 40),
}
FORMS = ("ball", "box")
SHAPES = 3

Image = NDArray[np.uint8]


class Sprite(NamedTuple):
    colour: str
    form: str
    radius: float
    """Lengths are shares of the frame's height, and speeds are for each frame."""
    x: float
    y: float
    speed: float


class Scene(NamedTuple):
    settings: GeneratorSettings
    clip: int
    camera: int = 0

    def shapes(self) -> list[Sprite]:
        draw = self._random(0)
        return [
            Sprite(
                colour=list(COLOURS)[draw.randint(len(COLOURS))],
                form=FORMS[draw.randint(len(FORMS))],
                radius=draw.uniform(0.08, 0.16),
                x=draw.uniform(0, 1),
                y=draw.uniform(0.35, 0.85),
                speed=draw.uniform(0.012, 0.03) * draw.choice([-1, 1]),
            )
            for _ in range(SHAPES)
        ]

    @property
    def caption(self) -> str:
        moves = [f"one {s.colour} {s.form} moves {'right' if s.speed > 0 else 'left'}" for s in self.shapes()]
        return f"On a road, {', '.join(moves[:-1])} and {moves[-1]}."

    @property
    def label(self) -> int:
        return list(COLOURS).index(self.shapes()[0].colour)

    def frames(self, hdmap: bool = False) -> Iterator[Image]:
        """The hdmap has the lane lines and each shape's bounding box, on black."""
        width, height = self.settings.size
        backdrop, shapes = self._backdrop(hdmap), self.shapes()
        for frame in range(self.settings.frames):
            image = np.roll(backdrop, -frame * max(1, width // 128), axis=1)
            for shape in shapes:
                radius = int(shape.radius * height)
                y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
                reach = np.maximum(abs(x), abs(y))
                if hdmap:
                    mask = reach >= radius - max(1, height // 96)
                else:
                    mask = x**2 + y**2 <= radius**2 if shape.form == "ball" else reach <= radius
                rows, columns = np.nonzero(mask)
                rows = np.clip(rows - radius + int(shape.y * height), 0, height - 1)
                columns = (columns + int(shape.x * width + shape.speed * height * frame)) % width
                image[rows, columns] = COLOURS[shape.colour]
            yield image

    def _backdrop(self, hdmap: bool) -> Image:
        width, height = self.settings.size
        image = np.zeros((height, width, 3))
        if not hdmap:
            draw = self._random(1)
            image[: height // 3] = draw.uniform((90, 130, 170), (150, 190, 240))
            image[height // 3 :] = draw.uniform(60, 100)
            for grain in (4, 16):
                patches = draw.normal(0, 5, (height // grain + 1, width // grain + 1, 1))
                image += patches.repeat(grain, axis=0).repeat(grain, axis=1)[:height, :width]
        dashes = np.arange(width) * 8 // width % 2 == 0
        for lane in (0.55, 0.8):
            image[int(lane * height) : int(lane * height) + max(2, height // 48), dashes] = 225
        return image.clip(0, 255).astype(np.uint8)

    def _random(self, purpose: int) -> np.random.RandomState:
        # NumPy keeps this generator's stream the same in every version, unlike its newer ones.
        return np.random.RandomState([self.settings.seed % 2**32, self.clip, self.camera, purpose])


class Film(NamedTuple):
    """One video of a generated source."""

    path: str
    scene: Scene
    hdmap: bool = False


class GeneratedSource(NamedTuple):
    films: list[Film]
    other_files: dict[str, Entry]


def start_at_normal_priority(container: OutputContainer) -> None:
    """Under root, SVT-AV1 gives the thread that opens it real-time priority, which starves the machine."""
    if not hasattr(os, "sched_getscheduler"):
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    container.start_encoding()
    if os.sched_getscheduler(0) != policy:
        os.sched_setscheduler(0, policy, priority)


def write_av1(frames: Iterator[Image], path: Path, size: tuple[int, int], fps: int) -> None:
    os.environ.setdefault("SVT_LOG", "1")  # else the encoder prints its whole configuration for each file
    options = {"preset": "11", "crf": "30", "g": "160", "svtav1-params": "lp=1"}
    with av.open(f"file:{path}", "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libsvtav1", fps, options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p"
        start_at_normal_priority(container)
        reformatter = VideoReformatter()
        for image in frames:
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            container.mux(stream.encode(reformatter.reformat(frame, format="yuv420p", threads=1)))
        container.mux(stream.encode(None))
