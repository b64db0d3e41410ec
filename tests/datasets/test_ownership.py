"""Staging changes only what it made, and what it made shares no writes with anything else."""

import errno
import os
import shutil
from typing import get_args

import pytest

from seatrial.config.dataset import LayoutName
from seatrial.datasets import state
from seatrial.datasets.cleaning import remove_tree, staged_trees
from seatrial.datasets.layouts.registry import LAYOUTS
from seatrial.errors import InputError
from tests.datasets.builders import contents, in_process, remove_marks, request_for, stage, write
from tests.video.clips import make_clip


def overwrite_every_file(tree):
    for path in contents(tree):
        (tree / path).write_bytes(b"the trainer's")


def test_every_name_that_a_recipe_may_give_has_a_layout():
    assert {"none", *LAYOUTS} == set(get_args(LayoutName))


@pytest.mark.parametrize(
    ("layout", "transcode"), [*((name, False) for name in LAYOUTS), ("camera_tree", True)]
)
def test_writing_to_staged_files_changes_neither_the_source_nor_the_store(
    tmp_path, source, v2, layout, transcode
):
    request = request_for(
        tmp_path, v2 if layout == "lerobot" else source, layout, transcode=transcode, audit=False
    )
    tree = state.root(request, stage(request))
    before = contents(request.source), contents(request.cache / "store")
    overwrite_every_file(tree)
    assert (contents(request.source), contents(request.cache / "store")) == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_linked_tree_of_an_earlier_release_is_not_trained_on_until_it_is_copied(tmp_path, source, link):
    request = request_for(tmp_path, source, transcode=False, audit=False)
    record = stage(request_for(tmp_path, source, transcode=False, audit=False, hard_links=True))
    tree, before = state.root(request, record), contents(source)
    (tree / "video/front/a.mp4").unlink()
    link(source / "video/front/a.mp4", tree / "video/front/a.mp4")
    remove_marks(tmp_path)
    assert state.known(request) == record and "hard links" in state.damage(request, record)[0]
    for name in ("left_out.csv", "source.jsonl"):  # in a results folder, that folder's mark covers these
        (request.records / name).unlink()
    assert (stage(request), state.root(request, record), state.damage(request, record)) == (record, tree, [])
    overwrite_every_file(tree)
    assert contents(source) == before


def test_hard_links_are_an_option_that_never_reaches_a_tree_of_copies(tmp_path, source):
    linking = request_for(tmp_path, source, "files", hard_links=True)
    record = stage(linking)
    clip = state.root(linking, record) / "video/front/a.mp4"
    assert clip.samefile(source / "video/front/a.mp4") and state.damage(linking, record) == []
    assert stage(request_for(tmp_path, source, "files")) == record
    clip.unlink()
    stage(linking)
    assert not clip.samefile(source / "video/front/a.mp4")


def test_a_hard_link_that_cannot_be_made_is_an_error(tmp_path, source, monkeypatch):
    def across_file_systems(*_, **__):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", across_file_systems)
    with pytest.raises(InputError, match=r"No hard link to .* turn hard links off"):
        stage(request_for(tmp_path, source, "files", hard_links=True))


def test_folders_of_the_users_under_our_names_are_left_alone(tmp_path):
    request = request_for(tmp_path, generate={"clips": 1, "frames": 4}, audit=False)
    record = stage(request)
    folders = [*request.cache.glob("*/*/"), request.cache / "store"]
    shutil.rmtree(request.cache)
    for folder in folders:
        write(folder / f"mine@{os.uname().nodename}/0.json", "precious")
    before = contents(request.cache)
    assert (stage(request), state.damage(request, record)) == (record, [])
    [tree] = staged_trees(request.cache)
    remove_tree(tree)
    assert tree.name.endswith("-2") and before.items() <= contents(request.cache).items()


def test_a_link_to_a_folder_in_the_tree_is_removed_without_what_it_leads_to(tmp_path, source):
    request = request_for(tmp_path, source, transcode=False, audit=False)
    record, own = stage(request), write(tmp_path / "own/a.txt", "precious")
    (state.root(request, record) / "extra").symlink_to(own.parent)
    stage(request)
    assert own.exists() and state.damage(request, record) == []


def test_removing_a_tree_keeps_the_stored_videos_of_the_others(tmp_path, source, capsys):
    request = request_for(tmp_path, source, audit=False)
    old = state.root(request, stage(request))
    make_clip(source / "video/front/a.mp4", seed=99)
    new = state.root(request, stage(request))
    remove_marks(request.cache)
    assert set(staged_trees(request.cache)) == {old, new}
    remove_tree(old)
    assert (staged_trees(request.cache), len(contents(request.cache / "store/videos"))) == ([new], 6)
    remove_tree(new)
    assert contents(request.cache / "store/videos") == {}


def test_dropping_episodes_leaves_a_folder_of_the_users_beside_the_destination(tmp_path, v2):
    own = write(tmp_path / ".new.partial/dataset/a.txt", "precious")
    assert in_process("drop-episodes", v2, tmp_path / "new", "--episodes", 1).returncode == 0
    assert own.exists() and sorted(path.name for path in tmp_path.iterdir()) == [".new.partial", "new", "v2"]
    assert not list((tmp_path / "new").rglob(".*"))
