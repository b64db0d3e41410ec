"""One video, or one span of it: decode every frame, encode it if need be, and verify what was written."""

import errno
import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av

from seatrial.video.batches import never
from seatrial.video.encoding import Encoding
from seatrial.video.facts import NEAR, TOLERANCE, BadVideoError, Facts, Span, frame_rate
from seatrial.video.picture import EIGHT_BIT_LUMA, Liveness, edge_map, is_deep_grey
from seatrial.video.reader import VideoReader, container_name, reading
from seatrial.video.remux import copy_span
from seatrial.video.timeline import has_whole_index, timeline
from seatrial.video.writer import codec_for, h264_holds, write

UNEVEN_RATIO = 1.2
"""A frame rate counts as varying if one frame lasts this many times as long as another."""


class _OffGridError(Exception):
    """The frames do not come at the rate that the dataset states."""


class _FrameObserver:
    """Passes frames on, and keeps what the audit and the verification need in constant memory."""

    def __init__(self, reader: VideoReader, encoding: Encoding, span: Span | None) -> None:
        self.reader, self.encoding, self.span = reader, encoding, span
        self.count = self.last = 0
        self.shortest, self.longest = float("inf"), 0.0
        self.times = hashlib.sha256()
        self.liveness = Liveness(encoding.exact)

    def frames(self, fps: float = 0) -> Iterator[av.VideoFrame]:
        """Yield the frames. With `fps`, the nth gets exactly the time n / fps."""
        base = self.base = self.reader.time_base
        if fps:
            period = 1 / frame_rate(fps)
            self.base = base if (period / base).denominator == 1 else Fraction(1, period.denominator)
            step, frames_per_tick = int(period / self.base), float(base / period)
        for decoded in self.reader.span(self.span) if self.span else self.reader.frames():
            if fps:
                # Whether a span's frames are those of its episode is for the dataset's checks to say.
                if not self.span and abs((decoded.pts or 0) * frames_per_tick - self.count) >= NEAR:
                    raise _OffGridError
                decoded.pts, decoded.time_base, decoded.duration = self.count * step, self.base, step
            frame = edge_map(decoded) if self.encoding.action == "edges" else decoded
            self._see(frame)
            yield frame

    def _see(self, frame: av.VideoFrame) -> None:
        time = frame.pts or 0
        if not self.count:
            self.first, self.started = frame, time
        elif (frame.width, frame.height) != (self.first.width, self.first.height):
            raise BadVideoError(f"its size changes at frame {self.count}")
        else:
            step = time - self.last
            self.shortest, self.longest = min(self.shortest, step), max(self.longest, step)
        self.count, self.last = self.count + 1, time
        self.times.update(b"%d," % (time * self.base.numerator))
        self.liveness.see(frame)

    def facts(self) -> Facts:
        """Return the facts of the file that was read."""
        first, seen, container = self.first, self.liveness, container_name(self.reader.container)
        counted = self.reader.stream.frames if container == "mp4" and not self.span else 0
        return Facts(
            frames=self.count,
            width=first.width,
            height=first.height,
            codec=self.reader.codec,
            pixel_format=first.format.name,
            rotation=first.rotation,
            black=not seen.lit,
            frozen=seen.lit and not seen.moved and self.count > 1,
            container=container,
            start=self.reader.start,
            seconds=float((self.last - self.started) * self.base),
            uneven=self.longest > UNEVEN_RATIO * self.shortest + 1,  # the 1 is a tick of rounding
            hidden=max(0, counted - self.count),
        )


