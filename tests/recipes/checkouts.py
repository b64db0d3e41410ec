"""Small checkouts that stand in for the real releases."""

import shutil
import subprocess
from pathlib import Path

import psutil
from uv import find_uv_bin

from seatrial.files import file_digest
from tests.support.project import commit_all


def check_out(project, name):
    source = Path(__file__).with_name("standins") / name
    shutil.copytree(source, project.release, ignore=shutil.ignore_patterns("__pycache__"))
    commit_all(project.release)
    return project.configure(recipe=name, release_dir="release")


def lock(project, folder):
    command = [find_uv_bin(), "lock", "--quiet"]
    subprocess.run(command, cwd=folder, env=project.environment(), check=True)
    commit_all(project.release)


def contents(folder):
    """Every name in a tree, ignored ones and .git included, with the digest of each file."""
    return {path: path.is_file() and file_digest(path) for path in folder.rglob("*")}


def processes_in(folder):
    """By working folder, since Ray's workers rename themselves."""
    every = psutil.process_iter(["cwd", "name"])
    return [process.info["name"] for process in every if process.info["cwd"] == str(folder)]
