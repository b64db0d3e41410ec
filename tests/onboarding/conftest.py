import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from seatrial.config.recipes import load_recipe
from tests.support.project import BIN

TRAINERS = Path(__file__).with_name("trainers")


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@dataclass
class Onboarding:
    """A release that is no git checkout, and `seatrial recipe new` as a user runs it."""

    release: Path
    out: Path
    tmp: Path
    said: str = ""

    def write(self, name, text):
        (self.release / name).parent.mkdir(parents=True, exist_ok=True)
        (self.release / name).write_text(text)

    def start(self, *command, options=()):
        words = [BIN / "seatrial", "recipe", "new", "--release-dir", self.release, "--out", self.out]
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "TMPDIR": str(self.tmp)}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*words, *options, "--", *command], env=variables, **pipes)

    def run(self, *command, code=0, options=()):
        before, process = snapshot(self.release), self.start(*command, options=options)
        self.said = process.communicate()[0]
        assert process.returncode == code, self.said
        assert snapshot(self.release) == before
        assert self.out.exists() == (code == 0)
        return load_recipe(self.out) if code == 0 else None

    @property
    def to_do(self):
        return [line for line in self.out.read_text().splitlines() if "# TODO" in line]


@pytest.fixture
def onboarding(tmp_path):
    release = shutil.copytree(TRAINERS, tmp_path / "my code", ignore=shutil.ignore_patterns("__pycache__"))
    # A short path, since Unix sockets are made under it.
    with tempfile.TemporaryDirectory() as tmp:
        yield Onboarding(release, tmp_path / "mine.yaml", Path(tmp))
