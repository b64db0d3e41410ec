"""Each kind of source, staged."""

import json
import os
import shutil
from pathlib import Path

import pytest

from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets import staging, state
from seatrial.datasets.generate.scenes import Scene, write_av1
from seatrial.errors import InputError
from tests.datasets.builders import contents, make_tree, request_for, stage, write
from tests.video.clips import cut_short, decoded, make_clip, numbers

FOOTAGE = Path("/usr/share/doc/opencv-doc/examples/data")


def reasons(record):
    return {item.clip: item.reason for item in record.left_out}


def test_the_generator_makes_the_same_av1_every_time_and_mends_it(tmp_path, capsys):
    one, two = (request_for(tmp_path / name, generate={"clips": 2, "frames": 8}) for name in "12")
    record = stage(one)
    assert (stage(two, cores=1), record.clips_per_camera) == (record, {"camera_front_wide_120fov": 2})
    [made], [again] = (list(r.cache.glob("generated/*/video")) for r in (one, two))
    assert contents(made) == contents(again) and len(set(contents(made).values())) == 2
    clip = next(made.rglob("*.mp4"))
    assert b"av01" in clip.read_bytes() and record.audit.counts == {}
    cut_short(clip)
    capsys.readouterr()
    assert stage(one) == record and "generated 1 video\n" in capsys.readouterr().out
    assert state.known(request_for(tmp_path / "1", generate={"clips": 2, "frames": 8, "seed": 1})) is None


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="needs Linux")
def test_encoding_av1_leaves_no_thread_with_real_time_priority(tmp_path):
    scene = Scene(GeneratorSettings(frames=2), 0)
    write_av1(scene.frames(), tmp_path / "a.mp4", scene.settings.size, 30)
    assert os.sched_getscheduler(0) != os.SCHED_FIFO


def test_clips_are_matched_by_name_and_the_rest_listed_with_reasons(tmp_path):
    source = make_tree(tmp_path / "source", ["a", "b", "c", "d", "e", "caf\u00e9 1"])
    (source / "hdmap/front/a.mp4").unlink()
    (source / "video/front/b.mp4").rename(source / "video/front/b.MOV")
    (source / "caption/front/caf\u00e9 1.txt").rename(source / "caption/front/cafe\u0301 1.txt")
    make_clip(source / "video/front/c.avi")
    make_clip(source / "hdmap/front/d.mp4", frames=3)
    write(source / "video/front/._e.mp4", "resource fork")
    write(source / "caption/front/e.txt", "Une fen\u00eatre.\r\n".encode("utf-8-sig"))
    before, request = contents(source), request_for(tmp_path, source, recipe={"min_frames": 5})
    record = stage(request)
    root = state.root(request, record)
    assert sorted(os.listdir(root / "video/front")) == ["b.mp4", "caf\u00e9 1.mp4", "e.mp4"]  # noqa: PTH208
    assert (root / "caption/front/e.txt").read_bytes() == "Une fen\u00eatre.\n".encode()
    assert reasons(record) == {
        "front/a": "it has no hdmap",
        "front/c": "several files have its name: video/front/c.avi, video/front/c.mp4",
        "front/d": "it has 3 frames, and the recipe needs 5",
    }
    assert len((request.records / "left_out.csv").read_text().splitlines()) == 4
    assert contents(source) == before


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_text_that_is_not_utf8_is_refused_by_name(tmp_path, source, encoding):
    write(source / "caption/front/a.txt", "Une fen\u00eatre.".encode(encoding))
    with pytest.raises(InputError, match=r"caption/front/a\.txt: it is not UTF-8 text \(line 1"):
        stage(request_for(tmp_path, source))
    write(source / "train.csv", "video/front/a.mp4 1\n# caf\u00e9".encode(encoding))
    with pytest.raises(InputError, match=r"train\.csv: it is not UTF-8 text.*Save it as UTF-8"):
        stage(request_for(tmp_path, source, "video_list"))


