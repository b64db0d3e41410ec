"""Each fault of a LeRobot dataset: what the audit says, and what staging makes of it."""

from fractions import Fraction

import numpy as np
import pytest

from seatrial.datasets import state
from seatrial.errors import InputError
from tests.datasets.builders import POINTER, audit_of, contents, request_for, stage, write
from tests.datasets.robots import (
    CAMERA,
    V3_EPISODES,
    V3_TABLE,
    V3_VIDEO,
    edit_info,
    edit_json,
    edit_lines,
    edit_table,
    expected,
    film,
    info_of,
    load,
    table,
    video,
)
from tests.video.clips import cut_short, make_clip

ONE, TWO = "episode_000001", "episode_000002"
INFO, MODALITY, EPISODES, TASKS = (
    f"meta/{n}" for n in ("info.json", "modality.json", "episodes.jsonl", "tasks.jsonl")
)
FROM = f"videos/{CAMERA}/from_timestamp"


def rows(change=lambda frame: frame, **columns):
    return lambda root: edit_table(root / table(1), change, **columns)


def listed(**columns):
    return lambda root: edit_table(root / V3_EPISODES, **columns)


def text(path, change):
    return lambda root: write(root / path, change((root / path).read_text()))


def modality(**sections):
    return lambda root: edit_json(root / MODALITY, lambda found: found.update(sections))


def camera(**stated):
    return lambda root: edit_json(root / INFO, lambda info: info["features"][CAMERA].update(stated))