class Processor(ExitStack):
    """Works on one source file. For its spans the file stays open, so take them in order."""

    def __init__(self, source: Path, threads: int = 1, spare_core: Callable[[], bool] = never) -> None:
        super().__init__()
        self.source, self.threads, self.spare_core = source, threads, spare_core

    @cached_property
    def reader(self) -> VideoReader:
        return self.enter_context(reading(self.source, self.threads))

    def process(self, output: Path, encoding: Encoding, span: Span | None = None) -> tuple[Facts, bool]:
        """Return the facts of the usable file, and whether that is `output` (True) or the source as it is."""
        if encoding.action == "edges":
            return self._encode(self.reader, output, encoding, span), True
        as_asked = encoding.action == "transcode" and self._is_as_asked(encoding, span)
        exact = not as_asked and self._needs_its_values(encoding)
        if encoding.action == "transcode" and not (as_asked or exact):
            with suppress(_OffGridError):
                return self._encode(self.reader, output, encoding, span), True
            with reading(self.source, self.threads) as again:
                return self._encode(again, output, encoding._replace(fps=0), span), True
        if span and encoding.action != "check":
            return self._cut(output, encoding, span)._replace(exact=exact), True
        return _decode(self.reader, encoding, span)._replace(exact=exact), False

    def _needs_its_values(self, encoding: Encoding) -> bool:
        """Return whether H.264, as asked for, would change values that must stay exact."""
        pixels = self.reader.stream.codec_context.format
        return encoding.exact or bool(
            pixels and (is_deep_grey(pixels) or not (encoding.crf or h264_holds(pixels)))
        )

    def _is_as_asked(self, encoding: Encoding, span: Span | None) -> bool:
        """Return whether the file is H.264 in MP4 with a true header and key frames as close as asked."""
        stream = self.reader.stream
        if self.reader.codec != "h264" or (
            encoding.crf and stream.codec_context.pix_fmt not in EIGHT_BIT_LUMA
        ):
            return False
        if self._longest_gop > encoding.gop:
            return False
        if span or not encoding.fps:
            return True
        times: list[float] = timeline(self.source).times.tolist()
        offsets = [abs(time - index / encoding.fps) for index, time in enumerate(times)]
        # Encoding puts frames that are a little off onto their times; it can do nothing for those far off.
        return max(offsets) <= TOLERANCE or (offsets[0] == 0 and max(offsets) >= NEAR / encoding.fps)

    @cached_property
    def _longest_gop(self) -> float:
        if not has_whole_index(self.reader.container, self.reader.stream):
            return float("inf")
        longest = since_key = 0
        for entry in self.reader.stream.index_entries:
            since_key = 1 if entry.is_keyframe else since_key + 1
            longest = max(longest, since_key)
        return longest

    def _cut(self, output: Path, encoding: Encoding, span: Span) -> Facts:
        """Write the span with every value as it is: by copying if it can be, and else by lossless coding."""
        if copy_span(self.source, span, output):
            with suppress(BadVideoError), reading(output, self.threads) as copy:
                if (facts := _decode(copy, encoding, None)).frames == span.frames and not facts.hidden:
                    return facts
        return self._encode(self.reader, output, encoding._replace(crf=0), span)

    def _encode(self, reader: VideoReader, output: Path, encoding: Encoding, span: Span | None) -> Facts:
        observer, fps = _FrameObserver(reader, encoding, span), span.fps if span else encoding.fps
        rate, aspect = frame_rate(fps) if fps else reader.rate, reader.stream.sample_aspect_ratio
        try:
            write(observer.frames(fps), output, encoding, rate, aspect, self.threads, self.spare_core)
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError):
                raise OSError(error.errno, error.strerror, str(output)) from None
            raise BadVideoError(f"it cannot be encoded: {error.strerror}") from None
        _verify(output, observer.count, observer.times.digest())
        codec, pixels = codec_for(observer.first, lossless=not encoding.crf)
        return observer.facts()._replace(codec=codec, pixel_format=pixels, container="mp4", hidden=0)


def _decode(reader: VideoReader, encoding: Encoding, span: Span | None) -> Facts:
    observer = _FrameObserver(reader, encoding, span)
    deque(observer.frames(), maxlen=0)
    return observer.facts()


def _verify(output: Path, frames: int, times: bytes) -> None:
    """Read the file back: its header counts the frames, and each has a packet at the right time."""
    found, found_times = 0, hashlib.sha256()
    try:
        # The index is enough here; probing would decode a frame, and parsing would read each.
        options = {"skip_frame": "all", "fflags": "+noparse"}
        with av.open(f"file:{output}", "r", format="mp4", options=options) as container:
            counted = container.streams.video[0].frames
            for packet in container.demux():
                if packet.size and not (packet.is_discard or packet.is_corrupt):
                    found += 1
                    found_times.update(b"%d," % (packet.pts or 0))
    except av.FFmpegError as error:
        raise OSError(
            errno.EIO, f"The file just written does not open ({error.strerror})", str(output)
        ) from None
    if wrong := {found, counted} - {frames}:
        raise OSError(errno.EIO, f"The file just written has {min(wrong)} of {frames} frames", str(output))
    if found_times.digest() != times:
        raise BadVideoError("MP4 cannot hold its timestamps")
