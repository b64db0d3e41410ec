"""Decoding a window of frames with PyAV."""

from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

Frames = NDArray[np.uint8]


def read_window(path: Path, position: float, frames: int, height: int, width: int) -> Frames:
    """RGB frames as (frame, y, x, 3), starting `position` (0 to 1) of the way through the possible starts.

    Decoding has to begin at the keyframe before the window, which is what makes a long GOP slow. A clip
    that is too short repeats its last frame.
    """
    try:
        # A damaged index or an open GOP can leave nothing to decode after a seek.
        window = _decode(path, position, frames, height, width) or _decode(path, 0, frames, height, width)
    except av.FFmpegError as error:
        raise RuntimeError(f"Could not decode video {path}: {error}") from error
    if not window:
        raise RuntimeError(f"Could not decode video {path}: it has no frames")
    return np.stack(window + window[-1:] * (frames - len(window)))


def _decode(path: Path, position: float, frames: int, height: int, width: int) -> list[Frames]:
    with av.open(path) as container:
        if not container.streams.video:
            return []
        stream = container.streams.video[0]
        # The loader's workers are the parallelism.
        stream.codec_context.thread_count = 1
        decoded = container.decode(stream)
        skipped = int(position * (max(stream.frames - frames, 0) + 1))
        if skipped and stream.duration:
            period = stream.duration / stream.frames
            start = (stream.start_time or 0) + skipped * period
            container.seek(round(start), stream=stream)
            decoded = (frame for frame in decoded if frame.pts is None or frame.pts > start - period / 2)
        scale = partial(VideoReformatter().reformat, format="rgb24", interpolation="AREA", threads=1)
        scaled = (scale(frame, width, height) for frame in islice(decoded, frames))
        return [frame.to_ndarray().astype(np.uint8, copy=False) for frame in scaled]
