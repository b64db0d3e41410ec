"""`seatrial audit`, and the audit that staging makes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seatrial.datasets.layouts.lerobot.metadata import Dataset
from seatrial.datasets.layouts.lerobot.motion import joint_names
from tests.datasets.builders import (
    POINTER,
    audit_of,
    contents,
    in_process,
    make_tree,
    request_for,
    seatrial,
    stage,
    write,
)
from tests.video.clips import cut_short, make_clip, picture


def audited(folder, *options):
    result = in_process("audit", folder, "--json", "--page", folder.with_name("audit.html"), *options)
    return result.returncode, json.loads(result.stdout)


def kinds(audit):
    return {(problem["clip"], problem["kind"]) for problem in audit["findings"]}


def test_each_fault_of_a_camera_tree_is_found_and_the_sound_clip_is_not_blamed(tmp_path):
    source = make_tree(tmp_path / "source", [*"abcdef", "<i>"])
    (source / "caption/front/a.txt").unlink()
    make_clip(source / "hdmap/front/b.mp4", frames=11)
    cut_short(source / "video/front/c.mp4")
    make_clip(source / "video/front/d.mp4", images=[np.zeros((64, 64, 3), np.uint8)] * 12)
    make_clip(source / "video/front/e.mp4", images=[picture(2)] * 12)
    write(source / "caption/front/<i>.txt", "\ufeff \r\n")
    before = contents(source)
    code, audit = audited(source, "--gpus", "2,8")
    expected = ("missing_partner", "frame_mismatch", "undecodable", "black", "frozen", "empty_caption")
    assert kinds(audit) == {
        (f"front/{name}", kind) for name, kind in zip([*"abcde", "<i>"], expected, strict=True)
    }
    assert (code, audit["clips_per_camera"]) == (1, {"front": 5})
    assert [shape["iterations_per_epoch"] for shape in audit["shapes"]] == [2, 0]
    page = (tmp_path / "audit.html").read_text()
    assert page.count("data:image/jpeg") == 10 and "<i>" not in page and "&lt;i&gt;" in page
    assert contents(source) == before
    request = request_for(tmp_path, source, skip_bad_clips=True)
    summary = stage(request).audit
    assert summary.counts == dict.fromkeys(expected, 1) and (request.records / summary.page).exists()


def test_a_recipe_gives_its_shapes_and_the_page_stays_out_of_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    source = make_tree(tmp_path / "source", camera="camera_front_wide_120fov")
    for clip in source.rglob("*.mp4"):
        make_clip(clip, frames=100)
    before = contents(source)
    result = seatrial("audit", ".", "--recipe", "reference", "--gpus", "1", cwd=source)
    assert result.returncode == 0 and "The audit found nothing wrong" in result.stdout
    assert "E1 on 1 GPU (DP 1): " in result.stdout
    assert contents(source) == before


def test_the_page_replaces_an_earlier_audits_but_no_file_of_the_users(tmp_path, source, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = write(tmp_path / "audit.html", "<!doctype html>precious")
    refused = in_process("audit", source, "--page", own)
    assert refused.returncode == 2 and "is not an audit's page" in refused.stderr
    for _ in range(2):
        assert in_process("audit", source).stdout.endswith("audit-2.html\n")
    assert own.read_text() == "<!doctype html>precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit-2.html", "audit.html", "source"]


def edit_episode(robot, episode, change):
    file = robot / f"data/chunk-000/episode_{episode:06d}.parquet"
    table = pq.read_table(file)
    for column in ("action", "observation.state"):
        values = change(np.array(table[column].to_pylist(), np.float32))
        table = table.slice(0, len(values))
        table = table.set_column(table.column_names.index(column), column, pa.array(list(values)))
    pq.write_table(table, file)


def test_dead_never_grasping_jumping_and_short_episodes_are_found(tmp_path, robot):
    assert audit_of(robot)["findings"] == []
    noise = np.random.RandomState(0).normal(0, 0.02, (16, 6)).astype(np.float32)
    flip = np.outer(np.arange(16) >= 9, [0, 0, 170, 0, 0, 0]).astype(np.float32)
    edit_episode(robot, 0, lambda values: values[:1] + noise)
    edit_episode(robot, 1, lambda values: values * np.float32([1, 1, 1, 1, 1, 0]))
    edit_episode(robot, 2, lambda values: values + flip)
    edit_episode(robot, 3, lambda values: values[:-1])
    _, audit = audited(robot)
    assert kinds(audit) == {
        ("episode_000000", "no_motion"),
        ("episode_000000", "no_gripper_action"),
        ("episode_000001", "no_gripper_action"),
        ("episode_000002", "joint_jump"),
        ("episode_000003", "frame_mismatch"),
    }
    assert audit["findings"][-1]["reason"].startswith("elbow_flex jumps by")
    assert (tmp_path / "audit.html").read_text().count("<svg") == 5


def test_a_limit_on_virtual_memory_costs_the_page_nothing(tmp_path, robot):
    limited = ["sh", "-c", 'ulimit -v 8388608; exec "$@"', "sh"]
    result = seatrial("audit", robot, cwd=tmp_path, prefix=limited)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "audit.html").read_text()
    assert page.count("data:image/jpeg") == 10
    assert page.count("<svg") == 5


def test_the_gripper_is_found_in_modality_json_when_joints_have_no_names(tmp_path):
    dataset = Dataset(tmp_path, {"features": {}}, [], {"action": {"gripper": {"start": 1, "end": 2}}})
    assert joint_names(dataset, "action", 2) == ["joint 0", "joint 1 (gripper)"]


def test_a_folder_without_clips_is_bad_input(tmp_path):
    results = [in_process("audit", folder) for folder in (tmp_path, tmp_path / "absent")]
    assert [result.returncode for result in results] == [2, 2]
    assert "holds no clips" in results[0].stderr and "not a folder" in results[1].stderr


def test_paired_videos_must_agree_and_json_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = make_tree(tmp_path / "source", "abcde")
    make_clip(source / "hdmap/front/a.mp4", rate=10)
    make_clip(source / "hdmap/front/b.mp4", size=(96, 64))
    make_clip(source / "hdmap/front/c.mp4", rotation=90)
    write(source / "caption/front/d.txt", POINTER), write(source / "poses.npz", POINTER)
    (source / "hdmap/front/e.mp4").unlink()
    make_clip(source / "hdmap/front/e.mkv")
    before = contents(tmp_path)
    assert kinds(audit_of(source)) == {
        ("front/a", "rate_mismatch"),
        ("front/b", "size_mismatch"),
        ("front/c", "size_mismatch"),
        ("front/d", "undecodable"),
        ("poses.npz", "lfs_pointer"),
    }
    assert contents(tmp_path) == before


def test_a_pointer_in_place_of_the_labels_is_not_taken_for_a_set_without_labels(tmp_path):
    make_clip(tmp_path / "a/a.avi"), write(tmp_path / "train.csv", POINTER)
    assert kinds(audit_of(tmp_path)) == {("train.csv", "lfs_pointer")}
