"""When a file shows its frames, as a loader finds out: from the container alone, with nothing decoded."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import av
from av.container import InputContainer

from seatrial.video.facts import BadVideoError
from seatrial.video.reader import container_name, opened, video_stream

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Timeline(NamedTuple):
    times: "NDArray[np.float64]"
    """Seconds, in rising order."""
    tick: float
    """The container's unit of time."""
    width: int
    height: int


def timeline(path: Path) -> Timeline:
    import numpy as np  # would add a third to the start-up of `seatrial transcode`

    with opened(path) as container:
        stream = video_stream(container)
        base = stream.time_base or Fraction(1)
        try:
            ticks = np.fromiter(_ticks(container, stream), np.int64)
        except av.FFmpegError as error:
            raise BadVideoError(f"its container is damaged: {error.strerror}") from None
        if not len(ticks):
            raise BadVideoError("it has no frames")
        ticks.sort()
        return Timeline(ticks.astype(np.float64) * float(base), float(base), stream.width, stream.height)


def has_whole_index(container: InputContainer, stream: av.VideoStream) -> bool:
    """Return whether this is an MP4 file whose header lists and counts exactly the frames that it shows."""
    entries = stream.index_entries
    return (
        container_name(container) == "mp4"
        and 0 < len(entries) == stream.frames
        and not any(entry.is_discard for entry in entries)
    )


def _ticks(container: InputContainer, stream: av.VideoStream) -> Iterator[int]:
    in_order = not stream.codec_context.has_b_frames
    if (
        in_order
        and has_whole_index(container, stream)
        and stream.index_entries[0].timestamp == stream.start_time
    ):
        return (entry.timestamp for entry in stream.index_entries)  # spares reading the whole file
    # AVI stores no display times.
    in_turn = container_name(container) == "avi"
    packets = (packet for packet in container.demux(stream) if packet.size and not packet.is_discard)
    return ((packet.dts if in_turn or packet.pts is None else packet.pts) or 0 for packet in packets)
