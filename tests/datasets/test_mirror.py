"""`seatrial transcode`."""

import json
import shutil

import pytest

from seatrial.datasets.output.mirror import mirror
from seatrial.errors import InputError
from seatrial.video.encoding import Encoding
from tests.datasets.builders import POINTER, contents, in_process, remove_marks, seatrial, write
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
    assert (result.returncode, result.stdout) == (
        1,
        "transcoded 3 clips, reused 0, not re-encoded 1, corrupt 1\n",
    )
    assert "bad.mkv: it is truncated" in result.stderr
    assert sorted(contents(output)) == ["a.AVI.mp4", "a.mp4", "deep/b c.mp4", "deep/notes.txt", "suits.mp4"]
    assert numbers(output / "deep/b c.mp4") == list(range(12))
    assert contents(output)["suits.mp4"] == before["suits.mp4"]
    assert not (output / "suits.mp4").samefile(source / "suits.mp4")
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


def test_a_later_run_refuses_a_name_that_the_user_has_taken_meanwhile(tmp_path, source):
    output = tmp_path / "out"
    run(source, output)
    write(source / "notes.txt", "the source's"), write(output / "notes.txt", "precious")
    (source / "video/front/a.mp4").unlink()
    before = contents(output)
    with pytest.raises(InputError, match=r"notes\.txt exists and was not made"):
        run(source, output)
    assert contents(output) == before


def test_an_output_that_the_user_has_edited_is_never_lost(tmp_path, source):
    output = tmp_path / "out"
    run(source, output)
    write(output / "caption/front/a.txt", "better"), write(output / "caption/front/b.txt", "much better")
    (source / "caption/front/b.txt").unlink()
    result = in_process("transcode", source, output)
    [aside] = output.glob(".seatrial/changed/*/caption/front/a.txt")
    assert aside.read_text() == "better" and "caption/front/a.txt" in result.stderr
    assert [(output / f"caption/front/{name}.txt").read_text() for name in "ab"] == ["Clip a.", "much better"]


def test_a_link_in_the_destination_does_not_lead_a_run_into_the_source(tmp_path, source):
    output = tmp_path / "out"
    run(source, output)
    shutil.rmtree(output / "video")
    (output / "video").symlink_to(source / "video")
    before = contents(source)
    with pytest.raises(InputError, match="never written to"):
        run(source, output)
    assert contents(source) == before


def test_a_state_folder_of_the_users_is_not_taken_over(tmp_path, source):
    write(tmp_path / "out/.seatrial/videos/aa/mine", "precious")
    with pytest.raises(InputError, match="did not make it"):
        run(source, tmp_path / "out")


def test_each_video_is_on_the_disk_once_and_can_change_its_name_without_being_encoded(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    a, b = make_clip(source / "a.avi", seed=1), make_clip(source / "b.avi", seed=2)
    shutil.copy(a, source / "twin.avi")
    run(source, output)
    before = contents(output)
    assert not list(output.glob(".seatrial/videos/*/*")) and not (output / "a.mp4").samefile(
        output / "twin.mp4"
    )
    a.rename(tmp_path / "swap"), b.rename(a), (tmp_path / "swap").rename(b)
    assert run(source, output) == "transcoded 0 clips, reused 2"
    assert contents(output) == before | {"a.mp4": before["b.mp4"], "b.mp4": before["a.mp4"]}


def test_hard_links_are_made_on_request_and_a_plain_run_replaces_them(tmp_path):
    clip, output = make_clip(tmp_path / "in/a.mp4", "libx264", options={"g": "1"}), tmp_path / "out"
    in_process("transcode", clip.parent, output, "--hard-links")
    assert (output / "a.mp4").samefile(clip)
    remove_marks(output)
    run(clip.parent, output)
    assert contents(output) == contents(clip.parent) and not (output / "a.mp4").samefile(clip)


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
