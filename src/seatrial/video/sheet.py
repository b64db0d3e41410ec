"""A contact sheet: a few frames from across a video, side by side."""

import io
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter
from PIL import Image

from seatrial.video.facts import BadVideoError, Span
from seatrial.video.picture import is_deep_grey, stretched
from seatrial.video.reader import open_input, video_stream

TILES = 6
TILE = (192, 144)


def contact_sheet(video: tuple[Path, Span | None]) -> bytes:
    """Return a JPEG of a file or of a span of it, or nothing if it gives no frame."""
    try:
        tiles = _tiles(*video)
    except (av.FFmpegError, BadVideoError):
        tiles = []
    if not tiles:
        return b""
    width, height = tiles[0].size
    sheet = Image.new("RGB", (TILES * (width + 2) - 2, height), "gray")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index * (width + 2), 0))
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


def _tiles(path: Path, span: Span | None) -> list[Image.Image]:
    tiles = []
    with open_input(path) as container:
        stream = video_stream(container)
        stream.codec_context.thread_count = 1
        tick = stream.time_base or 1
        start, length = (
            stream.start_time or 0,
            stream.duration or int((container.duration or 0) / av.time_base / tick),
        )
        if span:
            start, length = round(span.start / tick), int((span.frames - 1) / span.fps / tick)
        for index in range(TILES):
            wanted = start + length * index // TILES
            if index or span:
                container.seek(wanted, stream=stream)
            frame = next((frame for frame in container.decode(stream) if (frame.pts or 0) >= wanted), None)
            if frame is not None:
                tile = stretched(frame) if is_deep_grey(frame.format) else _coloured(frame)
                tile = tile.rotate(frame.rotation, expand=True)
                tile.thumbnail(TILE)
                tiles.append(tile)
    return tiles


def _coloured(frame: av.VideoFrame) -> Image.Image:
    return Image.fromarray(VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray())
