"""What is done again after each thing that can happen to a staged dataset."""

import os
import shutil
import subprocess
import sys

import pytest

from seatrial.datasets import staging, state
from seatrial.datasets.source import manifest, snapshot
from seatrial.datasets.source.survey import identity
from seatrial.errors import InputError
from tests.datasets.builders import contents, make_tree, request_for, stage, write
from tests.video.clips import cut_short, make_clip


@pytest.fixture
def staged(tmp_path, source, capsys):
    request = request_for(tmp_path, source)
    assert state.known(request) is None
    record = stage(request)
    assert "transcoded 6 clips, reused 0" in capsys.readouterr().out
    return request, record


def flip_a_byte(path):
    """Keeps the size, and puts the modification time back."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_touching_every_file_changes_nothing_and_is_hashed_once(tmp_path, staged, monkeypatch):
    request, record = staged
    for path in tmp_path.rglob("*"):
        path.touch()
    before, lookup = contents(request.records), state.look_up(request)
    assert (lookup.record, state.damage(request, record), contents(request.records)) == (record, [], before)
    lookup.store()
    monkeypatch.delattr(manifest.Manifest, "load")
    assert (state.known(request), state.damage(request, record)) == (record, [])


def test_moving_the_cache_the_source_and_the_results_changes_nothing(tmp_path, staged):
    _, record = staged
    for name in ("cache", "source", "records"):
        shutil.copytree(tmp_path / name, tmp_path / "moved" / name, copy_function=shutil.copy)
        shutil.rmtree(tmp_path / name)
    moved = request_for(tmp_path / "moved", tmp_path / "moved/source")
    assert (state.known(moved), state.damage(moved, record)) == (record, [])


def test_after_a_wipe_the_dataset_is_known_and_comes_back_the_same(staged):
    request, record = staged
    before = contents(state.root(request, record))
    shutil.rmtree(request.cache)
    assert state.known(request) == record
    assert state.damage(request, record) == [f"{state.root(request, record)} is not staged"]
    assert state.bytes_needed(request) == 2 * record.size  # the store and the tree
    assert (stage(request), contents(state.root(request, record))) == (record, before)


@pytest.mark.parametrize(
    ("harm", "said"),
    [(os.unlink, "is missing"), (cut_short, "bytes in place of"), (flip_a_byte, "was altered")],
)
def test_one_harmed_clip_is_repaired_alone_from_the_store(staged, capsys, harm, said):
    request, record = staged
    root = state.root(request, record)
    before = contents(root)
    harm(root / "video/front/b.mp4")
    [fault] = state.damage(request, record)
    assert "video/front/b.mp4" in fault and said in fault
    assert stage(request) == record
    printed = capsys.readouterr().out
    assert "0 videos to do" in printed and "wrote 1 file\n" in printed
    assert (contents(root), state.damage(request, record)) == (before, [])


def test_a_stray_clip_in_the_tree_is_damage_and_is_removed(staged):
    request, record = staged
    stray = make_clip(state.root(request, record) / "video/front/z.mp4")
    assert state.damage(request, record) == [f"{stray} does not belong there"]
    stage(request)
    assert not stray.exists()


def test_a_changed_clip_gives_a_new_tree_and_leaves_the_old_one_for_queued_jobs(source, staged, capsys):
    request, old = staged
    before = contents(state.root(request, old))
    make_clip(source / "video/front/b.mp4", seed=99)
    assert state.known(request) is None
    new = stage(request)
    assert "transcoded 1 clip, reused 5" in capsys.readouterr().out
    assert new.digest != old.digest
    assert (contents(state.root(request, old)), state.damage(request, old)) == (before, [])


@pytest.mark.parametrize("file", ["video/front/a.mp4", "caption/front/a.txt"])
def test_an_edit_that_keeps_size_and_time_is_seen(source, staged, file):
    flip_a_byte(source / file)
    assert state.known(staged[0]) is None


def test_identity_follows_content_settings_and_nothing_else(tmp_path, source, staged):
    digest = staged[1].digest
    write(source / "notes.txt", "stray")
    assert stage(request_for(tmp_path, source, shard_size=1, audit=False)).digest == digest
    assert stage(request_for(tmp_path / "other", make_tree(tmp_path / "copy"))).digest == digest
    assert state.known(request_for(tmp_path, source, audit=False, crf=20)) is None
    assert stage(request_for(tmp_path, source, crf=20)).digest != digest
    write(source / "caption/front/a.txt", "Another caption.")
    assert stage(request_for(tmp_path, source)).digest != digest


def test_a_store_that_was_harmed_through_a_hard_link_is_repaired(tmp_path, source, capsys):
    request = request_for(tmp_path, source, hard_links=True)
    root = state.root(request, stage(request))
    before = contents(root)
    flip_a_byte(root / "video/front/b.mp4")
    stage(request)
    assert "transcoded 1 clip, reused 5" in capsys.readouterr().out and contents(root) == before


def test_a_video_that_rotted_in_the_store_is_never_staged(staged):
    request, record = staged
    root = state.root(request, record)
    before = contents(root)
    shutil.rmtree(root)
    flip_a_byte(next(request.cache.glob("store/videos/*/*")))
    with pytest.raises(InputError, match="changed while it was being copied"):
        stage(request)
    assert state.damage(request, record)
    assert (stage(request), contents(root)) == (record, before)


def test_a_hub_source_is_known_by_its_id_while_its_folder_is_gone(tmp_path, source):
    request = request_for(tmp_path, source).model_copy(update={"source_id": "one"})
    record = stage(request)
    shutil.rmtree(source)
    assert state.known(request) == record
    assert state.known(request.model_copy(update={"source_id": "two"})) is None


def test_a_source_edited_while_its_shard_waits_is_not_staged_under_the_old_digest(tmp_path, source, capsys):
    request, clip = request_for(tmp_path, source), source / "video/front/a.mp4"
    original = clip.read_bytes()
    staging.prepare(request, 1)
    make_clip(clip, seed=99)
    staging.transcode_shard(request, 0, 1)
    assert "changed meanwhile 1" in capsys.readouterr().out
    clip.write_bytes(original)
    with pytest.raises(InputError, match=r"a\.mp4 is not transcoded"):
        staging.finish(request, 1)


def test_the_estimate_covers_what_staging_writes(tmp_path, source):
    request = request_for(tmp_path, generate={"clips": 2})
    estimate = state.bytes_needed(request)
    assert estimate / 10 < stage(request).size < estimate
    assert state.bytes_needed(request) == 0
    assert state.bytes_needed(request_for(tmp_path, source)) > 6 * 12 * 64 * 64 / 4


@pytest.mark.parametrize("layout", ["files", "camera_tree"])
def test_the_estimate_counts_copies_but_not_hard_links(tmp_path, source, layout):
    copying, linking = (
        request_for(tmp_path, source, layout, transcode=False, hard_links=links) for links in (False, True)
    )
    size = sum(path.stat().st_size for path in source.rglob("*.*"))
    assert state.bytes_needed(copying) == size > 100 * state.bytes_needed(linking)
    stage(linking)
    assert (state.bytes_needed(copying), state.bytes_needed(linking)) == (size, 0)


def test_the_state_checks_import_nothing_heavy():
    code = "import sys, seatrial.datasets.state; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"av", "numpy", "pandas", "pyarrow", "rich", "PIL"} & set(loaded)


@pytest.mark.parametrize(
    "change",
    [
        *(lambda source, name=name: flip_a_byte(source / f"video/front/{name}.mp4") for name in "ac"),
        lambda source: make_tree(source, "d"),
        lambda source: make_tree(source, "a", camera="rear"),
        lambda source: (source / "hdmap/front/b.mp4").unlink(),
    ],
)
def test_the_quick_look_at_a_large_source_sees_every_change(source, staged, monkeypatch, change):
    request, record = staged
    monkeypatch.setattr(snapshot, "FILES_AT_ONCE", 2)
    state.look_up(request).store()
    with monkeypatch.context() as patch:
        patch.setattr(state, "scan", None)
        assert state.known(request) == record
    change(source)
    assert state.known(request) is None


def test_a_lerobot_dataset_has_the_digests_that_format_1_gave_it(tmp_path, v2, monkeypatch):
    """Each file's path stands in for its hash, which would depend on the encoder's version."""

    def by_paths(request, survey, selection):
        paths = manifest.Manifest({}, {path: path for path in survey.manifest.digests})
        return identity(request, survey._replace(manifest=paths), selection)

    monkeypatch.setattr(staging, "identity", by_paths)
    record = stage(request_for(tmp_path, v2, "lerobot", {"version": "v2.1", "loader": "groot"}))
    assert (record.settings_digest[:16], record.digest[:16]) == ("383c7bccc980d1d7", "c2304442f4f85a90")
