"""Staging LeRobot datasets, and `seatrial drop-episodes`."""

import json
import os

import pyarrow.parquet as pq
import pytest

from seatrial.datasets import state
from seatrial.datasets.layouts.lerobot.dropping import drop
from seatrial.errors import InputError
from tests.datasets.builders import contents, in_process, request_for, stage, write
from tests.datasets.robots import edit_info, read_lines
from tests.video.clips import cut_short

FRONT = "videos/chunk-{:03d}/observation.images.front/episode_{:06d}.mp4"
TABLE = "data/chunk-{:03d}/episode_{:06d}.parquet"


def test_dropping_renumbers_files_rows_statistics_and_totals(tmp_path, robot):
    edit_info(robot, chunks_size=2, splits={"train": "0:4", "val": "4:5"})
    for file in list(robot.glob("*/chunk-000/**/episode_*")):
        os.renames(file, str(file).replace("chunk-000", f"chunk-{int(file.stem[-6:]) // 2:03d}"))
    write(robot / "meta/stats.json", "{}")
    before, new = contents(robot), tmp_path / "new"
    assert in_process("drop-episodes", robot, new, "--episodes", "1,4").returncode == 0
    info = json.loads((new / "meta/info.json").read_text())
    totals = {key: info[f"total_{key}"] for key in ("episodes", "frames", "videos", "chunks")}
    assert (totals, info["splits"]) == (
        {"episodes": 3, "frames": 48, "videos": 6, "chunks": 2},
        {"train": "0:3"},
    )
    table, was = pq.read_table(new / TABLE.format(1, 2)), pq.read_table(robot / TABLE.format(1, 3))
    assert (table["index"].to_pylist(), table["episode_index"].to_pylist()) == (list(range(32, 48)), [2] * 16)
    assert table.schema == was.schema and table["action"] == was["action"]
    assert contents(new)[FRONT.format(0, 1)] == before[FRONT.format(1, 2)]
    stats = read_lines(new / "meta/episodes_stats.jsonl")[2]["stats"]
    assert (stats["index"]["min"], stats["index"]["mean"], stats["episode_index"]["max"]) == (
        [32],
        [39.5],
        [2],
    )
    assert [row["episode_index"] for row in read_lines(new / "meta/episodes.jsonl")] == [0, 1, 2]
    assert len(contents(new)) == 3 * 3 + 5 and contents(robot) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "robot"]


@pytest.mark.parametrize(
    ("unwanted", "harm", "message"),
    [
        ([7], lambda robot: None, "no episode 7"),
        (range(5), lambda robot: None, "every episode"),
        ([0], lambda robot: (robot / FRONT.format(0, 2)).unlink(), "episode_000002.*drop it too"),
        (
            [0],
            lambda robot: cut_short(robot / TABLE.format(0, 2)),
            "episode_000002.parquet: it is not readable",
        ),
        ([0], lambda robot: edit_info(robot, codebase_version="v1.6"), "the version 'v1.6'"),
        ([0], lambda robot: edit_info(robot, data_path="../{episode_index}"), "leads out"),
        ([0], lambda robot: write(robot / "meta/episodes.jsonl", "\n{oops"), "line 2"),
    ],
)
def test_a_drop_that_cannot_be_done_writes_nothing(tmp_path, robot, unwanted, harm, message):
    harm(robot)
    with pytest.raises(InputError, match=message):
        drop(robot, tmp_path / "new", unwanted)
    assert [path.name for path in tmp_path.iterdir()] == ["robot"]


def test_staged_metadata_is_a_copy_that_names_the_codec_and_may_be_added_to(tmp_path, robot):
    request = request_for(tmp_path, robot, "lerobot", audit=False)
    record = stage(request)
    root = state.root(request, record)
    assert record.clips_per_camera == {"observation.images.front": 5, "observation.images.wrist": 5}
    assert '"av1"' not in (root / "meta/info.json").read_text()
    assert contents(root).keys() == {*contents(robot), "meta/stats.json"}
    assert not (root / "meta/modality.json").samefile(robot / "meta/modality.json")
    write(root / "meta/stats.json", "{}")
    assert state.damage(request, record) == []


def test_a_corrupt_episode_that_is_left_out_leaves_no_gap(tmp_path, robot):
    cut_short(robot / FRONT.format(0, 1))
    cut_short(robot / TABLE.format(0, 3))
    request = request_for(tmp_path, robot, "lerobot", skip_bad_clips=True, audit=False)
    root = state.root(request, stage(request))
    assert pq.read_table(root / "data/chunk-000")["index"].to_pylist() == list(range(48))
