"""A plan's dataset from the config to preflight: plain files, recipes without a section, and GR00T."""

import json
import shutil
import sys

import pytest
import yaml
from huggingface_hub import constants

from seatrial.config.load import Sources
from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.output import seal
from seatrial.datasets.source import manifest
from seatrial.errors import InputError
from seatrial.inputs.hub import assets, download
from seatrial.inputs.inventory import Inputs
from seatrial.job.node.scratch import copy_dataset
from seatrial.plan.matrix import load_plan
from seatrial.preflight import trainer
from seatrial.runs.launching import staged_places
from seatrial.workflow.staging_work import early_findings, stage_assets, stage_dataset
from tests.datasets.builders import POINTER, contents, write
from tests.datasets.robots import edit_table, make_v2, table
from tests.support.project import ROOT

TOKENS = {
    "train.bin": bytes(range(256)) * 8,
    "meta/stats.json": b"{}",
    "clips.csv": b"a",
    "x.zarr/.zarray": b"{}",
}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "release").mkdir()


@pytest.fixture
def tokens(tmp_path):
    for name, content in TOKENS.items():
        write(tmp_path / "tokens" / name, content)
    return tmp_path / "tokens"


def plan_of(recipe, **config):
    values = {"recipe": str(recipe), "release_dir": "release", "device": "cpu"} | config
    values["site"] = {"environment": sys.prefix}
    return load_plan(Sources(values=values, with_default_file=False))


def toy(tmp_path, section=None, passes="data={{ data_root }}", **config):
    recipe = yaml.safe_load((ROOT / "tests/support/toy.yaml").read_text())
    recipe |= {"assets": None, "dataset": section, "launch": recipe["launch"] | {"overrides": [passes]}}
    return plan_of(write(tmp_path / "toy.yaml", yaml.safe_dump(recipe)), **config)


def staged(plan):
    return stage_dataset(plan, 1, lambda: False)


def test_plain_files_are_copied_fingerprinted_and_copied_to_a_node(tmp_path, tokens):
    plan = toy(tmp_path, {"layout": "files"}, dataset="tokens", gpus=8)
    tree, first = staged(plan), Inputs(plan).dataset
    assert contents(tree) == contents(tokens) and not (tree / "train.bin").samefile(tokens / "train.bin")
    assert (staged_places(Inputs(plan)).data_root, list(trainer.clips(Inputs(plan), plan.runs))) == (
        str(tree),
        [],
    )
    (tmp_path / "node").mkdir()
    copy_dataset(tree, tmp_path / "node/data", lambda: False)
    assert contents(tmp_path / "node/data") == contents(tokens)
    write(tree / "cache/index.npy", "the trainer's own")
    assert Inputs(plan).dataset_lacks == []
    (tokens / "meta/stats.json").unlink()
    write(tokens / "meta/stats.json", "[]")
    assert (
        Inputs(plan).dataset is None and staged(plan) != tree and Inputs(plan).dataset.digest != first.digest
    )


def test_pointers_and_unreadable_parquet_are_not_staged_as_plain_files(tmp_path, tokens):
    write(tokens / "a.tar", POINTER), write(tokens / "b.parquet", "PAR1 and no more")
    with pytest.raises(
        InputError, match=r"(?s)2 corrupt files.*a\.tar: it is a git-LFS.*b\.parquet: it is not"
    ):
        staged(toy(tmp_path, {"layout": "files"}, dataset="tokens"))
    assert [
        finding.blocks for finding in trainer.dataset_key(Inputs(toy(tmp_path, {"layout": "files"})))
    ] == [True]


