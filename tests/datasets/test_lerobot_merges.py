"""What a bad merge leaves in v3.0: wrong video offsets, wrong file numbers, and NaN for an index."""

import numpy as np
import pandas as pd
import pytest

from seatrial.datasets import state
from tests.datasets.builders import audit_of, in_process, request_for, stage
from tests.datasets.robots import (
    CAMERA,
    FPS,
    V3_EPISODES,
    V3_TABLE,
    V3_VIDEO,
    edit_lines,
    edit_table,
    expected,
    load,
)
from tests.video.clips import make_clip, picture

ZERO, ONE, TWO = (f"episode_00000{number}" for number in range(3))
FROM, TO, FILE = (f"videos/{CAMERA}/{name}" for name in ("from_timestamp", "to_timestamp", "file_index"))


def film(root, *files):
    """Write the camera's videos, each with the pictures of these rows."""
    for number, rows in enumerate(files):
        path = root / V3_VIDEO.replace("file-000", f"file-{number:03d}")
        make_clip(path, "libx264", images=[picture(row) for row in rows], rate=FPS)


def place(root, files, frames):
    starts = np.array(frames) / FPS
    edit_table(root / V3_EPISODES, **{FILE: files, FROM: starts, TO: starts + np.array([5, 7, 4]) / FPS})


def staged(tmp_path, root, **settings):
    request = request_for(tmp_path, root, "lerobot", {"version": "v3.0"}, audit=False, **settings)
    return state.root(request, stage(request, cores=1))


@pytest.mark.parametrize(
    ("files", "frames", "wrong"),
    [
        ([0, 1, 1], [0, 5, 12], {ONE, TWO}),
        ([0, 1, 1], [0, 0, 0], {TWO}),
        ([0, 1, 1], [0, 0, 900], {TWO}),
        ([0, 0, 0], [0, 5, 12], {ONE, TWO}),
        ([1, 1, 1], [0, 0, 7], {ZERO}),
        ([1, 2, 2], [0, 0, 7], {ZERO, ONE, TWO}),
    ],
    ids=["offsets run on", "offset reset", "past the end", "first file", "last file", "file numbers run on"],
)
def test_wrong_places_are_the_metadatas_fault_and_a_copy_has_the_true_ones(
    tmp_path, v3, files, frames, wrong
):
    film(v3, range(5), range(5, 16))
    place(v3, files, frames)
    findings = audit_of(v3)["findings"]
    assert [(each["clip"], each["kind"]) for each in findings] == [(n, "bad_metadata") for n in sorted(wrong)]
    assert all(each["repaired"] and "meta/episodes" in each["remedy"] for each in findings)
    assert in_process("transcode", v3, tmp_path / "copy", "--cores", 1).returncode == 0
    assert load(tmp_path / "copy") == load(staged(tmp_path, v3)) == expected(0, 1, 2)


@pytest.mark.parametrize(
    ("frames", "wrong"), [([0, 5, 900], {TWO}), ([0, 5, 15], {TWO}), ([0, 5, 0], {ZERO, TWO})]
)
def test_a_place_that_cannot_be_worked_out_leaves_the_episode_out(v3, frames, wrong):
    film(v3, range(18))  # two frames belong to no episode
    place(v3, [0, 0, 0], frames)
    findings = audit_of(v3)["findings"]
    assert {each["clip"] for each in findings} == wrong
    assert all(
        each["left_out"] and each["remedy"].startswith("Correct its from_timestamp") for each in findings
    )


def test_episodes_in_another_order_are_never_moved(v3):
    film(v3, [*range(5, 12), *range(5), *range(12, 16)])
    place(v3, [0, 0, 0], [7, 0, 12])
    assert audit_of(v3)["findings"] == []
    place(v3, [0, 0, 0], [7, 0, 900])
    assert [(each["clip"], each["left_out"]) for each in audit_of(v3)["findings"]] == [(TWO, True)]


def blank(file, column, row):
    edit_table(file, **{column: lambda frame: frame[column].where(frame.index != row)})


@pytest.mark.parametrize(
    ("file", "column", "row"),
    [
        *((V3_EPISODES, name, 1) for name in ("episode_index", "length", "dataset_to_index", FILE, FROM, TO)),
        (V3_EPISODES, "data/chunk_index", 1),
        *((V3_TABLE, name, 5) for name in ("episode_index", "frame_index", "index")),
    ],
)
def test_nan_for_an_index_names_its_episode_and_column_and_is_repaired(tmp_path, v3, file, column, row):
    blank(v3 / file, column, row)
    [finding] = audit_of(v3)["findings"]
    assert finding["clip"] == ONE and f"its {column} " in finding["reason"] and "NaN" in finding["reason"]
    copy = staged(tmp_path, v3, transcode=False)
    assert load(copy) == expected(0, 1, 2)
    assert pd.read_parquet(copy / file)[column].dtype == (float if column in (FROM, TO) else int)


def test_an_episode_whose_start_is_nan_and_cannot_be_worked_out_is_left_out(tmp_path, v3):
    film(v3, range(18))
    blank(v3 / V3_EPISODES, FROM, 0)
    [finding] = audit_of(v3)["findings"]
    assert (finding["clip"], finding["left_out"], finding["repaired"]) == (ZERO, True, False)
    assert load(staged(tmp_path, v3, skip_bad_clips=True)) == expected(1, 2)


def test_nan_for_a_task_or_in_v2s_list_is_named(v2, v3):
    blank(v3 / V3_TABLE, "task_index", 6)
    [finding] = audit_of(v3)["findings"]
    assert (finding["clip"], finding["reason"]) == (ONE, "its task_index NaN is not among the tasks")
    edit_lines(v2 / "meta/episodes.jsonl", lambda lines: [*lines[:2], lines[2] | {"length": float("nan")}])
    assert [each["reason"] for each in audit_of(v2)["findings"]] == [f"the length of {TWO} is NaN"]