REPAIRED = {
    "clock timestamps": ("v2", rows(timestamp=np.float32(np.arange(7) / 29)), ONE, "timestamps"),
    "rows of another episode": ("v2", rows(episode_index=0), ONE, "bad_index"),
    "index from 0": ("v2", rows(index=range(7)), ONE, "bad_index"),
    "frame_index counts on": ("v2", rows(frame_index=range(5, 12)), ONE, "bad_index"),
    "no timestamps": ("v2", rows(lambda frame: frame.drop(columns="timestamp")), ONE, "bad_columns"),
    "frames that jitter": (
        "v2",
        lambda r: film(r, 1, rate=300, times=[0, 11, 19, 30, 42, 50, 60]),
        ONE,
        "timestamps",
    ),
    "29.97 for 30": (
        "v2",
        lambda r: film(r, 1, rate=Fraction(30000, 1001), options={"g": "1"}),
        ONE,
        "rate_mismatch",
    ),
    "wrong length": (
        "v2",
        text(EPISODES, lambda t: t.replace('"length": 7', '"length": 8')),
        ONE,
        "frame_mismatch",
    ),
    "listed twice": (
        "v2",
        lambda r: edit_lines(r / EPISODES, lambda found: found + found[2:]),
        TWO,
        "numbering",
    ),
    "stray table": (
        "v2",
        lambda r: write(r / table(7), (r / table(0)).read_bytes()),
        "episode_000007",
        "unlisted",
    ),
    "totals": ("v2", lambda r: edit_info(r, total_frames=99), INFO, "totals"),
    "blank line": ("v2", text(TASKS, lambda t: f"{t}\n"), TASKS, "strict_json"),
    "NaN in the statistics": (
        "v2",
        text("meta/episodes_stats.jsonl", lambda t: t.replace('"mean": [8.0', '"mean": [NaN')),
        ONE,
        "bad_metadata",
    ),
    "byte order mark": ("v2", text(MODALITY, lambda t: f"\ufeff{t}"), MODALITY, "strict_json"),
    "labels after a merge": (
        "v3",
        lambda r: edit_table(r / V3_TABLE, episode_index=[0] * 5 + [1] * 11),
        TWO,
        "bad_index",
    ),
    "row ranges": ("v3", listed(dataset_from_index=[0, 5, 0]), TWO, "bad_index"),
    "wrong table": ("v3", listed(**{"data/file_index": [0, 0, 1]}), TWO, "bad_index"),
    "NaN index": ("v2", rows(index=[5, 6, np.nan, 8, 9, 10, 11]), ONE, "bad_index"),
    "a column that is no feature": ("v3", lambda r: edit_table(r / V3_TABLE, note=1), INFO, "bad_columns"),
    "files numbered by floats": ("v3", listed(**{"data/file_index": 0.0}), "meta/episodes", "bad_index"),
    "drift": ("v3", listed(**{FROM: [0, 5 / 30 + 0.004, 12 / 30]}), ONE, "timestamps"),
    "tasks as a column": (
        "v3",
        lambda r: edit_table(r / "meta/tasks.parquet", lambda f: f.reset_index(names="task")),
        "meta/tasks.parquet",
        "bad_metadata",
    ),
}
FATAL = {
    "short video": ("v2", lambda r: film(r, 1, frames=6), ONE, "frame_mismatch"),
    "another rate": ("v2", lambda r: film(r, 1, rate=25), ONE, "rate_mismatch"),
    "dropped frames": ("v2", lambda r: film(r, 1, times=[0, 1, 2, 5, 6, 7, 8]), ONE, "timestamps"),
    "another size": ("v2", lambda r: film(r, 1, size=(96, 64)), ONE, "size_mismatch"),
    "unknown task": ("v2", rows(task_index=9), ONE, "bad_task"),
    "no action": ("v2", rows(lambda frame: frame.drop(columns="action")), ONE, "bad_columns"),
    "fewer joints": ("v2", rows(action=[np.float32([n, n]) for n in range(7)]), ONE, "bad_values"),
    "no footer": ("v2", lambda r: cut_short(r / table(1)), ONE, "undecodable"),
    "pointer": ("v2", lambda r: write(r / table(1), POINTER), ONE, "undecodable"),
    "video ends early": (
        "v3",
        lambda r: make_clip(r / V3_VIDEO, "libx264", frames=14, rate=30),
        TWO,
        "frame_mismatch",
    ),
    "rows are gone": ("v3", lambda r: edit_table(r / V3_TABLE, lambda frame: frame[:12]), TWO, "undecodable"),
}
REPORTED = {
    "long video": ("v2", lambda r: film(r, 1, frames=8), ONE, "frame_mismatch"),
    "another episode's task": ("v2", rows(task_index=0), ONE, "bad_task"),
    "slice beyond the joints": ("v2", modality(state={"arm": {"start": 0, "end": 4}}), MODALITY, "modality"),
    "absent annotation": ("v2", modality(annotation={"human.note": {}}), MODALITY, "modality"),
    "camera's own rate": ("v2", camera(info={"video.fps": 25}), INFO, "rate_mismatch"),
    "no tasks": ("v2", lambda r: (r / TASKS).unlink(), TASKS, "bad_metadata"),
    "stale statistics": (
        "v3",
        lambda r: write(r / "meta/stats.json", '{"action": {"mean": [0]}}'),
        "meta/stats.json",
        "bad_metadata",
    ),
    "pointer for masks": ("v2", lambda r: write(r / "masks/a.npz", POINTER), "masks/a.npz", "undecodable"),
    "pointer for info": ("v2", lambda r: write(r / INFO, POINTER), INFO, "lfs_pointer"),
    "v2.1 that says v3.0": ("v2", lambda r: edit_info(r, codebase_version="v3.0"), INFO, "bad_metadata"),
    "v3.0 that says v2.1": ("v3", lambda r: edit_info(r, codebase_version="v2.1"), INFO, "bad_metadata"),
    "unfinished episodes": ("v3", lambda r: cut_short(r / V3_EPISODES), V3_EPISODES, "undecodable"),
}


@pytest.fixture
def harmed(request):
    def harmed(version, harm, clip, kind):
        root = request.getfixturevalue(version)
        harm(root)
        findings = audit_of(root)["findings"]
        assert {finding["clip"] for finding in findings} - {INFO} <= {clip}, findings
        [finding] = [finding for finding in findings if (finding["clip"], finding["kind"]) == (clip, kind)]
        assert finding["remedy"]
        return root, finding

    return harmed


def staged(tmp_path, root, loader="lerobot", version="v2.1", **settings):
    request = request_for(
        tmp_path, root, "lerobot", {"loader": loader, "version": version}, audit=False, **settings
    )
    return state.root(request, stage(request, cores=1))


@pytest.mark.parametrize("name", REPAIRED)
def test_a_fault_with_one_right_repair_is_found_and_repaired_in_the_copy(tmp_path, harmed, name):
    root, finding = harmed(*REPAIRED[name])
    before, version = contents(root), info_of(root)["codebase_version"]
    copy = staged(tmp_path, root, version=version, transcode=version == "v2.1")
    assert finding["repaired"] and load(copy) == expected(0, 1, 2)
    assert (audit_of(copy)["findings"], contents(root)) == ([], before)


