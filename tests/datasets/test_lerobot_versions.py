"""LeRobot v2.0, v2.1 and v3.0 through staging, `transcode` and `drop-episodes`."""

import json
import shutil

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seatrial.datasets import state
from seatrial.datasets.layouts.lerobot import copy, statistics, tables
from seatrial.errors import InputError
from tests.datasets.builders import POINTER, audit_of, contents, in_process, request_for, stage, write
from tests.datasets.robots import (
    CAMERA,
    LENGTHS,
    V3_EPISODES,
    V3_VIDEO,
    all_rows,
    edit_info,
    edit_json,
    edit_table,
    expected,
    film,
    info_of,
    load,
    read_lines,
    rows,
    stats_of,
    table,
    true_stats,
    video,
)
from tests.video.clips import cut_short, decoded, make_clip, make_depth

DEPTH = "observation.images.depth"


@pytest.fixture
def v2_0(v2):
    edit_info(v2, codebase_version="v2.0")
    write(v2 / "meta/stats.json", json.dumps(true_stats(all_rows())))
    (v2 / "meta/episodes_stats.jsonl").unlink()
    return v2


def staged(tmp_path, root, version="v2.1", **settings):
    request = request_for(tmp_path, root, "lerobot", {"version": version}, audit=False, **settings)
    return state.root(request, stage(request))


@pytest.mark.parametrize("transcode", [True, False])
@pytest.mark.parametrize(
    ("source", "version"), [("v2_0", "v2.1"), ("v2", "v3.0"), ("v3", "v2.1"), ("v3", "v3.0")]
)
def test_staging_gives_the_recipes_version_with_every_row_on_its_frame(
    tmp_path, request, source, version, transcode
):
    root = request.getfixturevalue(source)
    assert audit_of(root)["findings"] == []
    tree = staged(tmp_path, root, version, transcode=transcode)
    assert (info_of(tree)["codebase_version"], load(tree)) == (version, expected(0, 1, 2))
    assert stats_of(tree)["action"]["max"] == [15, 3, 9]
    if version == "v2.1":
        assert [len(decoded(tree / video(episode))) for episode in range(3)] == list(LENGTHS)
        stats = read_lines(tree / "meta/episodes_stats.jsonl")[1]["stats"]
        stored = true_stats(all_rows() if source == "v2_0" else rows(1))
        assert (stats["action"]["min"], stats[CAMERA]["mean"]) == ([5, 0, 3], stored[CAMERA]["mean"])


def test_the_versions_of_one_source_are_different_datasets(tmp_path, v3):
    trees = [staged(tmp_path, v3, version) for version in ("v2.1", "v3.0")]
    assert trees[0] != trees[1]
    assert read_lines(trees[0] / "meta/episodes.jsonl")[2]["operator"] == "shift 2"


@pytest.mark.parametrize(("source", "version"), [("v2_0", "v2.0"), ("v3", "v3.0")])
def test_dropping_keeps_the_version_and_measures_the_statistics_anew(tmp_path, request, source, version):
    root, new = request.getfixturevalue(source), tmp_path / "new"
    assert in_process("drop-episodes", root, new, "--episodes", "0").returncode == 0
    assert (info_of(new)["codebase_version"], load(new)) == (version, expected(1, 2))
    assert (stats_of(new)["action"]["min"][0], stats_of(new)["index"]["max"], CAMERA in stats_of(new)) == (
        5,
        [10],
        True,
    )
    assert audit_of(new)["findings"] == []


def test_transcoding_keeps_v3s_files_unless_it_is_asked_to_convert(tmp_path, v3):
    same, converted = tmp_path / "same", tmp_path / "converted"
    assert in_process("transcode", v3, same).returncode == 0
    assert (contents(same).keys(), load(same)) == (contents(v3).keys(), expected(0, 1, 2))
    assert all(frame.key_frame for frame in decoded(same / V3_VIDEO))
    assert in_process("transcode", v3, converted, "--lerobot-version", "2.1").returncode == 0
    assert (info_of(converted)["codebase_version"], load(converted)) == ("v2.1", expected(0, 1, 2))
    again = in_process("transcode", v3, converted, "--lerobot-version", "2.1")
    assert again.stdout == "transcoded 0 clips, reused 3\n"


def as_mkv(root):
    for episode in range(3):
        (root / video(episode)).unlink()
        film(root, episode, "mkv")
    edit_info(root, video_path=info_of(root)["video_path"].replace(".mp4", ".mkv"))


def test_mkv_videos_become_mp4_at_exact_times_and_the_metadata_follows(tmp_path, v2):
    as_mkv(v2)
    assert audit_of(v2)["findings"] == [] and in_process("transcode", v2, tmp_path / "out").returncode == 0
    for root in (tmp_path / "out", staged(tmp_path, v2)):
        assert info_of(root)["video_path"].endswith(".mp4") and load(root) == expected(0, 1, 2)


def test_depth_keeps_its_files_and_the_colour_beside_it_stays_matroska(tmp_path, v2):
    as_mkv(v2)
    for episode, length in enumerate(LENGTHS):
        make_depth(v2 / video(episode, DEPTH, "mkv"), frames=length)
    edit_json(
        v2 / "meta/info.json",
        lambda info: info["features"].update({DEPTH: {"dtype": "video", "shape": [64, 64, 1]}}),
    )
    assert audit_of(v2)["findings"] == []
    assert in_process("transcode", v2, tmp_path / "out", "--lossless", "depth").returncode == 0
    for root in (tmp_path / "out", staged(tmp_path, v2)):
        assert (root / video(1, DEPTH, "mkv")).read_bytes() == (v2 / video(1, DEPTH, "mkv")).read_bytes()
        with av.open(str(root / video(1, suffix="mkv"))) as container:
            assert "matroska" in container.format.name
            assert [frame.key_frame for frame in container.decode(video=0)] == [True] * 7
    assert info_of(staged(tmp_path, v2, "v3.0"))["video_path"].endswith("file-{file_index:03d}.mkv")