def test_a_name_that_is_not_utf8_is_staged(tmp_path):
    make_clip(tmp_path / "source/a.avi").rename(tmp_path / "source" / os.fsdecode(b"caf\xe9.avi"))
    request = request_for(tmp_path, tmp_path / "source", recipe={"complete_footage": True})
    assert stage(request).clips == 1 and state.known(request)


def test_a_clip_counts_only_if_every_camera_of_the_recipe_has_it(tmp_path, source):
    make_tree(source, "ab", camera="rear")
    make_tree(source, "a", camera="left")
    record = stage(request_for(tmp_path, source, recipe={"cameras": "front,rear"}))
    assert (record.clips, record.clips_per_camera) == (2, {"front": 2, "rear": 2})
    assert reasons(record) == {"front/c": "it is not usable for rear"}
    with pytest.raises(InputError, match=r"no clips for top.*front, left, rear"):
        stage(request_for(tmp_path, source, recipe={"cameras": "top"}))


def test_a_per_scene_source_is_rearranged_under_its_subpath_and_globs(tmp_path):
    for seed, scene in enumerate(("s1", "s2", "s3")):
        make_clip(tmp_path / f"source/set/batch/{scene}/front_rgb.mp4", seed=seed)
        make_clip(tmp_path / f"source/set/batch/{scene}/front_hdmap.mp4", seed=9)
    write(tmp_path / "source/set/batch/s1/front_prompt.txt", "Its own.")
    write(tmp_path / "source/set/batch/s2/s2.prompt.txt", "The scene's.")
    request = request_for(tmp_path, tmp_path / "source", subpath="set", ignore="*/s3/*", lossless="hdmap")
    record = stage(request)
    root = state.root(request, record)
    assert (record.clips, record.left_out) == (2, ())
    assert [(root / f"caption/front/{s}.txt").read_text() for s in ("s1", "s2")] == [
        "Its own.",
        "The scene's.",
    ]
    before, after = (
        decoded(path)[3]
        for path in (request.source / "set/batch/s1/front_hdmap.mp4", root / "hdmap/front/s1.mp4")
    )
    assert (before.to_ndarray() == after.to_ndarray()).all()


def test_plain_footage_is_completed_only_if_the_recipe_allows(tmp_path):
    make_clip(tmp_path / "source/red_car-2.AVI")
    make_clip(tmp_path / "source/more/dog.webm", "libvpx-vp9")
    write(tmp_path / "source/more/dog.txt", "A dog.")
    with pytest.raises(InputError, match="holds neither"):
        stage(request_for(tmp_path, tmp_path / "source"))
    request = request_for(
        tmp_path, tmp_path / "source", recipe={"complete_footage": True, "cameras": "front"}
    )
    record = stage(request)
    root = state.root(request, record)
    assert [path.read_text() for path in sorted(root.glob("caption/front/*"))] == ["A dog.", "red car 2\n"]
    edges = decoded(root / "hdmap/front/red_car-2.mp4")
    assert (
        len(edges) == 12
        and edges[0].to_ndarray(format="gray")[10, 10] < 10 < edges[0].to_ndarray(format="gray")[10, 32]
    )
    assert "edge map" in record.notes[0]


@pytest.mark.skipif(not FOOTAGE.exists(), reason="needs Debian's opencv-doc")
def test_real_footage_keeps_its_frames(tmp_path):
    shutil.copy(FOOTAGE / "tree.avi", write(tmp_path / "source/tree.txt", "A tree.").parent)
    request = request_for(tmp_path, tmp_path / "source", "video_list")
    [clip] = state.root(request, stage(request)).glob("videos/*")
    assert [f.time for f in decoded(clip)] == pytest.approx([f.time for f in decoded(FOOTAGE / "tree.avi")])