@pytest.mark.parametrize("name", FATAL)
def test_an_episode_that_the_loader_would_fail_on_stops_staging_or_is_left_out(tmp_path, harmed, name):
    root, finding = harmed(*FATAL[name])
    with pytest.raises(InputError, match=r"(?s)1 corrupt clip.*(episode_00000|file-000)"):
        staged(tmp_path, root)
    kept = (0, 2) if finding["clip"] == ONE else (0, 1)
    assert load(staged(tmp_path, root, skip_bad_clips=True)) == expected(*kept)


@pytest.mark.parametrize("name", REPORTED)
def test_other_faults_are_named(harmed, name):
    assert not harmed(*REPORTED[name])[1]["left_out"]


def test_groot_takes_frames_by_number_so_a_wrong_rate_does_not_stop_it(tmp_path, v2):
    film(v2, 1, rate=25)
    assert info_of(staged(tmp_path, v2, loader="groot"))["total_episodes"] == 3


def test_a_modality_that_names_no_real_camera_stops_groot_alone(tmp_path, v2):
    modality(video={"side": {}})(v2)
    with pytest.raises(InputError, match=r"video\.side names observation\.images\.side.*it has"):
        staged(tmp_path, v2, loader="groot")
    assert load(staged(tmp_path, v2)) == expected(0, 1, 2)


def test_rows_out_of_order_are_not_given_the_times_of_other_frames(v2):
    rows(lambda frame: frame[::-1])(v2)
    found = {(finding["kind"], finding["repaired"]) for finding in audit_of(v2)["findings"]}
    assert {("timestamps", False), ("bad_index", False)} <= found


def test_a_gap_in_the_numbering_is_closed_and_masks_follow_their_episode(tmp_path, v2):
    for path in (table(1), video(1)):
        (v2 / path).unlink()
    edit_lines(v2 / EPISODES, lambda found: found[::2])
    write(v2 / "masks/chunk-000/episode_000002_masks.npz", "of the last")
    assert (TWO, "numbering") in {(finding["clip"], finding["kind"]) for finding in audit_of(v2)["findings"]}
    copy = staged(tmp_path, v2)
    assert load(copy) == expected(0, 2)
    assert (copy / "masks/chunk-000/episode_000001_masks.npz").read_text() == "of the last"


def test_a_size_that_is_misstated_for_all_episodes_is_corrected(tmp_path, v2):
    camera(shape=[3, 48, 80])(v2)
    assert [finding["kind"] for finding in audit_of(v2)["findings"]] == ["size_mismatch"] * 3
    assert info_of(staged(tmp_path, v2))["features"][CAMERA]["shape"] == [3, 64, 64]


def test_what_is_harmless_is_a_note(tmp_path, v2):
    edit_json(v2 / INFO, lambda info: info["features"].update({f"{CAMERA}_old": info["features"][CAMERA]}))
    edit_info(v2, total_videos=2, total_chunks=0, splits={"train": "0:100"})
    (v2 / "meta/episodes_stats.jsonl").unlink()
    write(v2 / "meta/._info.json", bytes(20))
    for episode in range(3):
        edit_table(
            v2 / table(episode), action=lambda frame: [row * np.float32([1, 0, 1]) for row in frame.action]
        )
    audit = audit_of(v2)
    assert (audit["findings"], audit["clips"]) == ([], 3)
    for words in (
        "front_old, which has no files",
        "total_videos",
        "split",
        "no meta/episodes_stats",
        "wrist at 0",
    ):
        assert any(words in note for note in audit["notes"]), words
    assert f"{CAMERA}_old" not in info_of(staged(tmp_path, v2))["features"]
    (v2 / MODALITY).unlink()
    assert audit_of(v2)["clips"] == 0


def test_a_short_video_of_a_camera_that_groot_never_opens_does_not_stop_it(tmp_path, v2):
    edit_json(v2 / INFO, lambda info: info["features"].update({"spare": info["features"][CAMERA]}))
    for episode in range(3):
        write(v2 / video(episode, "spare"), (v2 / video(0)).read_bytes())
    assert info_of(staged(tmp_path, v2, loader="groot"))["total_episodes"] == 3
    with pytest.raises(InputError, match="spare has 5, parquet has 7"):
        staged(tmp_path, v2)