def test_plain_files_from_the_hub_are_hashed_only_as_they_arrive(tmp_path, hub, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    for name in ("HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    shard = bytes(manifest.HASHED_IN_THREADS)
    hub.put("o/tokens", {"en/0.bin": shard, "en/notes": b"small", "fr/0.bin": b"unwanted"}, kind="dataset")
    for module in (download, assets):
        monkeypatch.setattr(module, "has_hash", None)
    monkeypatch.delattr(manifest, "file_digest")
    plan = toy(tmp_path, {"layout": "files"}, dataset="hf://datasets/o/tokens/en")
    assert not [finding for finding in early_findings(Inputs(plan), [], keep=True) if finding.blocks]
    stage_assets(plan)
    assert {path.name: path.read_bytes() for path in staged(plan).iterdir()} == {
        "0.bin": shard,
        "notes": b"small",
    }
    assert (Inputs(plan).assets_lack, Inputs(plan).dataset_lacks) == ({}, [])
    (staged(plan) / "0.bin").write_bytes(b"the trainer's")
    assert Inputs(plan).assets_lack == {}


@pytest.mark.parametrize("has_earlier_runs", [False, True])
def test_without_a_section_the_configs_dataset_reaches_a_trainer_that_takes_it(
    tmp_path, tokens, has_earlier_runs
):
    if has_earlier_runs:
        write(tmp_path / "results/runs/E1-1gpu/001/spec.json", "{}")
    plan = toy(tmp_path, dataset={"path": "tokens"})
    assert list(trainer.dataset_key(Inputs(plan))) == []
    tree = staged(plan)
    assert staged_places(Inputs(plan)).data_root == str(tree) and contents(tree) == contents(tokens)


@pytest.mark.parametrize(
    ("passes", "dataset"), [("a=1", "tokens"), ("data={{ data_root }}", {"generate": True})]
)
def test_a_named_dataset_that_cannot_reach_the_trainer_is_refused(tmp_path, tokens, passes, dataset):
    [finding] = trainer.dataset_key(Inputs(toy(tmp_path, passes=passes, dataset=dataset)))
    assert finding.blocks and "would not reach the trainer" in finding.text


@pytest.fixture
def groot(tmp_path):
    """The shipped recipe, on episodes that are shorter than it would take."""
    recipe = (ROOT / "config/recipes/groot.yaml").read_text().replace("min_frames: 16", "min_frames: 1")
    make_v2(tmp_path / "robot")
    dataset = {"path": "robot", "node_local": str(tmp_path / "shm"), "audit": False}
    return plan_of(write(tmp_path / "groot.yaml", recipe), dataset=dataset, gpus=2, gpus_per_node=1)


def test_every_nodes_copy_has_groots_statistics_in_a_form_that_it_keeps(tmp_path, groot):
    tree = staged(groot)
    (tmp_path / "shm").mkdir()
    copy_dataset(tree, tmp_path / "shm/data", lambda: False)
    stats = json.loads((tmp_path / "shm/data/meta/stats.json").read_text())
    assert list(stats["action"]) == ["mean", "std", "min", "max", "q01", "q99"]
    assert (stats["action"]["mean"][0], stats["action"]["q99"][0]) == pytest.approx((7.5, 14.85))
    # The SHA-256 of {"dtype":"float32","feature":"action","shape":[3]}.
    assert (
        stats["__fingerprints__"]["action"]
        == "sha256:1196a723356ed3ed059c4d5316442f302c709dc3ced9e7af37297dd3dffee1dd"
    )
    (tree / "meta/stats.json").unlink()
    assert Inputs(groot).dataset_lacks == [f"{tree}/meta/stats.json is missing"]
    assert staged(groot) == tree and Inputs(groot).dataset_lacks == []


RELEASE = {
    "tyro.py": """import sys, types
def cli(kind):
    flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    return types.SimpleNamespace(**{flag[2:].replace("-", "_"): value for flag, value in flags.items()})""",
    "examples/SO100/so100_config.py": "",
    "gr00t/configs/finetune_config.py": "FinetuneConfig = None",
    "gr00t/data/embodiment_tags.py": "class EmbodimentTag: resolve = str.lower",
    "gr00t/data/stats.py": """def generate_stats(path): pass
def generate_rel_stats(path, tag): open(f"{path}/meta/relative_stats.json", "w").write(tag)""",
}


def test_the_release_writes_its_relative_statistics_before_nodes_take_their_copies(tmp_path, groot):
    for name, text in RELEASE.items():
        write(tmp_path / "release" / name, text)
    tree = staged(groot)
    assert list(trainer.composition(Inputs(groot), groot.runs)) == []
    assert (tree / "meta/relative_stats.json").read_text() == "new_embodiment" and Inputs(
        groot
    ).dataset_lacks == []
    (tmp_path / "release/gr00t/data/stats.py").unlink()
    [warning] = trainer.composition(Inputs(groot), groot.runs)
    assert not warning.blocks and "Remove `dataset.node_local`" in warning.text


def test_groot_is_not_queued_without_modality_json(tmp_path, groot):
    (tmp_path / "robot/meta/modality.json").unlink()
    staged(groot)
    finding, too_small = trainer.clips(Inputs(groot), groot.runs)
    assert finding.blocks and "has no meta/modality.json" in finding.text
    assert "some of its 2 ranks would read the same batches" in too_small.text


def test_a_tree_of_an_earlier_release_keeps_its_digest_and_is_repaired_before_it_trains(tmp_path, groot):
    edit_table(tmp_path / "robot" / table(1), episode_index=0)
    tree, inputs = staged(groot), Inputs(groot)
    repaired = contents(tree)
    (tree / "meta/stats.json").unlink()
    shutil.copy(tmp_path / "robot" / table(1), tree / table(1))
    manifest.Manifest({}, {}).refreshed(tree, seal.tree_stamps(tree, layout_of(inputs.layout))).save(
        seal.seal_of(tree)
    )
    old = inputs.dataset.model_copy(update={"checks": ""})
    old.save(inputs.dataset_request.record_file)
    assert Inputs(groot).dataset == old and Inputs(groot).dataset_lacks
    assert (staged(groot), contents(tree), Inputs(groot).dataset_lacks) == (tree, repaired, [])
