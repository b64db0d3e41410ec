"""Strict decoding: a file gives all of its frames, with rising timestamps, or it is a bad video."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import av.logging
from av.container import InputContainer
from av.stream import Disposition

from seatrial.files import GIT_LFS_POINTER
from seatrial.video.batches import batch_size, in_batches
from seatrial.video.facts import PAST_THE_END, BadVideoError, Span
from seatrial.video.truncation import missing_bytes

DEFAULT_RATE = Fraction(30)
# FFmpeg tells formats by content, so a playlist named a.mp4 would make it open other files and addresses.
OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts", "protocol_whitelist": "file"}
# In these codecs a packet is a frame. VP8 and MPEG-4 have packets that show nothing.
FRAME_PER_PACKET = ("h264", "hevc", "av1", "vp9")
REORDERED = ("h264", "hevc")
DECODED_THROUGH_SECONDS = 0.5
"""A gap between two spans that is no longer than this is not worth a seek."""


def open_input(path: Path) -> InputContainer:
    return av.open(f"file:{path}", "r", container_options=OPEN_OPTIONS, metadata_errors="ignore")


def container_name(container: InputContainer) -> str:
    """Return `mp4` for MP4 and MOV, `matroska` for MKV and WebM, and else FFmpeg's name."""
    return container.format.name.partition(",")[0].replace("mov", "mp4")


def video_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise BadVideoError("no decoder knows its codec")
            return stream
    raise BadVideoError("it has no video stream")


class VideoReader:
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
        self.start = 0.0
        """The time of the file's first frame, once `frames` has given it."""
        self._cursor: Iterator[av.VideoFrame] = iter(())
        self._reached: float | None = None

    def frames(self) -> Iterator[av.VideoFrame]:
        """Yield all frames in display order; the first has timestamp 0."""
        step = max(1, round(1 / (self.rate * self.time_base)))
        start, previous = None, -step
        for frame, time in self._decoded():
            if start is None and time is not None:
                start = time - (previous + step)
                self.start = float(start * self.time_base)
            if time is None or start is None:
                previous += step
            else:
                previous = max(time - start, previous + 1)  # timestamps must rise
            frame.pts, frame.time_base = previous, self.time_base
            frame.duration = frame.duration or step
            yield frame

    def span(self, span: Span) -> Iterator[av.VideoFrame]:
        """Yield the span's frames with the file's own times; fewer if the file ends first."""
        earliest, reached = span.start - 0.5 / span.fps, self._reached
        if reached is None or not reached < earliest < reached + DECODED_THROUGH_SECONDS:
            self._cursor = self._seek(earliest, span.start + 0.5 / span.fps)
        self._reached, count = None, 0
        wanted = islice((frame for frame in self._cursor if frame.time >= earliest), span.frames)
        for frame in in_batches(wanted, batch_size(self.stream.width, self.stream.height)):
            if frame.is_corrupt:
                raise BadVideoError(f"its frame at {frame.time:.3f} s is damaged")
            count, reached = count + 1, frame.time
            yield frame
        if not count:
            raise BadVideoError(f"{PAST_THE_END} {span.start:.3f} s on")
        self._reached = reached if count == span.frames else None

    def _seek(self, earliest: float, latest: float) -> Iterator[av.VideoFrame]:
        """Return the frames from a key frame that is shown before `latest`, or from the file's start."""
        back = 0.0  # seconds before `latest`; an inexact index can land too late
        while True:
            try:
                self.container.seek(int(max(0, latest - back) / self.time_base), stream=self.stream)
            except av.FFmpegError as error:
                raise BadVideoError(f"seeking to {earliest:.3f} s fails: {error.strerror}") from None
            frames = (frame for _, decoded in self._packets() for frame in decoded if frame.pts is not None)
            first = next(frames, None)
            if (first and first.time < latest) or back >= latest:
                return chain(filter(None, [first]), frames)
            back = 2 * back + 1

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, int | None]]:
        """Yield each frame with its display time in ticks, or None where the file gives none."""
        packets = frames = 0
        interlaced = False
        # AVI stores no display times, and some MP4 files store them in decoding order.
        use_decoding_times = self.container.format.name == "avi"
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
                yield frame, frame.dts if use_decoding_times or time is None else time
        if not frames:
            raise BadVideoError("it has no frames")
        if frames < packets and self.codec in FRAME_PER_PACKET and not interlaced:
            raise BadVideoError(f"only {frames} of its {packets} frames decode")

    def _packets(self) -> Iterator[tuple["av.Packet[av.VideoStream]", list[av.VideoFrame]]]:
        """Yield each packet with the frames that it brings out."""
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


def opened(path: Path) -> InputContainer:
    """A file that the system cannot read raises OSError; one whose content is wrong, BadVideoError."""
    if missing := missing_bytes(path):
        raise BadVideoError(f"it is truncated: {missing:,} bytes are missing")
    try:
        return open_input(path)
    except av.FFmpegError as error:
        raise BadVideoError(_why_unopened(path, error)) from None


@contextmanager
def reading(path: Path, threads: int = 1) -> Iterator[VideoReader]:
    with opened(path) as container:
        if container_name(container) == "matroska":
            _check_clusters(path)
        yield VideoReader(container, threads)


def declared_pixels(path: Path) -> int:
    """Return width x height x frames by the header alone, or 0 for a file that does not open."""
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
