"""The omnidreams recipe, unchanged, on a git checkout that holds the reference trainer behind shims."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from seatrial.config.recipes import load_recipe
from tests.recipes.checkouts import check_out, contents, lock
from tests.support.project import ROOT, Project
from tests.video.clips import make_clip

TOKEN = "hf_recipe_test"
REFERENCE = ROOT / "trainers/reference"


def publish_gated_assets(hub, folder):
    hub.tokens.add(TOKEN)
    gated, assets = {"gated": True, "accepted": {TOKEN}}, load_recipe("omnidreams").assets
    weights = Path(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", cache_dir=folder)
    ).read_bytes()
    hub.put("nvidia/Cosmos-Predict2-2B-Video2World", {"tokenizer/tokenizer.pth": weights}, **gated)
    hub.put(
        "nvidia/omni-dreams-models",
        dict.fromkeys(assets["student"].files + assets["teacher"].files, b"x"),
        **gated,
    )
    encoder = assets["text_encoder"]
    commit = hub.put(encoder.repo, {"config.json": b"{}"}, **gated)
    commits = hub.repos["model", encoder.repo].commits
    commits[encoder.revision] = commits[commit]

    files = {"sample_set/26.01_release/scene0/unwanted.usdz": b"large"}
    for scene in range(4):
        make_clip(folder / "clip.mp4", frames=93, seed=scene)
        video = (folder / "clip.mp4").read_bytes()
        stem = f"sample_set/26.01_release/scene{scene}/camera_front_wide_120fov"
        files |= {f"{stem}_rgb.mp4": video, f"{stem}_hdmap.mp4": video, f"{stem}_prompt.txt": b"A road."}
    hub.put("nvidia/PhysicalAI-Autonomous-Vehicles-NuRec", files, "dataset", branch="26.01", **gated)


@pytest.mark.slow
def test_two_ranks_pass_and_leave_the_checkout_as_it_was(tmp_path, hub):
    publish_gated_assets(hub, tmp_path / "sources")
    project = Project.with_torch(tmp_path / "work", HF_ENDPOINT=hub.url, HF_TOKEN=TOKEN)
    tree = check_out(project, "omnidreams").release / "post-training"
    shutil.copytree(
        REFERENCE / "reference_trainer",
        tree / "reference_trainer",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (project.release / "samples/post-training/smoke_test.slurm").touch()
    lock(project, tree, cu128=(REFERENCE / "requirements.in").read_text().split())
    before = contents(project.release)

    ran = project.configure(device="cpu", experiments="E2", gpus=2, allow_unsupported=True).validate()

    (run,) = project.report()["runs"]
    assert (run["verdict"], run["gpus"], run["fsdp"], run["cp"], run["iters"]) == ("PASS", 2, 2, 2, 10), (
        ran.output
    )
    assert all(project.logged("E2-2gpu", f"Rank {rank} of 2") for rank in range(2))
    assert contents(project.release) == before
    assert not [name for name, _ in hub.downloads if "unwanted" in name or "student" in name]
    assert "samples/post-training/prepare.py do not name" in " ".join(ran.output.split())
    provenance = project.report()["provenance"]
    assert "save_iter is 7, not 1000" in " ".join(provenance["departures"])
    assert provenance["not_exercised"] == ["samples/post-training/smoke_test.slurm"]
