"""The real hub client against the local hub."""

import pytest
from huggingface_hub import constants, hf_hub_download, snapshot_download

from seatrial.config.load import resolve
from seatrial.config.recipe import Asset
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.inputs.caches import hub_cache, token_file
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import make_plan
from seatrial.workflow.stage import early_findings, stage_assets
from tests.support.project import WEIGHTS


@pytest.fixture(autouse=True)
def local_hub(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    for name in ("HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def plan_for(*assets):
    named = {f"a{index}": Asset(**asset) for index, asset in enumerate(assets)}
    recipe = load_recipe("reference").model_copy(update={"assets": named})
    return make_plan(resolve(Settings(), recipe), recipe)


def problems(plan):
    return [finding.text for finding in early_findings(Inputs(plan), [], keep=True) if finding.blocks]


def stage(plan):
    assert problems(plan) == []
    stage_assets(plan)
    return hub_cache(plan.settings.cache_dir)


def test_files_globs_and_snapshots_are_found_offline_under_main(hub):
    commit = hub.put("o/model", WEIGHTS | {"sub/a b.txt": b"a", "sub/b.md": b"b"})
    hub.put("o/model", {"weights.bin": b"moved on"})
    hub.put("o/data", {"x.txt": b"x", "d/y.txt": b""}, kind="dataset")
    model = {"repo": "o/model", "revision": commit, "files": ["weights.bin", "sub/*.txt"]}
    offline = {
        "cache_dir": stage(plan_for(model, {"repo": "o/data", "type": "dataset"})),
        "local_files_only": True,
    }
    assert sorted(dict(hub.downloads)) == ["sub/a b.txt", "weights.bin", "x.txt"]
    with open(hf_hub_download("o/model", "weights.bin", **offline), "rb") as file:  # noqa: PTH123
        assert file.read() == WEIGHTS["weights.bin"]
    assert snapshot_download("o/data", repo_type="dataset", **offline).endswith(
        hub.repos["dataset", "o/data"].branches["main"]
    )


@pytest.mark.parametrize(
    ("faults", "starts"),
    [([429, 503, 500], [0]), (["cut", "cut"], [0, 100_000, 150_000]), (["corrupt"], [0, 0])],
)
def test_a_download_survives_a_busy_hub_a_cut_and_wrong_bytes(hub, faults, starts):
    hub.put("o/m", {"w": WEIGHTS["weights.bin"]})
    hub.faults += faults
    assert (
        next(stage(plan_for({"repo": "o/m"})).glob("*/snapshots/*/w")).read_bytes() == WEIGHTS["weights.bin"]
    )
    assert [start for _, start in hub.downloads] == starts


def test_bytes_that_stay_wrong_never_count_as_staged(hub):
    hub.put("o/m", {"w": WEIGHTS["weights.bin"]})
    hub.faults += ["corrupt"] * 2
    plan = plan_for({"repo": "o/m"})
    with pytest.raises(InputError, match="another size or hash"):
        stage(plan)
    assert Inputs(plan).assets_lack


def test_a_blob_corrupted_in_place_is_fetched_again(hub):
    hub.put("o/m", WEIGHTS)
    plan = plan_for({"repo": "o/m"})
    next(stage(plan).glob("*/snapshots/*/weights.bin")).write_bytes(bytes(200_000))
    hub.downloads.clear()
    stage(plan)
    assert (hub.downloads, Inputs(plan).assets_lack) == ([("weights.bin", 0)], {})


def test_every_repo_that_needs_action_is_listed_before_any_download(hub, monkeypatch):
    hub.tokens.add("good-token")
    hub.put("o/open", WEIGHTS), hub.put("o/gated", WEIGHTS, gated=True)
    wanted = [{"repo": "o/gated"}, {"repo": "o/gone"}, {"repo": "o/open", "revision": "v9"}]
    plan = plan_for(*wanted, {"repo": "o/open", "files": ["absent.pt"]})
    rest = ["repo or folder not found", "revision 'v9' not found", "has no file absent.pt"]
    for token, expected in [
        ("", ["no token", *rest]),
        ("good-token", [f"Accept it at {hub.url}/o/gated", *rest]),
        ("expired-token", ["bad token"] * 3),
    ]:
        monkeypatch.setenv("HF_TOKEN", token)
        found = problems(plan)
        assert [words in text for words, text in zip(expected, found, strict=True)] == [True] * len(found), (
            found
        )
        assert not token or token not in "".join(found)
    assert hub.downloads == []


def test_no_network_is_told_apart(hub):
    hub.close()
    assert ["no network" in text for text in problems(plan_for({"repo": "o/m"}))] == [True]


def test_the_usual_login_replaces_a_stale_token_in_the_cache(hub, tmp_path):
    hub.tokens.add("fresh-token")
    hub.put("o/gated", WEIGHTS, gated=True, accepted={"fresh-token"})
    plan = plan_for({"repo": "o/gated"})
    for path, text in [
        (token_file(tmp_path / "cache"), "stale"),
        (tmp_path / ".cache/huggingface/token", "\ufefffresh-token\r\n"),
    ]:
        path.parent.mkdir(parents=True)
        path.write_text(text)
    stage(plan)
    assert token_file(tmp_path / "cache").read_text() == "fresh-token"