def test_a_camera_that_is_declared_as_depth_is_cut_without_loss(tmp_path, v3):
    edit_json(v3 / "meta/info.json", lambda info: info["features"][CAMERA]["info"].update(is_depth_map=True))
    cut, whole = decoded(staged(tmp_path, v3) / video(1)), decoded(v3 / V3_VIDEO)[5:12]
    assert all(np.array_equal(a.to_ndarray(), b.to_ndarray()) for a, b in zip(cut, whole, strict=True))


def test_a_grey_cameras_statistics_get_the_three_channels_that_the_loader_of_v2_demands(tmp_path, v3):
    grey = {"min": 0.0, "max": 1.0, "mean": 0.45, "std": 0.12}
    edit_table(v3 / V3_EPISODES, **{f"stats/{CAMERA}/{name}": [[[[own]]]] * 3 for name, own in grey.items()})
    stats = read_lines(staged(tmp_path, v3) / "meta/episodes_stats.jsonl")[0]["stats"]
    assert stats[CAMERA]["mean"] == [[[0.45]]] * 3


def test_a_black_episode_is_told_from_the_others_in_its_file(v3):
    images = [
        frame.to_ndarray(format="rgb24") * (not 5 <= n < 12) for n, frame in enumerate(decoded(v3 / V3_VIDEO))
    ]
    make_clip(v3 / V3_VIDEO, "libx264", images=images, rate=30)
    assert [(f["clip"], f["kind"]) for f in audit_of(v3)["findings"]] == [("episode_000001", "black")]


def test_transcoding_says_what_will_not_load_and_exits_1(tmp_path, v2):
    cut_short(v2 / table(1))
    result = in_process("transcode", v2, tmp_path / "out")
    assert (result.returncode, load(tmp_path / "out")) == (1, expected(0, 2))
    assert "episode_000001.parquet: it is not readable as parquet" in result.stderr
    write(v2 / table(1), (v2 / table(0)).read_bytes())
    film(v2, 1, frames=5)
    edit_table(v2 / table(2), task_index=9)
    result = in_process("transcode", v2, tmp_path / "out")
    assert result.returncode == 1 and "episode_000002: its task_index 9" in result.stderr


def test_a_fault_that_only_groot_gets_past_fails_a_copy_that_groot_cannot_read(tmp_path, v2):
    film(v2, 1, rate=25)
    assert in_process("transcode", v2, tmp_path / "same").returncode == 0
    assert in_process("transcode", v2, tmp_path / "converted", "--lerobot-version", "v3.0").returncode == 1
    (v2 / "meta/modality.json").unlink()
    assert in_process("transcode", v2, tmp_path / "same").returncode == 1


def test_a_copy_names_the_lesser_faults_that_it_keeps(tmp_path, v2):
    edit_table(v2 / table(1), action=lambda frame: [row * np.float32("nan") for row in frame.action])
    result = in_process("drop-episodes", v2, tmp_path / "out", "--episodes", "2")
    assert result.returncode == 0 and "note: episode_000001: action holds NaN" in result.stderr


def test_a_dataset_without_videos_is_still_repaired(tmp_path, v3):
    shutil.rmtree(v3 / "videos")
    (v3 / "meta/modality.json").unlink()
    edit_json(v3 / "meta/info.json", lambda info: info["features"].pop(CAMERA))
    edit_info(v3, total_frames=1)
    assert in_process("transcode", v3, tmp_path / "out").returncode == 0
    assert info_of(tmp_path / "out")["total_frames"] == sum(LENGTHS)


def test_a_clone_without_git_lfs_is_not_mirrored_as_plain_videos(tmp_path, v2):
    write(v2 / "meta/info.json", POINTER)
    result = in_process("transcode", v2, tmp_path / "out")
    assert (result.returncode, result.stderr.count("git lfs pull")) == (2, 1)


def test_a_copy_that_would_not_load_does_not_count_as_staged(tmp_path, v3, monkeypatch):
    real = copy.Copy.table
    monkeypatch.setattr(copy.Copy, "table", lambda self, kept: real(self, kept).slice(1))
    request = request_for(tmp_path, v3, "lerobot", audit=False)
    with pytest.raises(InputError, match="would not load"):
        stage(request)
    assert state.known(request) is None and not list(request.cache.glob("trees/*.jsonl"))


def test_statistics_of_many_episodes_are_those_of_all_their_rows(monkeypatch):
    values = np.random.RandomState(0).normal(1000, 2, (4000, 2))
    monkeypatch.setattr(statistics, "MOST_VALUES", 4000)
    total = statistics.Total(len(values))
    for part in np.split(values, [7, 1500, 1501]):
        total.add_values(part)
    found, frame = total.result(), pd.DataFrame(values)
    assert found["mean"] + found["std"] == pytest.approx([*frame.mean(), *frame.std(ddof=0)])
    assert found["q99"] == pytest.approx(list(frame[::2].quantile(0.99)))


def test_a_slice_of_a_table_gives_its_own_numbers_and_a_gap_is_nan():
    whole = pa.table({"joints": [[1.0, 2.0], [3.0, 4.0], [5.0, None]], "done": [False, True, False]})
    assert tables.values_of(whole.slice(1, 1), "joints").tolist() == [[3, 4]]
    assert tables.values_of(whole.slice(1), "done").tolist() == [[1], [0]]
    assert np.isnan(tables.values_of(whole, "joints")[2, 1])
