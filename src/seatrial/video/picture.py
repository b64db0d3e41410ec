"""What the frames show: whether a clip is black or frozen, and edge maps."""

from typing import cast

import av
import numpy as np
from numpy.typing import NDArray

EIGHT_BIT_LUMA = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "gray")
SAMPLES_ACROSS = 160
BLACK_UP_TO = 32
NOISE_UP_TO = 12
"""Differences in luma that compression alone can cause."""
SHARE_THAT_COUNTS = 0.001
EDGE_FROM = 24


def luma(frame: av.VideoFrame) -> NDArray[np.uint8]:
    if frame.format.name not in EIGHT_BIT_LUMA:
        frame = frame.reformat(format="gray", threads=1)
    plane = frame.planes[0]
    return np.frombuffer(cast(bytes, plane), np.uint8).reshape(frame.height, plane.line_size)[
        :, : frame.width
    ]


class Liveness:
    """Looks at frames until it has seen both light and movement, which for a sound clip is at once."""

    def __init__(self) -> None:
        self.lit = False
        self.moved = False
        self._first: NDArray[np.int16] | None = None

    def see(self, frame: av.VideoFrame) -> None:
        if self.lit and self.moved:
            return
        step = max(1, frame.width // SAMPLES_ACROSS)
        samples = luma(frame)[::step, ::step].astype(np.int16)
        enough = samples.size * SHARE_THAT_COUNTS
        self.lit |= int(np.count_nonzero(samples > BLACK_UP_TO)) > enough
        if self._first is None:
            self._first = samples
        else:
            self.moved |= int(np.count_nonzero(abs(samples - self._first) > NOISE_UP_TO)) > enough


def edge_map(frame: av.VideoFrame) -> av.VideoFrame:
    """White outlines on black: a stand-in for an hdmap, which likewise draws a scene's structure."""
    values = luma(frame).astype(np.int16)
    slope = np.zeros_like(values)
    slope[:, 1:-1] = abs(values[:, 2:] - values[:, :-2])
    slope[1:-1] += abs(values[2:] - values[:-2])
    edges = av.VideoFrame.from_ndarray((slope >= EDGE_FROM).astype(np.uint8) * 255, format="gray")
    edges.pts, edges.time_base, edges.duration = frame.pts, frame.time_base, frame.duration
    return edges
