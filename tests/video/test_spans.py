"""Episodes that are cut out of a shared video."""

import numpy as np
import pytest

from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError, Span
from seatrial.video.timeline import timeline
from seatrial.video.transcode import Processor
from tests.video.clips import decoded, make_clip, make_depth, numbers, process

OPEN_GOP = {"x265-params": "log-level=none:keyint=6:min-keyint=6:open-gop=1:scenecut=0"}
SOURCES = {
    "h264.mp4": {"codec": "libx264", "options": {"g": "8", "sc_threshold": "0"}},
    "open.mp4": {"codec": "libx265", "options": OPEN_GOP},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "2"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "8"}},
}


@pytest.mark.parametrize("action", ["transcode", "cut"])
@pytest.mark.parametrize("name", SOURCES)
def test_each_span_has_its_own_frames_from_time_0_in_any_order(tmp_path, name, action):
    source, output = make_clip(tmp_path / name, frames=48, rate=30, **SOURCES[name]), tmp_path / "out"
    with Processor(source) as processor:
        for start, count in [(0, 5), (5, 3), (8, 8), (41, 7), (23, 2)]:
            facts, _ = processor.process(output, Encoding(action), Span(start / 30, count, 30))
            assert (facts.frames, numbers(output)) == (count, [n % 16 for n in range(start, start + count)])
            assert list(timeline(output).times) == pytest.approx([n / 30 for n in range(count)])


def test_a_span_that_starts_at_a_key_frame_is_copied(tmp_path):
    source = make_clip(tmp_path / "a.mp4", frames=12, rate=30, **SOURCES["av1.mp4"])
    assert process(source, tmp_path / "out", Encoding("cut"), span=Span(4 / 30, 6, 30))[0].codec == "av1"


def test_an_open_gop_is_not_copied_since_a_seek_in_it_finds_the_wrong_frame(tmp_path):
    options = {"x265-params": "log-level=none:keyint=2:open-gop=1:b-adapt=0:scenecut=0"}
    source = make_clip(tmp_path / "a.mp4", "libx265", frames=12, rate=30, options=options)
    facts, _ = process(source, tmp_path / "out", Encoding("cut"), span=Span(0, 12, 30))
    assert (facts.codec, numbers(tmp_path / "out")) == ("h264", list(range(12)))


@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.mkv", "ffv1", "gray16le"), ("a.mp4", "libx265", "gray12le")]
)
def test_depth_is_cut_with_every_value(tmp_path, name, codec, pixels):
    source = make_depth(tmp_path / name, codec, pixels)
    facts, _ = process(source, tmp_path / "out", Encoding(), span=Span(3 / 30, 5, 30))
    assert (facts.exact, facts.pixel_format, facts.black, facts.frozen) == (True, pixels, False, False)
    for before, after in zip(decoded(source)[3:8], decoded(tmp_path / "out"), strict=True):
        assert np.array_equal(before.to_ndarray(), after.to_ndarray())


def test_a_span_beyond_the_end_is_bad(tmp_path):
    with pytest.raises(BadVideoError, match=r"no frame from 9\.000 s on"):
        process(make_clip(tmp_path / "a.mp4", "libx264"), tmp_path / "out", Encoding(), span=Span(9, 5, 25))
