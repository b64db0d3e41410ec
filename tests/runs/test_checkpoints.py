import json
import os
import shutil

import pytest

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.runs.checkpoint_contents import examine
from seatrial.runs.checkpoints import complete_checkpoints, damage, discard_unfinished, newest, prune
from tests.runs.tensor_samples import VALUES, distributed, safetensors, safetensors_file, zipped

RULE = Checkpoints(glob="iter_*")


def saved(tmp_path, step, write=zipped):
    (tmp_path / f"iter_{step}").mkdir(exist_ok=True)
    return write(tmp_path / f"iter_{step}")


@pytest.mark.parametrize("write", [distributed, zipped, safetensors])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, path.stat().st_size - 3)])
def test_a_missing_or_short_file_makes_a_checkpoint_incomplete(tmp_path, write, harm):
    for file in saved(tmp_path, 10, write):
        saved(tmp_path, 10, write)
        assert [found.step for found in complete_checkpoints(tmp_path, RULE)] == [10]
        harm(file)
        assert complete_checkpoints(tmp_path, RULE) == []


@pytest.mark.parametrize("has_index", [True, False])
def test_a_checkpoint_needs_every_file_that_its_index_or_its_names_promise(tmp_path, has_index):
    (folder := tmp_path / "iter_10").mkdir()
    names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    if has_index:
        index = {"weight_map": dict(zip("ab", names, strict=True))}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / names[0]).write_bytes(safetensors_file({"a": VALUES}))
    assert complete_checkpoints(tmp_path, RULE) == []
    assert (f"names {names[1]}" if has_index else "one of 2 files") in damage(folder, tmp_path)
    (folder / names[1]).write_bytes(safetensors_file({"b": VALUES}))
    assert len(complete_checkpoints(tmp_path, RULE)) == 1


def test_each_rank_may_write_an_index_of_its_own(tmp_path):
    (folder := tmp_path / "iter_10").mkdir()
    distributed(folder, before=(), index="__0.metadata")
    assert examine([folder], tmp_path).tensors == len(complete_checkpoints(tmp_path, RULE)) == 1
    shutil.copy(folder / "__0_0.distcp", folder / "__1_0.distcp")
    assert complete_checkpoints(tmp_path, RULE) == []


def test_a_checkpoint_that_the_trainer_has_not_announced_does_not_count(tmp_path):
    saved(tmp_path, 9), saved(tmp_path, 10)
    (tmp_path / "latest.txt").write_text("iter_9\n")
    rule = Checkpoints(glob="iter_*", pointer="latest.txt")
    assert [found.step for found in complete_checkpoints(tmp_path, rule)] == [9]


@pytest.fixture
def output(tmp_path):
    return owned.make_folder(tmp_path / "output", mark_beside=True)


def write_in_turn(folder, names):
    for second, name in enumerate(names, 1):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("weights")
        os.utime(folder / name, (second, second))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("keep", "left"), [(0, []), (1, ["iter_10"]), (5, ["iter_10", "iter_9"])])
def test_retention_keeps_the_newest(output, keep, left):
    saved(output, 9), saved(output, 10)
    prune(output, RULE, keep)
    assert names_in(output) == left


def test_before_a_resume_only_later_saves_that_were_cut_short_are_removed(tmp_path):
    output = owned.make_folder(tmp_path / "output", mark_beside=True)
    for step in (5, 10, 15, 20):
        (file,) = saved(output, step)
        if step in (5, 15):
            os.truncate(file, 10)
    discard_unfinished(output, RULE, after_step=10)
    assert names_in(output) == ["iter_10", "iter_20", "iter_5"]


def test_the_first_part_of_a_checkpoint_is_rank_0s_whichever_rank_saved_first(tmp_path):
    for seconds, name in enumerate(["iter_5_rank1.bin", "iter_5_rank0.bin"]):
        (tmp_path / name).write_bytes(b"state")
        os.utime(tmp_path / name, (seconds, seconds))
    parts = newest(complete_checkpoints(tmp_path, RULE))
    assert [part.path for part in parts] == ["iter_5_rank0.bin", "iter_5_rank1.bin"]


def test_nothing_is_pruned_from_a_folder_that_is_not_ours(tmp_path):
    saved(tmp_path, 9), saved(tmp_path, 10)
    prune(tmp_path, RULE, 0)
    assert names_in(tmp_path) == ["iter_10", "iter_9"]


@pytest.mark.parametrize(
    ("names", "step"),
    [
        (["epoch=0-val_loss=0.91.ckpt", "epoch=1-val_loss=0.55.ckpt", "epoch=2-val_loss=0.31.ckpt"], 2),
        (["epoch_1_step_900.pt", "epoch_2_step_100.pt"], 100),
        (["weights.09-0.91.h5", "weights.10-0.31.h5"], 10),
        (["loss_0.91.pt", "loss_0.31.pt"], None),
        (["model_acc93.pt", "model_acc71.pt"], None),
        (["f9.pt", "a1.pt"], 1),
    ],
)
def test_the_newest_is_kept_whatever_its_name_holds(output, names, step):
    write_in_turn(output, names)
    prune(output, Checkpoints(glob="*"), 1)
    assert names_in(output) == names[-1:]
    assert complete_checkpoints(output, Checkpoints(glob="*"))[0].step == step


@pytest.mark.parametrize(
    "name", ["checkpoint-{}", "step={}-loss=0.5.ckpt", "ep{}.pt", "global_step_{}/actor"]
)
def test_a_named_step_or_epoch_counts_for_more_than_a_files_time(output, name):
    write_in_turn(output, [name.format(1000), name.format(500)])
    found = complete_checkpoints(output, Checkpoints(glob=name.format("*")))
    assert [each.step for each in found] == [500, 1000]


def test_a_later_checkpoint_with_another_kind_of_name_is_kept_too(output):
    write_in_turn(output, ["best.pt", "step_5.pt", "step_10.pt", "final.pt"])
    prune(output, Checkpoints(glob="*.pt"), 1)
    assert names_in(output) == ["final.pt", "step_10.pt"]


def test_a_link_is_no_checkpoint_and_is_not_left_dangling(output):
    write_in_turn(output, ["v1.pt", "v2.pt", "v3.pt"])
    for link, target in {"last.pt": "v3.pt", "v9.pt": "v3.pt", "best.pt": "v1.pt", "best": "best.pt"}.items():
        (output / link).symlink_to(target)
    rule = Checkpoints(glob="*.pt")
    assert [each.path for each in complete_checkpoints(output, rule)] == ["v1.pt", "v2.pt", "v3.pt"]
    assert [each.path for each in complete_checkpoints(output, Checkpoints(glob="last.pt"))] == ["last.pt"]
    prune(output, rule, 2)
    assert names_in(output) == ["last.pt", "v2.pt", "v3.pt", "v9.pt"]


def test_a_checkpoint_that_the_newest_links_into_is_kept(output):
    write_in_turn(output, ["iter_1/frozen", "iter_2/trained", "iter_3/trained"])
    (output / "iter_3/frozen").symlink_to("../iter_1/frozen")
    prune(output, RULE, 1)
    assert names_in(output) == ["iter_1", "iter_3"]
