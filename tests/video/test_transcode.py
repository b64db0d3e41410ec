from fractions import Fraction

import av
import numpy as np
import pytest

from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError
from tests.video.clips import (
    cut_short,
    decoded,
    make_clip,
    make_depth,
    numbers,
    picture,
    process,
    punch_hole,
)

SOURCES = {
    "av1.mp4": {"codec": "libsvtav1"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "hevc 10-bit.MOV": {"codec": "libx265", "pix_fmt": "yuv420p10le"},
    "b-frames.avi": {"options": {"bf": "2"}},
    "h264 b-frames.avi": {"codec": "libx264"},
    "café with sound.mkv": {"codec": "libx264", "audio": True},
    "ntsc.mp4": {"codec": "libx264", "rate": Fraction(30000, 1001), "audio": True},
    "odd.webm": {"codec": "libvpx-vp9", "size": (65, 49)},
    "odd height.webm": {"codec": "libvpx-vp9", "size": (64, 49)},
    "rgb.mov": {"codec": "png", "pix_fmt": "rgb24"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "full range.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
}


def transcoded(source, **encoding):
    output = source.with_name("output")
    assert process(source, output, Encoding(**encoding))[1]
    return output


@pytest.mark.parametrize("name", SOURCES)
def test_every_frame_arrives_in_order_on_time_and_at_its_size(tmp_path, name):
    made = SOURCES[name]
    output = transcoded(make_clip(tmp_path / name, **made))
    frames = decoded(output)
    assert numbers(output) == list(range(12))
    assert [f.time for f in frames] == pytest.approx([n / made.get("rate", 25) for n in range(12)])
    assert {(f.width, f.height, f.key_frame) for f in frames} == {(*made.get("size", (64, 64)), True)}
    with av.open(str(output)) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_frame_rate_is_kept(tmp_path, name):
    times = [0, 1, 2, 9, 10, 30, 31, 33]
    output = transcoded(make_clip(tmp_path / name, "libx264", frames=8, times=times))
    assert [frame.time for frame in decoded(output)] == pytest.approx([time / 25 for time in times])


@pytest.mark.parametrize(
    "tags",
    [
        {"color_range": 2, "colorspace": 1, "color_primaries": 1, "color_trc": 1},
        {"color_range": 1, "colorspace": 9, "color_primaries": 9, "color_trc": 16},
        {"color_range": 1, "colorspace": 2},
    ],
)
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_colour_is_described_as_in_the_source_and_looks_the_same(tmp_path, tags, pix_fmt):
    source = make_clip(tmp_path / "a.mkv", "libx265", pix_fmt=pix_fmt, tags=tags)
    before, after = decoded(source)[0], decoded(transcoded(source))[0]
    assert {tag: getattr(after, tag) for tag in tags} == tags
    assert abs(before.to_ndarray(format="rgb24").astype(int) - after.to_ndarray(format="rgb24")).mean() < 2


def test_rotation_and_pixel_aspect_are_kept(tmp_path):
    tags = {"sample_aspect_ratio": Fraction(4, 3)}
    output = transcoded(make_clip(tmp_path / "a.mp4", "libx264", size=(96, 64), rotation=90, tags=tags))
    frame = decoded(output)[0]
    assert (frame.rotation, frame.width) == (90, 96)
    with av.open(str(output)) as container:
        assert container.streams.video[0].codec_context.sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.parametrize("name", ["av1.mp4", "hevc 10-bit.MOV", "rgb.mov", "grey.mkv", "odd.webm"])
def test_lossless_gives_a_loader_the_same_pixels(tmp_path, name):
    source = make_clip(tmp_path / name, **SOURCES[name])
    for before, after in zip(decoded(source), decoded(transcoded(source, crf=0)), strict=True):
        assert np.array_equal(before.to_ndarray(format="rgb24"), after.to_ndarray(format="rgb24"))


def test_a_configured_gop_sets_the_key_frames(tmp_path):
    frames = decoded(transcoded(make_clip(tmp_path / "a.avi"), gop=5))
    assert [index for index, frame in enumerate(frames) if frame.key_frame] == [0, 5, 10]


@pytest.mark.parametrize(("has", "wanted", "encoded"), [(1, 1, False), (4, 4, False), (4, 3, True)])
def test_h264_with_enough_key_frames_is_not_encoded_again(tmp_path, has, wanted, encoded):
    source = make_clip(tmp_path / "a.mp4", "libx264", options={"g": str(has), "sc_threshold": "0"})
    facts, written = process(source, tmp_path / "output", Encoding(gop=wanted))
    assert (facts.frames, written, (tmp_path / "output").exists()) == (12, encoded, encoded)


@pytest.mark.parametrize("name", ["av1.mp4", "vp9.webm", "b-frames.avi", "café with sound.mkv"])
def test_a_truncated_file_is_bad_though_its_start_decodes(tmp_path, name):
    muxing = {"movflags": "faststart"} if name.endswith("mp4") else {}
    source = cut_short(make_clip(tmp_path / name, muxing=muxing, **SOURCES[name]))
    with pytest.raises(BadVideoError, match="truncated"):
        process(source, tmp_path / "output", Encoding())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_hole_in_the_middle_is_bad(tmp_path, name):
    source = make_clip(
        tmp_path / name, "libx264", images=[picture(n, seed=n) for n in range(40)], options={"qp": "9"}
    )
    punch_hole(source, 0.5)
    with pytest.raises(BadVideoError):
        process(source, tmp_path / "output", Encoding("check"))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<html>Not found</html>", "cannot be opened"),
        (b"ffconcat version 1.0\nfile other.avi\n", "cannot be opened"),
    ],
)
def test_what_is_no_video_says_what_it_is(tmp_path, content, reason):
    make_clip(tmp_path / "other.avi")
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(BadVideoError, match=reason):
        process(tmp_path / "a.mp4", tmp_path / "output", Encoding())


def test_a_frame_that_the_encoder_loses_is_noticed(tmp_path, monkeypatch):
    from seatrial.video import transcode, writer

    def losing(frames, *rest):
        writer.write((frame for index, frame in enumerate(frames) if index != 5), *rest)

    monkeypatch.setattr(transcode, "write", losing)
    with pytest.raises(OSError, match="11 of 12 frames"):
        process(make_clip(tmp_path / "a.avi"), tmp_path / "output", Encoding())


def test_black_and_frozen_clips_are_told_from_one_that_starts_black(tmp_path):
    dark = np.zeros((64, 64, 3), np.uint8)
    clips = {"black": [dark] * 6, "frozen": [picture(3)] * 6, "fade": [dark] * 5 + [picture(3)]}
    found = {
        name: process(make_clip(tmp_path / f"{name}.avi", images=images), tmp_path / "output", Encoding())[0]
        for name, images in clips.items()
    }
    assert [(facts.black, facts.frozen) for facts in found.values()] == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_frames_that_an_edit_list_hides_are_not_counted_by_the_copys_header(tmp_path):
    source = make_clip(tmp_path / "a.mp4", "libx264", options={"g": "1"}, times=range(-3, 9))
    assert process(source, tmp_path / "output", Encoding("check"))[0].hidden == 3
    with av.open(str(output := transcoded(source))) as container:
        assert (container.streams.video[0].frames, numbers(output)) == (9, list(range(3, 12)))


@pytest.mark.parametrize("crf", [12, 0])
def test_depth_is_left_as_it_is_and_is_not_black(tmp_path, crf):
    facts, written = process(make_depth(tmp_path / "a.mkv"), tmp_path / "output", Encoding(crf=crf))
    assert (written, facts.exact, facts.black, facts.frozen) == (False, True, False, False)
