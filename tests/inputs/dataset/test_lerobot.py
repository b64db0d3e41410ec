"""Staging LeRobot datasets, and `seatrial drop-episodes`."""

import json
import os
import subprocess

import pyarrow.parquet as pq
import pytest

from seatrial.errors import InputError
from seatrial.inputs.dataset import state
from seatrial.inputs.dataset.lerobot.dropping import drop
from seatrial.inputs.dataset.lerobot.metadata import read_lines
from tests.inputs.dataset.builders import contents, request_for, seatrial, stage, write
from tests.inputs.video.clips import cut_short

FRONT = "videos/chunk-{:03d}/observation.images.front/episode_{:06d}.mp4"
TABLE = "data/chunk-{:03d}/episode_{:06d}.parquet"

LOAD = """
import json, sys, torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

old, new = (LeRobotDataset("local/robot", root=root, video_backend="torchcodec") for root in sys.argv[1:])
kept = [index for index in range(len(old)) if old.hf_dataset[index]["episode_index"] not in (1, 4)]
assert len(kept) == len(new)
for index, before in enumerate(kept):
    was, now = old[before], new[index]
    assert now["index"] == index and now["episode_index"] == index // 16 and now["task"] == was["task"]
    assert all(torch.equal(was[key], now[key]) for key in ("action", "timestamp", "frame_index"))
    assert all((was[key] - now[key]).abs().mean() < 0.01 for key in new.meta.video_keys)
action = torch.stack(list(new.hf_dataset["action"]))
assert torch.allclose(action.mean(0), torch.tensor(new.meta.stats["action"]["mean"]).float(), atol=1e-3)
print(json.dumps([new.num_episodes, new.num_frames, new.meta.stats["index"]["max"].tolist()]))
"""


def edit_info(robot, **changes):
    write(robot / "meta/info.json", json.dumps(json.loads((robot / "meta/info.json").read_text()) | changes))


def test_dropping_renumbers_files_rows_statistics_and_totals(tmp_path, robot):
    edit_info(robot, chunks_size=2, splits={"train": "0:4", "val": "4:5"})
    for file in list(robot.glob("*/chunk-000/**/episode_*")):
        os.renames(file, str(file).replace("chunk-000", f"chunk-{int(file.stem[-6:]) // 2:03d}"))
    write(robot / "meta/stats.json", "{}")
    before, new = contents(robot), tmp_path / "new"
    assert seatrial("drop-episodes", robot, new, "--episodes", "1,4").returncode == 0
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
        ([0], lambda robot: cut_short(robot / TABLE.format(0, 2)), "episode_000002.parquet is not readable"),
        ([0], lambda robot: edit_info(robot, codebase_version="v3.0"), "LeRobot v3.0"),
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
    assert contents(root).keys() == contents(robot).keys()
    assert not (root / "meta/modality.json").samefile(robot / "meta/modality.json")
    write(root / "meta/stats.json", "{}")
    assert state.damage(request, record) == []


def test_a_corrupt_episode_that_is_left_out_leaves_no_gap(tmp_path, robot):
    cut_short(robot / FRONT.format(0, 1))
    cut_short(robot / TABLE.format(0, 3))
    request = request_for(tmp_path, robot, "lerobot", skip_bad_clips=True, audit=False)
    root = state.root(request, stage(request))
    assert pq.read_table(root / "data/chunk-000")["index"].to_pylist() == list(range(48))


@pytest.mark.slow
@pytest.mark.skipif(
    "LEROBOT_PYTHON" not in os.environ, reason="set LEROBOT_PYTHON to a Python with lerobot 0.3"
)
def test_the_lerobot_package_loads_a_dropped_and_transcoded_dataset(tmp_path, robot):
    assert seatrial("drop-episodes", robot, tmp_path / "dropped", "--episodes", "1,4").returncode == 0
    assert seatrial("transcode", tmp_path / "dropped", tmp_path / "new").returncode == 0
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    for result in ("dropped", "new"):
        command = [os.environ["LEROBOT_PYTHON"], "-c", LOAD, robot, tmp_path / result]
        assert json.loads(subprocess.check_output(command, env=offline)) == [3, 48, [47]]
