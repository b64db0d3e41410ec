"""What the frames show: whether a clip is black or frozen, and edge maps."""

import zlib
from typing import cast

import av
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageChops

EIGHT_BIT_LUMA = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "gray")
SAMPLES_ACROSS = 160
BLACK_UP_TO = 32
"""In 8-bit luma, where video black is 16."""
NOISE_UP_TO = 12
"""Differences in luma that compression alone can cause."""
SHARE_THAT_COUNTS = 0.001
"""Fewer of a frame's pixels than this are neither light nor movement."""
EDGE_FROM = 24
"""The difference in luma across a pixel that makes it an edge."""


def is_deep_grey(pixels: av.VideoFormat) -> bool:
    """Return whether there is one channel of more than 8 bits: a measurement such as depth."""
    return len(pixels.components) == 1 and pixels.components[0].bits > 8


def stretched(frame: av.VideoFrame) -> Image.Image:
    """Return measurements as a picture, with the frame's largest value as white."""
    grey = VideoReformatter().reformat(frame, format="gray16le", threads=1).to_ndarray()
    return Image.fromarray((grey * (255 / max(1, grey.max()))).astype("uint8"))


def luma(frame: av.VideoFrame) -> Image.Image:
    if frame.format.name not in EIGHT_BIT_LUMA:
        frame = VideoReformatter().reformat(frame, format="gray", threads=1)
    plane = frame.planes[0]
    return Image.frombuffer(
        "L", (frame.width, frame.height), cast(bytes, plane), "raw", "L", plane.line_size, 1
    )


class Liveness:
    """Looks at frames until it has seen both light and movement, which for a sound clip is at once."""

    def __init__(self, measurements: bool) -> None:
        self.measurements = measurements
        self.lit = False
        self.moved = False
        self._first: Image.Image | None = None
        self._checksums: set[int] = set()

    def see(self, frame: av.VideoFrame) -> None:
        if self.lit and self.moved:
            return
        if self.measurements or is_deep_grey(frame.format):
            self._see_measurements(frame)
            return
        samples = luma(frame).reduce(max(1, frame.width // SAMPLES_ACROSS))
        self.lit |= _exceeds(samples, BLACK_UP_TO)
        if self._first is None:
            self._first = samples
        else:
            self.moved |= _exceeds(ImageChops.difference(samples, self._first), NOISE_UP_TO)

    def _see_measurements(self, frame: av.VideoFrame) -> None:
        """Any value above zero counts, and any change: depth in millimetres uses little of its range."""
        values = VideoReformatter().reformat(frame, format="rgb48le", threads=1).to_ndarray()
        self.lit |= bool(values.any())
        self._checksums.add(zlib.crc32(values.tobytes()))
        self.moved = len(self._checksums) > 1


def _exceeds(image: Image.Image, level: int) -> bool:
    return sum(image.histogram()[level + 1 :]) > image.width * image.height * SHARE_THAT_COUNTS


def edge_map(frame: av.VideoFrame) -> av.VideoFrame:
    """Return white outlines on black: like an hdmap, they draw a scene's structure."""
    import numpy as np  # would add a third to the start-up of `seatrial transcode`

    values = np.asarray(luma(frame), np.int16)
    slope = np.zeros_like(values)
    slope[:, 1:-1] = abs(values[:, 2:] - values[:, :-2])
    slope[1:-1] += abs(values[2:] - values[:-2])
    edges = av.VideoFrame.from_ndarray((slope >= EDGE_FROM).astype(np.uint8) * 255, format="gray")
    edges.pts, edges.time_base, edges.duration = frame.pts, frame.time_base, frame.duration
    return edges
