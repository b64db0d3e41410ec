"""MP4 files that keep their source's size, timing, colour description and orientation.

They hold H.264, unless values must stay exact that H.264 cannot hold.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from seatrial.video.batches import batch_size, in_batches
from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError
from seatrial.video.picture import is_deep_grey

# FFmpeg's AVColorSpace values.
MATRIX_RGB, MATRIX_BT601 = 0, 6
MAX_SIDE = 16384
MAX_TIMESCALE = 2**31 - 1
HEVC_DEPTH = ("gray10le", "gray12le")
"""What lerobot stores depth as."""


def x264_options(encoding: Encoding) -> dict[str, str]:
    quality = {"crf": str(encoding.crf)} if encoding.crf else {"qp": "0"}
    # fastdecode makes larger files, but decoding is what starves a GPU. psnr turns perceptual tuning off.
    return {
        "preset": encoding.preset,
        "tune": "psnr,fastdecode",
        "g": str(encoding.gop),
        "bf": "0",
        **quality,
    }


def h264_holds(pixels: av.VideoFormat) -> bool:
    """Return whether lossless H.264 gives these values back."""
    most = 8 if pixels.is_rgb or pixels.has_palette else 10
    return max(component.bits for component in pixels.components) <= most and not is_deep_grey(pixels)


def codec_for(frame: av.VideoFrame, lossless: bool) -> tuple[str, str]:
    """Return the codec and the pixel format that frames like this one are written in."""
    if lossless and not h264_holds(frame.format):
        return "hevc" if frame.format.name in HEVC_DEPTH else "ffv1", frame.format.name
    return "h264", _h264_format(frame, lossless)


def _encoder(codec: str, pixels: str, encoding: Encoding, threads: int) -> tuple[str, dict[str, str]]:
    if codec == "hevc":
        tuning = f"lossless=1:keyint={encoding.gop}:bframes=0:pools={threads}:log-level=none"
        return "libx265", {"preset": encoding.preset, "x265-params": tuning}
    if codec == "ffv1":
        return "ffv1", {"g": str(encoding.gop)}
    return "libx264rgb" if pixels == "rgb24" else "libx264", x264_options(encoding)


def open_mp4(path: Path, time_base: Fraction) -> OutputContainer:
    timescale = str(min(time_base.denominator, MAX_TIMESCALE))
    muxing = {"video_track_timescale": timescale, "movie_timescale": timescale, "fflags": "+bitexact"}
    return av.open(f"file:{path}", "w", format="mp4", container_options=muxing)


def _h264_format(frame: av.VideoFrame, lossless: bool) -> str:
    """Return the source's chroma resolution, or more along an odd side, in 8 bits unless lossless."""
    source = frame.format
    coloured = source.is_rgb or source.has_palette
    bits = max(component.bits for component in source.components)
    if coloured:
        return "rgb24" if lossless else "yuv444p"
    grey = len(source.components) < 3
    halved_across, halved_down = source.chroma_width(16) < 16, source.chroma_height(16) < 16
    if frame.width % 2 or not (grey or halved_across):
        chroma = "444"
    elif frame.height % 2 or not (grey or halved_down):
        chroma = "422"
    else:
        chroma = "420"
    subsampled = halved_across and not grey
    if lossless and subsampled and (frame.width % 2 or frame.height % 2):
        return "rgb24"  # resampled chroma would not be exact; this is what a loader gets from the source
    if lossless and bits > 8:
        return f"yuv{chroma}p10le"
    return f"yuvj{chroma}p" if source.name.startswith("yuvj") else f"yuv{chroma}p"


def write(
    frames: Iterator[av.VideoFrame],
    path: Path,
    encoding: Encoding,
    rate: Fraction,
    aspect: Fraction | None,
    threads: int,
    spare_core: Callable[[], bool],
) -> None:
    first = next(frames)
    if max(first.width, first.height) > MAX_SIDE:
        raise BadVideoError(f"it is {first.width}x{first.height}; H.264 holds up to {MAX_SIDE} a side")
    assert first.time_base is not None
    codec, target = codec_for(first, lossless=not encoding.crf)
    with open_mp4(path, first.time_base) as container:
        name, options = _encoder(codec, target, encoding, threads)
        stream = container.add_stream(name, rate, options)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, target
        encoder.time_base = stream.time_base = first.time_base
        encoder.thread_count, encoder.thread_type = threads, "FRAME"
        if aspect:
            encoder.sample_aspect_ratio = aspect
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            stream.set_display_matrix(struct.unpack("9i", bytes(matrix)))
        encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
        _encode(_converted(chain([first], frames), target), stream, container, spare_core)


def _encode(
    frames: Iterator[av.VideoFrame],
    stream: av.VideoStream,
    container: OutputContainer,
    spare_core: Callable[[], bool],
) -> None:
    first, encoder = next(frames), stream.codec_context
    encoder.colorspace, encoder.color_range = first.colorspace, first.color_range
    if first.color_range == ColorRange.MPEG and encoder.name.startswith("libx264"):
        # x264 states limited range only if it has something else to state with it.
        encoder.options["x264-params"] = "videoformat=component"
    size = batch_size(first.width, first.height)
    durations: dict[int | None, int] = {}

    def prepared(frame: av.VideoFrame) -> av.VideoFrame:
        frame.pict_type = PictureType.NONE
        durations[frame.pts] = frame.duration
        return frame

    with closing(in_batches(map(prepared, chain([first], frames)), size, spare_core)) as ready:
        for packets in in_batches(map(stream.encode, chain(ready, [None])), size):
            for packet in packets:
                # Without the last frame's duration, the file's edit list would end just before it.
                packet.duration = durations.pop(packet.pts)
                container.mux_one(packet)


def _converted(frames: Iterable[av.VideoFrame], target: str) -> Iterator[av.VideoFrame]:
    reformatter = VideoReformatter()
    for frame in frames:
        source = frame.format
        if source.name == target:
            yield frame
        elif target == "rgb24":
            result = reformatter.reformat(frame, format=target, threads=1)
            result.colorspace, result.color_range = MATRIX_RGB, ColorRange.JPEG
            yield result
        elif source.is_rgb or source.has_palette:
            result = reformatter.reformat(
                frame,
                format=target,
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            result.colorspace, result.color_range = MATRIX_BT601, ColorRange.MPEG
            yield result
        else:
            untagged_grey = len(source.components) < 3 and frame.color_range == ColorRange.UNSPECIFIED
            value_range = ColorRange.JPEG if untagged_grey else frame.color_range
            result = reformatter.reformat(
                frame,
                format=target,
                src_color_range=value_range,
                dst_color_range=value_range,
                threads=1,
            )
            result.colorspace, result.color_range = frame.colorspace, value_range
            yield result
