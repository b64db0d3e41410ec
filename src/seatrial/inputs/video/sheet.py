"""A contact sheet: a few frames from across a video, side by side."""

import io
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter
from PIL import Image

from seatrial.config.encoding import BadVideoError
from seatrial.inputs.video.reader import open_input, video_stream

TILES = 6
TILE = (192, 144)


def contact_sheet(path: Path) -> bytes:
    """A JPEG; empty if the video gives no frame."""
    try:
        tiles = _tiles(path)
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


def _tiles(path: Path) -> list[Image.Image]:
    tiles = []
    with open_input(path) as container:
        stream = video_stream(container)
        stream.codec_context.thread_count = 1
        length = stream.duration or int((container.duration or 0) / av.time_base / (stream.time_base or 1))
        for index in range(TILES):
            wanted = (stream.start_time or 0) + length * index // TILES
            if index:
                container.seek(wanted, stream=stream)
            frame = next((frame for frame in container.decode(stream) if (frame.pts or 0) >= wanted), None)
            if frame is not None:
                tile = Image.fromarray(
                    VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray()
                )
                tile = tile.rotate(frame.rotation, expand=True)
                tile.thumbnail(TILE)
                tiles.append(tile)
    return tiles
