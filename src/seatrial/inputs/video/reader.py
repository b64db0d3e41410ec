"""Strict decoding: a file gives all of its frames, with rising timestamps, or it is a bad video."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition

from seatrial.config.encoding import BadVideoError
from seatrial.files import GIT_LFS_POINTER
from seatrial.inputs.video.batches import batch_size, in_batches
from seatrial.inputs.video.truncation import missing_bytes

DEFAULT_RATE = Fraction(30)
# By content, FFmpeg would also follow playlists to other files and addresses.
OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts", "protocol_whitelist": "file"}
# In these codecs a packet is a frame. VP8 and MPEG-4 have packets that show nothing.
FRAME_PER_PACKET = ("h264", "hevc", "av1", "vp9")
REORDERED = ("h264", "hevc")


def open_input(path: Path) -> InputContainer:
    return av.open(f"file:{path}", "r", container_options=OPEN_OPTIONS, metadata_errors="ignore")


def video_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise BadVideoError("no decoder knows its codec")
            return stream
    raise BadVideoError("it has no video stream")


class Reader:
    def __init__(self, container: InputContainer, threads: int) -> None:
        self.container = container
        self.stream = video_stream(container)
        self.codec: str = self.stream.codec_context.codec.canonical_name
        self.rate = self.stream.guessed_rate or self.stream.average_rate or DEFAULT_RATE
        self.time_base = self.stream.time_base or 1 / self.rate
        decoder = self.stream.codec_context
        decoder.thread_count = threads
        decoder.thread_type = "AUTO"
        # The HEVC decoder passes over damage unless told to stop. Others mark the frame, and
        # would stop at harmless faults in the headers that some cameras write.
        decoder.options = {"err_detect": "crccheck+explode" if self.codec == "hevc" else "crccheck"}

    def frames(self) -> Iterator[av.VideoFrame]:
        """Frames in display order; the first has timestamp 0."""
        step = max(1, round(1 / (self.rate * self.time_base)))
        start, previous = None, -step
        for frame, time in self._decoded():
            if start is None and time is not None:
                start = time - (previous + step)
            if time is None or start is None or time - start <= previous:
                previous += step if time is None else 1
            else:
                previous = time - start
            frame.pts, frame.time_base = previous, self.time_base
            frame.duration = frame.duration or step
            yield frame

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, int | None]]:
        packets = frames = 0
        interlaced = False
        # AVI stores no display times, and some MP4 files store them in decoding order.
        in_turn = self.container.format.name == "avi"
        unused_times: list[int] = []
        for packet, decoded in in_batches(self._packets(), batch_size(self.stream.width, self.stream.height)):
            if packet.size and not packet.is_discard:
                packets += 1
                if self.codec in REORDERED and packet.pts is not None:
                    heapq.heappush(unused_times, packet.pts)
            for frame in decoded:
                if frame.is_corrupt:
                    raise BadVideoError(f"frame {frames} is damaged")
                frames += 1
                interlaced |= frame.interlaced_frame
                earliest = heapq.heappop(unused_times) if unused_times else None
                time = frame.pts if interlaced or earliest is None else earliest
                yield frame, frame.dts if in_turn or time is None else time
        if not frames:
            raise BadVideoError("it has no frames")
        if frames < packets and self.codec in FRAME_PER_PACKET and not interlaced:
            raise BadVideoError(f"only {frames} of its {packets} frames decode")

    def _packets(self) -> Iterator[tuple["av.Packet[av.VideoStream]", list[av.VideoFrame]]]:
        """Each with the frames that it brings out. What runs between two decodes finds the caches cold."""
        frames, decode = 0, self.stream.decode
        try:
            for packet in self.container.demux(self.stream):
                if packet.is_corrupt:
                    raise BadVideoError(f"its data is cut short or damaged after frame {frames}")
                decoded = decode(packet)
                frames += len(decoded)
                yield packet, decoded
        except av.FFmpegError as error:
            raise BadVideoError(f"decoding fails after frame {frames}: {error.strerror}") from None


@contextmanager
def reading(path: Path, threads: int = 1) -> Iterator[Reader]:
    """A file that the system cannot read raises OSError; one whose content is wrong, BadVideoError."""
    if missing := missing_bytes(path):
        raise BadVideoError(f"it is truncated: {missing:,} bytes are missing")
    try:
        container = open_input(path)
    except av.FFmpegError as error:
        raise BadVideoError(_why_unopened(path, error)) from None
    with container:
        if "matroska" in container.format.name:
            _check_clusters(path)
        yield Reader(container, threads)


def declared_pixels(path: Path) -> int:
    """Width x height x frames by the header alone; 0 for a file that does not open."""
    try:
        with open_input(path) as container:
            stream = video_stream(container)
            seconds = (container.duration or 0) / av.time_base
            frames = stream.frames or int(seconds * (stream.guessed_rate or DEFAULT_RATE))
            return frames * stream.width * stream.height
    except (av.FFmpegError, BadVideoError):
        return 0


def _why_unopened(path: Path, error: av.FFmpegError) -> str:
    with path.open("rb") as file:
        start = file.read(len(GIT_LFS_POINTER))
    if start == GIT_LFS_POINTER:
        return "it is a git-LFS pointer; run `git lfs pull`"
    return f"it cannot be opened as a video: {error.strerror}" if start else "it is empty"


def _check_clusters(path: Path) -> None:
    """The Matroska demuxer skips damaged stretches, with their frames, and only logs that it did."""
    with open_input(path) as container:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.PANIC)
        try:
            before = av.logging.get_last_error()[0]
            for _ in container.demux():
                pass
            errors, last = av.logging.get_last_error()
        except av.FFmpegError as error:
            raise BadVideoError(f"its container is damaged: {error.strerror}") from None
        finally:
            av.logging.set_level(level)
    if errors > before and last:
        raise BadVideoError(f"its container is damaged: {last[2].strip()}")