def test_corrupt_clips_are_all_named_and_fail_the_step_unless_allowed(tmp_path, source, capsys):
    cut_short(source / "video/front/a.mp4")
    write(source / "hdmap/front/b.mp4", "")
    strict = request_for(tmp_path, source)
    with pytest.raises(InputError, match=r"(?s)2 corrupt clips.*skip_bad_clips.*front/a\.mp4.*front/b\.mp4"):
        stage(strict)
    assert "transcoded 4 clips, reused 0, corrupt 2" in capsys.readouterr().out
    record = stage(request_for(tmp_path, source, skip_bad_clips=True))
    assert (record.clips, list(reasons(record))) == (1, ["front/a", "front/b"])
    assert state.known(strict) is None


def test_a_large_set_is_split_into_shards_that_all_must_run(tmp_path, source):
    request = request_for(tmp_path, source, shard_size=2)
    assert staging.prepare(request, 1) == 3
    for index in (2, 0):
        staging.transcode_shard(request, index, 1)
    with pytest.raises(InputError, match="is not transcoded"):
        staging.finish(request, 1)
    assert staging.prepare(request, 1) == 1


def test_a_cache_inside_the_source_is_refused(source):
    with pytest.raises(InputError, match="never written to"):
        stage(request_for(source, source))
    assert not (source / "cache").exists()


def listed(request, record):
    rows = [line.split(" ") for line in (state.root(request, record) / "clips.csv").read_text().splitlines()]
    assert all(Path(path).is_absolute() and numbers(path) == list(range(12)) for path, _ in rows)
    return [(Path(path).name, int(label)) for path, label in rows]


@pytest.mark.parametrize(
    "text",
    [
        "v/a b.avi 3\nv/\u00e9.avi 7\n",
        "\ufeffpath;label\r\n\r\nv/a b.avi;3\r\n./v/\u00e9.avi;7\r\n;\r\n",
        '# two clips\n"{source}/v/a b.avi",3\n{source}/v/e\u0301.avi\t7',
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, text):
    source = tmp_path / "source"
    for name in ("a b", "\u00e9", "unused"):
        make_clip(source / f"v/{name}.avi")
    write(source / "train.csv", text.format(source=source))
    request = request_for(tmp_path, source, "video_list")
    record = stage(request)
    assert listed(request, record) == [("a_b.mp4", 3), ("e.mp4", 7)]
    assert reasons(record) == {"v/unused.avi": "it is not in train.csv"}


def test_a_list_file_may_name_videos_elsewhere_and_follows_them_and_the_cache(tmp_path):
    clip = make_clip(tmp_path / "far/a.avi")
    request = request_for(tmp_path, write(tmp_path / "lists/a.csv", f"{clip} 5\ngone.mp4 1\n"), "video_list")
    record = stage(request)
    assert reasons(record) == {"gone.mp4": "it is listed, but there is no such file"}
    moved = request.model_copy(update={"cache": request.cache.rename(tmp_path / "elsewhere")})
    assert (state.damage(moved, record), listed(moved, record)) == ([], [("a.mp4", 5)])
    make_clip(clip, seed=1)
    assert state.known(moved) is None


@pytest.mark.parametrize("row", ["b.avi cat", "b.avi"])
def test_a_row_without_a_number_is_named_by_its_line(tmp_path, row):
    with pytest.raises(InputError, match="line 2"):
        stage(request_for(tmp_path, write(tmp_path / "s/a.csv", f"a.avi 1\n{row}\n"), "video_list"))


def test_something_something_labels_come_from_its_templates(tmp_path):
    source = tmp_path / "ssv2"
    make_clip(source / "20bn-something-something-v2/42.webm", "libvpx-vp9")
    write(source / "labels/labels.json", json.dumps({"Holding something": "16", "Lifting something": "3"}))
    train = [
        {"id": name, "label": "holding a cup", "template": "Holding [something]"} for name in ("42", "43")
    ]
    write(source / "labels/train.json", json.dumps(train))
    request = request_for(tmp_path, source, "video_list")
    record = stage(request)
    assert (listed(request, record), reasons(record)) == (
        [("42.mp4", 16)],
        {"43": "it has a label but no video"},
    )
