"""Small checkouts that stand in for the real releases."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from uv import find_uv_bin

from seatrial.files import file_digest
from tests.support.project import Project, commit_all


def check_out(project, name):
    source = Path(__file__).with_name("standins") / name
    shutil.copytree(source, project.release, ignore=shutil.ignore_patterns("__pycache__"))
    commit_all(project.release)
    room = {"cache": 0, "release": 0, "checkpoints": 0}
    return project.configure(recipe=name, release_dir="release", min_free_gb=room)


def check_out_unirl(folder, hub):
    """With its models on `hub`."""
    parts = ("scheduler", "text_encoder", "tokenizer", "transformer", "vae")
    model = {f"{part}/config.json": b"{}" for part in parts} | {"model_index.json": b"{}"}
    hub.put("stabilityai/stable-diffusion-3.5-medium", model)
    hub.put("yuvalkirstain/PickScore_v1", {"config.json": b"{}", "model.safetensors": b"x"})
    hub.put("laion/CLIP-ViT-H-14-laion2B-s32B-b79K", {"vocab.json": b"{}", "merges.txt": b"x"})
    project = check_out(Project.with_torch(folder, HF_ENDPOINT=hub.url), "unirl")
    return project.configure(options={"python": "{}.{}".format(*sys.version_info)})


def lock(project, folder, **extras):
    """Make `folder` a committed uv project. The packages under `needs` are its plain dependencies."""
    lines = ["[project]", 'name = "release"', 'version = "0"']
    lines += ['requires-python = "=={}.{}.*"'.format(*sys.version_info)]
    lines += [f"dependencies = {extras.pop('needs', [])}"]
    lines += [f"optional-dependencies.{name} = {packages}" for name, packages in extras.items()]
    lines += ["[tool.uv]", f"environments = [\"sys_platform == '{sys.platform}'\"]"]
    (folder / "pyproject.toml").write_text("\n".join(lines))
    variables = project.environment() | {"UV_CACHE_DIR": str(project.cache / "uv")}
    variables.setdefault("UV_FIND_LINKS", variables.get("PIP_FIND_LINKS", str(folder)))
    command = [find_uv_bin(), "lock", "--quiet"]
    subprocess.run(command, cwd=folder, env=variables, check=True)
    commit_all(project.release)


def contents(folder):
    """Every name in a tree, ignored ones and .git included, with the digest of each file."""
    return {path: path.is_file() and file_digest(path) for path in folder.rglob("*")}


def processes_in(folder):
    """By working folder, since Ray's workers rename themselves."""
    every = psutil.process_iter(["cwd", "name"])
    return [process.info["name"] for process in every if process.info["cwd"] == str(folder)]
