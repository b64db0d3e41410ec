"""Small checkouts that stand in for the real releases."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from uv import find_uv_bin

from seatrial.files import file_digest
from tests.support.project import commit_all


def check_out(project, name):
    source = Path(__file__).with_name("standins") / name
    shutil.copytree(source, project.release, ignore=shutil.ignore_patterns("__pycache__"))
    commit_all(project.release)
    room = {"cache": 0, "release": 0, "checkpoints": 0}
    return project.configure(recipe=name, release_dir="release", min_free_gb=room)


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
