import os
from types import SimpleNamespace

import pytest

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.job.node.checks import await_stand_in
from seatrial.job.output_copy import copy_checkpoint, copy_the_rest, unshare_checkpoints
from seatrial.runs.checkpoints import complete_checkpoints

RULE = Checkpoints(glob="iter_*")


@pytest.fixture
def output(tmp_path):
    folder = owned.make_folder(tmp_path / "output", mark_beside=True)
    files = {
        "iter_7/w": "early",
        "iter_10/w": "late",
        "latest": "10\n",
        "newest": "iter_10",
        "train.log": "a",
    }
    for second, (name, text) in enumerate((files | {"sampler.state": "late"}).items()):
        owned.write(folder / name, text)
        os.utime(folder / name, (second, second))
    (folder / "iter_last").symlink_to("iter_10")
    return folder


def test_the_copy_looks_as_the_folder_did_at_the_chosen_checkpoint(output, tmp_path):
    copy = owned.make_folder(tmp_path / "copy", mark_beside=True)
    early, late = complete_checkpoints(output, RULE)
    copy_checkpoint([early], output, copy)
    assert copy_the_rest(early, [late], RULE, output, copy)
    texts = {str(path.relative_to(copy)): path.read_text() for path in copy.rglob("*") if path.is_file()}
    assert texts == {"iter_7/w": "early", "latest": "7\n", "newest": "iter_7", "train.log": "a"}
    assert (copy / "iter_last").resolve() == copy / "iter_7"
    assert not (copy / "iter_7/w").samefile(output / "iter_7/w")


def test_only_a_hard_link_from_outside_the_folder_is_parted(output, tmp_path):
    os.link(output / "iter_10/w", tmp_path / "outside")
    os.link(output / "iter_7/w", output / "best")
    before = complete_checkpoints(output, RULE)
    unshare_checkpoints(output, RULE)
    (tmp_path / "outside").write_text("overwritten")
    assert complete_checkpoints(output, RULE) == before
    assert (output / "best").samefile(output / "iter_7/w")


def test_a_node_that_still_sees_the_original_at_its_old_path_starts_nothing(output, tmp_path):
    (tmp_path / "stale").symlink_to(output)
    with pytest.raises(OSError, match="not the same folder"):
        await_stand_in(SimpleNamespace(output_dir=tmp_path / "stale", original_output=output), lambda: False)
    await_stand_in(SimpleNamespace(output_dir=tmp_path, original_output=output), lambda: False)
