"""`seatrial transcode`."""

import json

import pytest

from seatrial.config.encoding import Encoding
from seatrial.datasets.output.mirror import mirror
from seatrial.errors import InputError
from tests.datasets.builders import POINTER, contents, in_process, seatrial, write
from tests.video.clips import cut_short, make_clip, make_depth, numbers


def run(source, destination):
    return mirror(source, destination, lambda path: Encoding(), 2).summary


def test_a_folder_is_mirrored_and_a_corrupt_file_stops_nothing(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    for seed, name in enumerate(("a.mp4", "a.AVI", "deep/b c.mkv", "bad.mkv")):
        make_clip(source / name, seed=seed)
    cut_short(source / "bad.mkv")
    make_clip(source / "suits.mp4", "libx264", options={"g": "1"})
    write(source / "deep/notes.txt", "kept")
    write(source / "._a.mp4", "resource fork")
    before = contents(source)
    result = seatrial("transcode", source, output)
    assert (result.returncode, result.stdout) == (1, "transcoded 3 clips, reused 0, linked 1, corrupt 1\n")
    assert "bad.mkv: it is truncated" in result.stderr
    assert sorted(contents(output)) == ["a.AVI.mp4", "a.mp4", "deep/b c.mp4", "deep/notes.txt", "suits.mp4"]
    assert numbers(output / "deep/b c.mp4") == list(range(12))
    assert (output / "suits.mp4").samefile(source / "suits.mp4")
    assert contents(source) == before


def test_only_what_changed_is_done_again(tmp_path, source):
    output = tmp_path / "out"
    run(source, output)
    untouched = (output / "hdmap/front/c.mp4").stat().st_ino
    assert run(source, output) == "transcoded 0 clips, reused 6"
    make_clip(source / "video/front/a.mp4", seed=1)
    cut_short(output / "video/front/b.mp4")
    (source / "video/front/c.mp4").unlink()
    own = write(output / "mine.txt", "not from the source")
    assert run(source, output) == "transcoded 2 clips, reused 3"
    assert (output / "hdmap/front/c.mp4").stat().st_ino == untouched
    own.unlink()
    run(source, tmp_path / "clean")
    assert contents(output) == contents(tmp_path / "clean")


def test_nothing_of_the_users_is_overwritten(tmp_path, source):
    write(tmp_path / "taken/video/front/a.mp4", "precious")
    for output in (source, source / "out", tmp_path, tmp_path / "taken"):
        before = contents(tmp_path)
        with pytest.raises(InputError):
            run(source, output)
        assert contents(tmp_path) == before


def test_lerobot_metadata_follows_the_codec_and_an_unknown_version_is_refused(tmp_path, robot):
    run(robot, tmp_path / "out")
    info = json.loads((tmp_path / "out/meta/info.json").read_text())
    assert info["features"]["observation.images.wrist"]["info"]["video.codec"] == "h264"
    write(robot / "meta/info.json", json.dumps(info | {"codebase_version": "v9.0"}))
    result = in_process("transcode", robot, tmp_path / "new")
    assert result.returncode == 2 and "v9.0" in result.stderr
    assert not (tmp_path / "new").exists()


def test_lists_follow_new_names_depth_keeps_its_own_and_broken_files_are_named(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    make_clip(source / "v/a.avi"), make_depth(source / "v/depth.mkv")
    write(source / "train.csv", "v/a.avi 3\nv/depth.mkv 4\n")
    write(source / "labels.parquet", "PAR1 and no more"), write(source / "poses.npz", POINTER)
    result = in_process("transcode", source, output)
    assert sorted(contents(output)) == ["train.csv", "v/a.mp4", "v/depth.mkv"]
    assert (output / "train.csv").read_text() == "v/a.mp4 3\nv/depth.mkv 4\n"
    assert result.returncode == 1
    assert (
        "labels.parquet: it is not readable" in result.stderr
        and "poses.npz: it is a git-LFS" in result.stderr
    )
