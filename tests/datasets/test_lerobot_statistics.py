"""Statistics and feature types that would mislead a trainer: what the audit says, and what a copy has."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from seatrial.datasets.layouts.lerobot import columns, contradictions, scaling
from seatrial.datasets.layouts.lerobot.metadata import Dataset
from tests.datasets.builders import audit_of, contents, in_process, write
from tests.datasets.robots import (
    CAMERA,
    V3_EPISODES,
    V3_TABLE,
    all_rows,
    edit_json,
    edit_lines,
    edit_table,
    expected,
    load,
    read_lines,
    stats_of,
    table,
    true_stats,
)
from tests.video.clips import picture

STATS, EPISODE_STATS = "meta/stats.json", "meta/episodes_stats.jsonl"
TRUE = true_stats(all_rows(), quantiles=True)


def colours(*values):
    return [[[value]] for value in values * (3 // len(values))]


def totals(key, **measures):
    """A measure of None is removed."""

    def change(stats):
        stats[key] = {name: own for name, own in (stats[key] | measures).items() if own is not None}

    return lambda root: edit_json(root / STATS, change)


def episodes(key, only=None, **measures):
    def change(lines):
        for line in lines if only is None else [lines[only]]:
            stats = line["stats"]
            stats[key] = {name: own for name, own in (stats[key] | measures).items() if own is not None}
        return lines

    return lambda root: edit_lines(root / EPISODE_STATS, change)


def remarks_of(root):
    audit = audit_of(root)
    return [finding["reason"] for finding in audit["findings"]], audit["notes"]


def transcoded(tmp_path, root, *options):
    result = in_process("transcode", root, tmp_path / "copy", "--cores", 1, *options)
    assert result.returncode == 0, result.stderr
    return tmp_path / "copy", result.stderr


IN_DEGREES = {name: np.degrees(values).tolist() for name, values in TRUE["action"].items() if name != "count"}
NOTED = {
    "no quantiles": ("v3", totals("action", q01=None, q99=None), "lacks the quantiles q01, q99 of action"),
    "no feature": ("v3", lambda r: edit_json(r / STATS, lambda s: s.pop("action")), "statistics min, max"),
    "averaged quantiles": ("v3", totals("action", q01=[6, 0, 3], q99=[10, 3, 9]), "q01 and q99 of arm"),
    "stale max": ("v3", totals("action", max=[4, 3, 9]), "max of arm is given as 4, and the rows have 15"),
    "camera's std": ("v3", totals(CAMERA, std=colours(0.006)), "std of red is given as 0.006"),
    "camera's mean": ("v3", totals(CAMERA, mean=colours(0.45, 0.45, 0.7)), "mean of blue is given as 0.7"),
    "levels up to 255": ("v2", episodes(CAMERA, only=1, mean=colours(110), std=colours(30)), "std of red"),
    "one episode": (
        "v2",
        episodes("action", only=2, mean=[12, 0.75, 7.5]),
        "episode_000002, the mean of arm",
    ),
    "one episode of v3.0": (
        "v3",
        lambda r: edit_table(r / V3_EPISODES, **{f"stats/{CAMERA}/mean": [colours(0.9)] * 3}),
        f"{CAMERA} in meta/episodes do not fit",
    ),
}
FOUND = {
    "another unit": ("v3", totals("action", **IN_DEGREES), "statistics of action are not those of the data"),
    "std of 0": ("v3", totals("action", std=[4.6, 0, 2]), "std of wrist is given as 0"),
    "negative std": ("v3", totals("action", std=[-4.6, 1, 2]), "std of action is negative"),
    "NaN quantile": ("v3", totals("action", q01=[0, np.nan, 3]), "action hold NaN"),
    "NaN for a camera": ("v3", totals(CAMERA, std=colours(np.nan)), f"{CAMERA} hold NaN"),
    "episodes of another dataset": ("v2", episodes("action", mean=[90, 90, 90]), "not those of the data"),
    "no count": ("v2", episodes("action", only=1, count=None), "action has no count"),
    "flat colours": (
        "v2",
        episodes(CAMERA, only=0, min=[0] * 3, max=[1] * 3, mean=[0.4] * 3, std=[0.1] * 3),
        "not (3, 1, 1)",
    ),
}


@pytest.mark.parametrize("name", NOTED | FOUND)
def test_unsound_statistics_are_named_and_a_copy_has_true_ones(tmp_path, request, name):
    version, harm, words = (NOTED | FOUND)[name]
    root = request.getfixturevalue(version)
    harm(root)
    findings, notes = remarks_of(root)
    [remark] = findings + notes
    assert words in remark and bool(findings) == (name in FOUND)
    copy, said = transcoded(tmp_path, root)
    assert words in said and remarks_of(copy) == ([], [])
    if version == "v3":
        assert stats_of(copy)["action"]["q99"] == pytest.approx(TRUE["action"]["q99"])
        assert np.allclose(stats_of(copy)[CAMERA]["std"], TRUE[CAMERA]["std"], atol=0.02)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: None,
        totals(CAMERA, mean=colours(0.485, 0.456, 0.406), std=colours(0.229, 0.224, 0.225)),
        totals("action", q01=TRUE["action"]["min"], q99=TRUE["action"]["max"]),
        totals("action", min=[-5, -1, 0], max=[20, 4, 10]),
    ],
    ids=["measured", "ImageNet's", "quantiles as bounds", "joint limits"],
)
def test_sound_statistics_get_no_remark_and_are_copied_as_they_are(tmp_path, v3, change):
    change(v3)
    assert remarks_of(v3) == ([], [])
    assert contents(transcoded(tmp_path, v3)[0])[STATS] == contents(v3)[STATS]


def test_statistics_of_relative_actions_are_kept(tmp_path, v3):
    totals("action", mean=[0, 0, 0], std=[0.1, 0.1, 0.1], count=[160])(v3)
    assert audit_of(v3)["findings"] == []
    assert in_process("drop-episodes", v3, tmp_path / "new", "--episodes", "0").returncode == 0
    assert stats_of(tmp_path / "new")["action"] == stats_of(v3)["action"]


def test_a_copy_gets_a_cameras_missing_statistics(tmp_path, v2):
    (v2 / EPISODE_STATS).unlink()
    [first, *_] = read_lines(transcoded(tmp_path, v2)[0] / EPISODE_STATS)
    assert np.allclose(first["stats"][CAMERA]["mean"], TRUE[CAMERA]["mean"], atol=0.02)


def test_pictures_in_the_tables_are_measured_too(tmp_path, v3):
    def png(number):
        Image.fromarray(picture(number)).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": ""}

    key = "observation.image"
    edit_table(v3 / V3_TABLE, **{key: [png(number) for number in range(16)]})
    feature = {"dtype": "image", "shape": [64, 64, 3]}
    edit_json(v3 / "meta/info.json", lambda info: info["features"].update({key: feature}))
    edit_json(v3 / STATS, lambda stats: stats.update({key: TRUE[CAMERA] | {"std": colours(0)}}))
    [note] = audit_of(v3)["notes"]
    assert f"{key} in {STATS}" in note
    assert np.allclose(stats_of(transcoded(tmp_path, v3)[0])[key]["std"], TRUE[CAMERA]["std"])


def test_a_feature_with_two_axes_gets_statistics_that_fit_its_tensors(tmp_path, v3):
    edit_table(v3 / V3_TABLE, touch=[[[n, 0.5], [1.0, -n], [2.0, 3.0]] for n in range(16)])
    feature = {"dtype": "float32", "shape": [3, 2]}
    edit_json(v3 / "meta/info.json", lambda info: info["features"].update(touch=feature))
    edit_json(v3 / STATS, lambda stats: stats.update(touch={"mean": [3.5, -1.3], "std": [3.9, 5.2]}))
    assert audit_of(v3)["findings"] == []
    assert stats_of(transcoded(tmp_path, v3)[0])["touch"]["max"] == [[15, 0.5], [1, 0], [2, 3]]


TIME = np.arange(1000)
WAVE, NOISE = np.sin(TIME / 30), np.random.RandomState(0).uniform(-1, 1, len(TIME))


def column_of(*joints, stride=1):
    values = np.float32(joints).T.astype(float)
    parts = enumerate(np.split(values, 4))
    return columns.Column(
        len(joints), {n: columns.packed_summary(own, len(joints), n, stride) for n, own in parts}
    )


@pytest.mark.parametrize(
    ("joint", "others", "words"),
    [
        (1.569 + 5e-4 * NOISE, WAVE, "only jitter: joint 2 by 0.001 about 1.569"),
        (90 + 0.088 * (NOISE > 0.9), 60 * WAVE, "only jitter"),
        (2e-3 * NOISE, WAVE, "only jitter"),
        (1.569 + 3e-3 * WAVE, WAVE, "only jitter"),
        (1.569 + 5e-4 * NOISE, 0.5 + 1e-4 * NOISE, "only jitter"),
        (0 * WAVE + 0.5, WAVE, "constant in all episodes: joint 2 at 0.5"),
        (1.0 * (TIME > 995), WAVE, "one value in 98% of the rows: joint 2"),
        (0.02 + 0.02 * WAVE, 90 * WAVE, None),
        (0.04 * (WAVE > 0), 90 * WAVE, None),
        (1e-3 * NOISE, 2e-3 * NOISE, None),
        (1.569 + 0.05 * WAVE, WAVE, None),
    ],
)
def test_a_joint_that_hardly_moves_is_told_from_one_in_small_units(tmp_path, joint, others, words):
    dataset = Dataset(tmp_path, {"features": {}}, [], None)
    notes = list(scaling.notes(dataset, {"action": column_of(others, -others, joint)}))
    assert len(notes) == bool(words) and all(words in note for note in notes)


def test_a_jittering_joint_is_a_note_of_the_audit(v2):
    (v2 / EPISODE_STATS).unlink()
    for episode in range(3):
        jitter = [np.float32([n, 1.569 + 5e-4 * (-1) ** n, -n]) for n in range(7)]
        edit_table(v2 / table(episode), action=lambda frame, jitter=jitter: jitter[: len(frame)])
    findings, notes = remarks_of(v2)
    assert not findings and "only jitter: wrist by 0.001" in notes[-1]


def test_a_std_that_lost_its_digits_in_float32_is_no_contradiction():
    joints = np.float32([180 + 0.05 * WAVE, WAVE])
    column, mean = column_of(*joints, stride=7), joints.mean(axis=1)
    stored = {"mean": mean, "std": np.sqrt(np.maximum(0, (joints**2).mean(axis=1) - mean**2))}
    assert abs(stored["std"][0] / column.total["std"][0] - 1) > contradictions.CLOSE_SHARE
    assert contradictions.with_rows(stored, column.total, ["a", "b"], column.sample) is None


LIST = {"feature": {"dtype": "float32", "_type": "Value"}, "length": 3, "_type": "List"}
SEQUENCE = LIST | {"_type": "Sequence"}


@pytest.mark.parametrize(
    ("stated", "words", "kept"),
    [
        ({"action": LIST}, "feature type List", {"action": SEQUENCE}),
        ({"action": LIST | {"feature": LIST}}, "List", {"action": SEQUENCE | {"feature": SEQUENCE}}),
        ({"action": SEQUENCE, "notes": {"_type": "Json"}}, "feature type Json", {"action": SEQUENCE}),
        (None, "not JSON", {}),
    ],
)
def test_a_v2_copy_names_only_feature_types_that_datasets_3_knows(tmp_path, v2, stated, words, kept):
    text = json.dumps({"info": {"features": stated}}, separators=(",", ":")) if stated else "{cut"
    pq.write_table(pq.read_table(v2 / table(1)).replace_schema_metadata({"huggingface": text}), v2 / table(1))
    findings, [note] = remarks_of(v2)
    assert not findings and words in note and "episode_000001" in note
    copy, _ = transcoded(tmp_path, v2)
    assert json.loads(pq.read_schema(copy / table(1)).metadata[b"huggingface"]) == {
        "info": {"features": kept}
    }
    assert load(copy) == expected(0, 1, 2) and contents(copy)[table(0)] == contents(v2)[table(0)]


def test_list_is_the_right_type_in_v3_and_is_renamed_on_the_way_to_v2(tmp_path, v3):
    stated = {"huggingface": json.dumps({"info": {"features": {"action": LIST}}})}
    sink = pa.BufferOutputStream()
    pq.write_table(pq.read_table(v3 / V3_TABLE).replace_schema_metadata(stated), sink)
    write(v3 / V3_TABLE, bytes(sink.getvalue()))
    assert remarks_of(v3) == ([], [])
    copy, _ = transcoded(tmp_path, v3, "--lerobot-version", "v2.1")
    assert b'"Sequence"' in pq.read_schema(copy / table(0)).metadata[b"huggingface"]


def test_a_conversion_says_which_columns_v3_cannot_hold(tmp_path, v2):
    for episode in range(3):
        edit_table(v2 / table(episode), operator="left")
    copy, said = transcoded(tmp_path, v2, "--lerobot-version", "v3.0")
    assert "leaves out operator" in said and "operator" not in pq.read_schema(copy / V3_TABLE).names
