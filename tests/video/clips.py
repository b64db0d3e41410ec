"""Small real video files whose frames say which one they are."""

import os
from fractions import Fraction

import av
import numpy as np

from seatrial.datasets.generate.scenes import start_at_normal_priority
from seatrial.video.batches import never
from seatrial.video.transcode import Processor

QUIET = {"libx265": {"x265-params": "log-level=none"}, "libsvtav1": {"preset": "11"}}
os.environ.setdefault("SVT_LOG", "1")


def picture(index, size=(64, 64), seed=0):
    """Noise from `seed`, with a corner whose brightness is the frame's number."""
    image = np.random.RandomState(seed).randint(90, 130, (size[1], size[0], 3)).astype(np.uint8)
    image[:32, :32] = 20 + 14 * (index % 16)
    return image


def make_clip(path, codec="mpeg4", *, frames=12, seed=0, size=(64, 64), pix_fmt="yuv420p", **more):
    """More: `images`, `times` (in frames), `rate`, `options`, `tags`, `rotation`, `audio`, `muxing`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    images = more.get("images") or [picture(index, size, seed) for index in range(frames)]
    rate = Fraction(more.get("rate", 25))
    with av.open(
        str(path), "w", container_options={"fflags": "+bitexact"} | more.get("muxing", {})
    ) as container:
        stream = container.add_stream(codec, rate, QUIET.get(codec, {}) | more.get("options", {}))
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        stream.codec_context.thread_count = 1
        for tag, value in more.get("tags", {}).items():
            setattr(stream.codec_context, tag, value)
        if "rotation" in more:
            stream.set_display_rotation(more["rotation"])
        audio = container.add_stream("aac", 8000) if more.get("audio") else None
        start_at_normal_priority(container)
        for image, time in zip(images, more.get("times", range(len(images))), strict=True):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = time, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
            sound.sample_rate, sound.pts = 8000, 0
            container.mux([*audio.encode(sound), *audio.encode(None)])
    return path


def process(source, output, encoding, threads=1, spare_core=never, span=None):
    with Processor(source, threads, spare_core) as processor:
        return processor.process(output, encoding, span)


def decoded(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def number_of(frame):
    return round((frame.to_ndarray(format="rgb24")[4:24, 4:24].mean() - 20) / 14)


def numbers(path):
    return list(map(number_of, decoded(path)))


def make_depth(path, codec="ffv1", pix_fmt="gray16le", frames=12):
    """Millimetres from 500 to about 2,000, which is a sliver of what 16 bits hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, QUIET.get(codec, {}))
        stream.width, stream.height, stream.pix_fmt = 64, 64, pix_fmt
        for index in range(frames):
            values = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64) // 4 + 500 + 40 * index
            container.mux(stream.encode(av.VideoFrame.from_ndarray(values, format=pix_fmt)))
        container.mux(stream.encode(None))
    return path


def cut_short(path):
    os.truncate(path, path.stat().st_size * 2 // 3)
    return path


def punch_hole(path, at):
    """Zeroes 5,000 bytes, from the share `at` of the way in."""
    with path.open("r+b") as file:
        file.seek(int(path.stat().st_size * at))
        file.write(bytes(5000))
