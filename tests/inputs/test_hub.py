"""The real hub client against the local hub."""

import logging
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from huggingface_hub import constants, get_cached_repo_tree, hf_hub_download, snapshot_download

from seatrial.config.load import resolve
from seatrial.config.recipe import Asset
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.inputs.caches import hub_cache, token_file
from seatrial.inputs.hub import assets, client, download, partial
from seatrial.inputs.hub.ratelimit import pause_asked_for
from seatrial.inputs.hub.token import token_variable, write_token
from seatrial.inputs.hub.view import make_view, view_folder
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import make_plan
from seatrial.workflow.staging_work import early_findings, stage_assets
from tests.support.hub import sha256
from tests.support.project import WEIGHTS, until

BIG = random.Random(1).randbytes(1_000_000)


@pytest.fixture(autouse=True)
def local_hub(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    for name in ("HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, file in {"HF_TOKEN_PATH": "token", "HF_STORED_TOKENS_PATH": "stored_tokens"}.items():
        monkeypatch.setattr(constants, name, str(tmp_path / ".cache/huggingface" / file))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "wait_exponential", lambda *_, **__: lambda state: 0)


@pytest.fixture
def in_pieces(hub, monkeypatch):
    """A repo whose one file comes in ten pieces."""
    monkeypatch.setattr(download, "SMALLEST_PIECE", len(BIG) // 10)
    hub.put("o/m", {"w": BIG})
    return plan_for({"repo": "o/m"})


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


def view_of(plan):
    pins = [(record.request, record.commit) for record in Inputs(plan).assets.values()]
    make_view(plan.settings.cache_dir, pins)
    return view_folder(plan.settings.cache_dir, pins)


def offline_weights(hub_folder, repo="o/m"):
    return Path(hf_hub_download(repo, "w", cache_dir=hub_folder, local_files_only=True)).read_bytes()


def test_a_jobs_main_stays_when_another_pipeline_stages_another_commit(hub):
    commits = [hub.put("o/m", {"w": content}) for content in (b"first", b"second")]
    first, second = (plan_for({"repo": "o/m", "revision": commit}) for commit in commits)
    stage(first)
    running = view_of(first)
    shared = stage(second)
    assert [offline_weights(each) for each in (running, view_of(second), shared)] == [
        b"first",
        b"second",
        b"second",
    ]
    assert Inputs(first).assets_lack == {}


def test_a_job_finds_the_staged_files_of_a_commit_without_asking_the_hub(hub):
    commit = hub.put("o/m", {"w": BIG, "sub/config.json": b"{}", "unwanted": b"x"})
    plan = plan_for({"repo": "o/m", "revision": commit, "ignore": ["unwanted"]})
    shared = stage(plan)

    listed = get_cached_repo_tree("o/m", revision=commit, cache_dir=view_of(plan))

    assert {file.path: file.size for file in listed} == {"sub/config.json": 2, "w": len(BIG)}
    assert not list(shared.glob("*/trees")), "other tools must not take the staged files for the whole repo"


def test_the_users_own_hub_cache_is_only_added_to(hub, tmp_path):
    theirs = hub_cache(tmp_path / "cache")
    for repo in ("o/m", "o/other"):
        hub.put(repo, {"w": b"theirs"})
        hf_hub_download(repo, "w", cache_dir=theirs)
    (theirs / f"models--o--m/blobs/{sha256(BIG)}.incomplete").write_bytes(BIG[:1000])
    before = {path: path.read_bytes() for path in theirs.glob("models*/**/*") if path.is_file()}
    hub.put("o/m", {"w": BIG})
    plan = plan_for({"repo": "o/m"})
    stage(plan)
    assert (offline_weights(view_of(plan)), offline_weights(view_of(plan), "o/other")) == (BIG, b"theirs")

    (theirs / f"models--o--m/blobs/{sha256(BIG)}").write_bytes(b"cut")
    stage(plan)
    assert offline_weights(view_of(plan)) == BIG
    assert {path: path.read_bytes() for path in before} == before
    assert not list(theirs.rglob("*seatrial-owned"))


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


def trainers_token(plan):
    cache = plan.settings.cache_dir
    return Path(token_variable(cache).get("HF_TOKEN_PATH", token_file(cache))).read_text()


def test_the_usual_login_reaches_the_trainer_and_a_stale_token_of_the_users_stays(hub, tmp_path):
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
    assert (trainers_token(plan), token_file(tmp_path / "cache").read_text()) == ("fresh-token", "stale")


def test_a_login_through_the_browser_that_has_expired_is_renewed(hub, tmp_path):
    hub.renewals["refresh"] = "renewed"
    hub.put("o/gated", WEIGHTS, gated=True, accepted={"renewed"})
    plan = plan_for({"repo": "o/gated"})
    write_token(plan.settings.cache_dir, "expired")
    (login := tmp_path / ".cache/huggingface").mkdir(parents=True)
    (login / "token").write_text("expired")
    (login / "stored_tokens").write_text(
        "[me]\nhf_token = expired\nrefresh_token = refresh\nexpires_at = 1\n"
    )
    stage(plan)
    assert (trainers_token(plan), (login / "token").read_text()) == ("renewed", "renewed")


@pytest.mark.parametrize("access", [{"gated": True, "accepted": {"narrow", "good"}}, {"private": True}])
def test_a_fine_grained_token_in_the_cache_does_not_hide_a_good_one(hub, monkeypatch, caplog, access):
    caplog.set_level(logging.INFO, "seatrial")
    hub.tokens |= {"narrow", "good"}
    hub.narrow_tokens.add("narrow")
    hub.put("o/m", WEIGHTS, **access)
    plan = plan_for({"repo": "o/m"})
    cached = token_file(plan.settings.cache_dir)
    write_token(plan.settings.cache_dir, "narrow")
    assert [f"the token from {cached}" in text for text in problems(plan)] == [True]
    monkeypatch.setenv("HF_TOKEN", "good")
    stage(plan)
    assert (cached.read_text(), "using the token from HF_TOKEN" in caplog.text) == ("good", True)


def staged_bytes(plan):
    [file] = stage(plan).glob("*/snapshots/*/w")
    assert [path.name for path in file.resolve().parent.iterdir()] == [file.resolve().name]
    return file.read_bytes()


def test_a_file_too_large_for_one_request_comes_in_ranges_and_is_hashed_once(hub, in_pieces, monkeypatch):
    hub.tokens.add("secret")
    monkeypatch.setenv("HF_TOKEN", "secret")
    hub.most_without_range, hub.quota = len(BIG) // 2, (100, 300)
    monkeypatch.delattr(assets, "has_hash")
    assert staged_bytes(in_pieces) == BIG and Inputs(in_pieces).assets_lack == {}
    assert {start for _, start in hub.downloads} == set(range(0, len(BIG), len(BIG) // 10))
    assert (hub.asked, hub.storage_saw_tokens) == (3, set())


@pytest.mark.parametrize("faults", [[None, "cut", 503, "cut"], ["expire"], [None, "corrupt"]])
def test_pieces_survive_cuts_an_expired_address_and_wrong_bytes(hub, in_pieces, faults):
    hub.faults += faults
    assert staged_bytes(in_pieces) == BIG


def test_a_mirror_without_ranges_sends_the_whole_file(hub, in_pieces):
    hub.serves_ranges = False
    hub.faults += [None, "cut"]
    assert staged_bytes(in_pieces) == BIG


def blobs_of(plan):
    folder = hub_cache(plan.settings.cache_dir) / "models--o--m/blobs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


KILLED = """
import sys
from pathlib import Path
from seatrial.inputs.hub import download
from seatrial.plan.matrix import Plan
from seatrial.workflow.staging_work import stage_assets
download.SMALLEST_PIECE, download._WRITTEN_AT_ONCE = 100_000, 1
stage_assets(Plan.load(Path(sys.argv[1])))
"""


def test_after_a_kill_each_piece_goes_on_where_it_stopped(hub, in_pieces, tmp_path):
    hub.faults += [None, *["slow"] * 10]
    in_pieces.save(tmp_path / "plan.json")
    command = [sys.executable, "-c", KILLED, tmp_path / "plan.json"]
    with subprocess.Popen(command, env=os.environ | {"HF_ENDPOINT": hub.url}) as process:
        try:
            halves = (50_000).to_bytes(8, "little") * 10
            until(lambda: any(path.read_bytes().endswith(halves) for path in blobs_of(in_pieces).iterdir()))
        finally:
            process.kill()
    hub.downloads.clear()
    assert staged_bytes(in_pieces) == BIG
    assert sorted(start for _, start in hub.downloads[1:]) == list(range(50_000, len(BIG), 100_000))


def test_another_machines_file_is_taken_over_only_once_nobody_touches_it(hub, in_pieces, monkeypatch):
    theirs = blobs_of(in_pieces) / f"{sha256(BIG)}.7@not-{socket.gethostname()}.incomplete"
    theirs.write_bytes(BIG[:950_000])
    own = theirs.with_name("own")
    with monkeypatch.context() as patch:
        patch.setattr(partial.time, "sleep", lambda _: os.utime(theirs, (1, 1)))
        partial.take_over([theirs], own)
    assert not own.exists()
    monkeypatch.setattr(partial, "HEARTBEAT_SECONDS", 0.01)
    assert staged_bytes(in_pieces) == BIG and hub.downloads[1:] == [("w", 950_000)]


def test_where_locks_do_nothing_one_pipelines_bad_bytes_cannot_reach_the_other(hub, in_pieces, monkeypatch):
    assert problems(in_pieces) == []
    both = threading.Barrier(2, timeout=60)

    def own_name(blob):
        return blob.with_name(f"{blob.name}.{threading.get_ident()}@elsewhere.incomplete")

    def lock_for_all(path):
        both.wait()
        return nullcontext()

    monkeypatch.setattr(partial, "own_name", own_name)
    monkeypatch.setattr(partial, "_is_abandoned", lambda path: False)
    monkeypatch.setattr(download, "FileLock", lock_for_all)
    hub.faults += [None, None, "corrupt"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(stage_assets, [in_pieces] * 2))
    assert staged_bytes(in_pieces) == BIG


def test_requests_wait_for_the_rate_limits_next_window(hub):
    hub.put("o/m", {f"{index}.txt": b"%d" % index for index in range(30)})
    hub.quota = (20, 1)
    assert len(list(stage(plan_for({"repo": "o/m"})).glob("*/snapshots/*/*"))) == 30
    assert hub.refused == 0


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"RateLimit": '"api";r=0;t=290'}, 291),
        ({"RateLimit": '"api";r=0;t=5', "Retry-After": "60"}, 60),
        ({"RateLimit": '"api";r=7;t=290'}, None),
        ({"Retry-After": "86400"}, 330),
    ],
)
def test_a_refusal_is_followed_by_the_pause_that_it_asks_for(headers, pause):
    assert pause_asked_for(headers) == pause
