"""One video: decode every frame, encode it if need be, and verify what was written."""

import errno
import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import av

from seatrial.config.encoding import BadVideoError, Encoding, Facts
from seatrial.inputs.video.batches import never
from seatrial.inputs.video.picture import EIGHT_BIT_LUMA, Liveness, edge_map
from seatrial.inputs.video.reader import Reader, open_input, reading, video_stream
from seatrial.inputs.video.writer import pixel_format, write


class _Watch:
    """Passes frames on, and keeps what the audit and the verification need in constant memory."""

    def __init__(self, reader: Reader, encoding: Encoding) -> None:
        self.reader, self.encoding = reader, encoding
        self.count = 0
        self.times = hashlib.sha256()
        self.liveness = Liveness()

    def frames(self) -> Iterator[av.VideoFrame]:
        for decoded in self.reader.frames():
            frame = edge_map(decoded) if self.encoding.action == "edges" else decoded
            if not self.count:
                self.first = frame
            elif (frame.width, frame.height) != (self.first.width, self.first.height):
                raise BadVideoError(f"its size changes at frame {self.count}")
            self.count += 1
            self.times.update(b"%d," % ((frame.pts or 0) * self.reader.time_base.numerator))
            self.liveness.see(frame)
            yield frame

    def facts(self, encoded: bool) -> Facts:
        first, seen = self.first, self.liveness
        return Facts(
            frames=self.count,
            width=first.width,
            height=first.height,
            codec="h264" if encoded else self.reader.codec,
            pixel_format=pixel_format(first, not self.encoding.crf) if encoded else first.format.name,
            rotation=first.rotation,
            black=not seen.lit,
            frozen=seen.lit and not seen.moved and self.count > 1,
        )


def process(
    source: Path, output: Path, encoding: Encoding, threads: int = 1, spare_core: Callable[[], bool] = never
) -> tuple[Facts, bool]:
    """The facts of the usable file, and whether that is `output` (True) or the source as it is."""
    with reading(source, threads) as reader:
        watch = _Watch(reader, encoding)
        if encoding.action == "check" or (
            encoding.action == "transcode" and _suits(source, reader, encoding)
        ):
            deque(watch.frames(), maxlen=0)
            return watch.facts(encoded=False), False
        aspect = reader.stream.sample_aspect_ratio
        try:
            write(watch.frames(), output, encoding, reader.rate, aspect, threads, spare_core)
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError):
                raise OSError(error.errno, error.strerror, str(output)) from None
            raise BadVideoError(f"it cannot be encoded: {error.strerror}") from None
        facts = watch.facts(encoded=True)
    _verify(output, facts.frames, watch.times.digest())
    return facts, True


def _suits(source: Path, reader: Reader, encoding: Encoding) -> bool:
    """Whether the file is already H.264 in MP4 with key frames as close together as asked."""
    if reader.codec != "h264" or "mp4" not in reader.container.format.name:
        return False
    if encoding.crf and reader.stream.codec_context.pix_fmt not in EIGHT_BIT_LUMA:
        return False
    since_key = 0
    try:
        with open_input(source) as container:
            for packet in container.demux(video_stream(container)):
                since_key = 1 if packet.is_keyframe else since_key + bool(packet.size)
                if since_key > encoding.gop:
                    return False
    except av.FFmpegError:
        return False  # decoding will say what is wrong
    return True


def _verify(output: Path, frames: int, times: bytes) -> None:
    """Read the file back: a packet for each frame, at the same time. x264 gives one packet a frame."""
    found, found_times = 0, hashlib.sha256()
    try:
        # The index is enough here; probing would decode a frame, and parsing would read each.
        options = {"skip_frame": "all", "fflags": "+noparse"}
        with av.open(f"file:{output}", "r", format="mp4", options=options) as container:
            for packet in container.demux():
                if packet.size and not (packet.is_discard or packet.is_corrupt):
                    found += 1
                    found_times.update(b"%d," % (packet.pts or 0))
    except av.FFmpegError as error:
        raise OSError(
            errno.EIO, f"The file just written does not open ({error.strerror})", str(output)
        ) from None
    if found != frames:
        raise OSError(errno.EIO, f"The file just written has {found} of {frames} frames", str(output))
    if found_times.digest() != times:
        raise BadVideoError("MP4 cannot hold its timestamps")
