"""Moving coded frames into another file as they are."""

from fractions import Fraction
from itertools import dropwhile, islice
from pathlib import Path

import av

from seatrial.video.facts import Span, frame_rate
from seatrial.video.reader import open_input, video_stream
from seatrial.video.writer import open_mp4


def copy_span(source: Path, span: Span, output: Path) -> bool:
    """Copy the span into an MP4 file, with its frames evenly spaced from 0.

    Return False if it does not start at a key frame, leans on frames outside it, has an open GOP, or cannot
    go into MP4.
    """
    rate = frame_rate(span.fps)
    tick = Fraction(1, rate.numerator)
    try:
        with open_input(source) as container:
            stream = video_stream(container)
            base = stream.time_base or Fraction(1)

            def display_position(packet: "av.Packet[av.VideoStream]") -> int:
                return -1 if packet.pts is None else round((float(packet.pts * base) - span.start) * span.fps)

            def packets() -> "islice[av.Packet[av.VideoStream]]":
                container.seek(int(span.start / base), stream=stream)
                every = (packet for packet in container.demux(stream) if packet.size)
                return islice(dropwhile(lambda packet: display_position(packet) < 0, every), span.frames)

            coded = [(display_position(packet), packet.is_keyframe) for packet in packets()]
            positions = [shown for shown, _ in coded]
            if sorted(positions) != list(range(span.frames)) or not coded[0][1]:
                return False
            # torchcodec, asked for a frame that is stored after a key frame but shown before it, gives the
            # key frame. Such a key frame is shown later than it is stored.
            if any(is_key and shown != stored_at for stored_at, (shown, is_key) in enumerate(coded)):
                return False
            delay = max(stored_at - shown for stored_at, shown in enumerate(positions))
            with open_mp4(output, tick) as copy:
                target = copy.add_stream_from_template(stream, opaque=True)
                target.time_base = tick
                for stored_at, packet in enumerate(packets()):
                    packet.pts, packet.dts = (
                        positions[stored_at] * rate.denominator,
                        (stored_at - delay) * rate.denominator,
                    )
                    packet.stream, packet.time_base, packet.duration = target, tick, rate.denominator
                    copy.mux_one(packet)
    except OSError:
        raise
    except (av.FFmpegError, ValueError):
        return False
    return True


def as_matroska(source: Path, output: Path) -> None:
    options = {"fflags": "+bitexact"}
    with open_input(source) as container, av.open(f"file:{output}", "w", "matroska", options) as copy:
        stream = video_stream(container)
        target = copy.add_stream_from_template(stream, opaque=True)
        for packet in container.demux(stream):
            if packet.size:
                packet.stream = target
                copy.mux_one(packet)
