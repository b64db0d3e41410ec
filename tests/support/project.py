"""A working folder with a release to validate, driven as a user drives it."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import psutil
import yaml

from tests.support.caches import link_to_shared

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
WEIGHTS = {
    "weights.bin": random.Random(0).randbytes(200_000),
    "extra.bin": b"small",
    "notes.txt": b"unwanted",
}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A release", "--allow-empty")
    return git(folder, "rev-parse", "HEAD")


def write_wheel(folder, name, version):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": "SCALE = 100_000\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


@dataclass
class Ran:
    code: int
    output: str
    trained: list
    """The runs whose trainer really started, as the toy trainer itself noted."""

    @property
    def staged(self):
        return set(re.findall(r"^localrule stage_(\w+):", self.output, re.MULTILINE))


class Project:
    started: ClassVar[list] = []

    def __init__(self, folder, **variables):
        self.folder, self.config, self.prefix = folder, {}, []
        self.variables = variables
        self.journal = folder.with_name(f"{folder.name}.journal")
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        self.journal.write_text("")
        (folder / "config").mkdir(parents=True, exist_ok=True)
        for name in ("Snakefile", "workflow", "slurm"):
            if not (folder / name).exists():
                (folder / name).symlink_to(ROOT / name)

    @classmethod
    def with_torch(cls, folder, **variables):
        """A project whose packages come from the real index, through the shared uv cache."""
        link_to_shared(folder / "cache/uv", "uv")
        return cls(folder, CUDA_VISIBLE_DEVICES="", **variables)

    @classmethod
    def toy(cls, folder, hub):
        """Validates tests/support/toy, with packages from a wheelhouse and weights from `hub`."""
        wheels = folder.with_name("wheels")
        project = cls(folder, HF_ENDPOINT=hub.url, UV_FIND_LINKS=str(wheels), UV_NO_INDEX="1", UV_OFFLINE="1")
        for name in ("tinydep", "otherdep"):
            write_wheel(wheels, name, "1.0")
        if ("model", "toy/weights") not in hub.repos:
            hub.put("toy/weights", WEIGHTS)
        project.release.mkdir()
        shutil.copy(ROOT / "tests/support/toy/train.py", project.release)
        (project.release / "requirements.txt").write_text("--no-index\ntinydep\notherdep\n")
        commit_all(project.release)
        shutil.copy(ROOT / "tests/support/toy.yaml", folder)
        return project.configure(recipe="toy.yaml", release_dir="release", dataset={"audit": False})

    release = property(lambda self: self.folder / "release")
    recipe = property(lambda self: yaml.safe_load((self.folder / "toy.yaml").read_text()))
    cache = property(lambda self: self.folder / "cache")
    results = property(lambda self: self.folder / "results")

    def configure(self, **keys):
        self.config = {key: value for key, value in (self.config | keys).items() if value is not None}
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(self.config))
        return self

    def environment(self):
        home = self.folder.with_name("home")
        home.mkdir(exist_ok=True)
        ours = {"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": str(home), "TOY_JOURNAL": str(self.journal)}
        ours["COLUMNS"] = "200"
        private = ("HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH", "XDG_CACHE_HOME", "PYTHONDONTWRITEBYTECODE")
        return {k: v for k, v in os.environ.items() if k not in private} | ours | self.variables

    def start(self, *command):
        """In the background, in a process group of its own; its output goes to `process.log`."""
        log = self.folder.with_name(f"command-{time.monotonic_ns()}.log")
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self.prefix, *command],
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.log, process.before = log, len(self.journal.read_text().split())
        self.started.append(process)
        return process

    @classmethod
    def end_commands(cls):
        """Kill what `start` began and nobody waited for, as after a failed assertion."""
        while cls.started:
            if (process := cls.started.pop()).poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def finish(self, process, code=0):
        process.wait()
        ran = Ran(
            process.returncode,
            process.log.read_text(),
            sorted(self.journal.read_text().split()[process.before :]),
        )
        assert (ran.code != 0) if code == "error" else code in (None, ran.code), ran.output
        return ran

    def snakemake(self, *arguments):
        how = ["--profile", "slurm"] if self.prefix else ["--cores", "4"]
        return self.start("snakemake", *how, *arguments)

    def run(self, *arguments, code=0):
        return self.finish(self.snakemake(*(arguments or ["report"])), code)

    def begin(self, target="report"):
        """Like `snakemake`, but through tests.support.direct."""
        profile = ["slurm"] * bool(self.prefix)
        return self.start(
            "env", f"PYTHONPATH={ROOT}", "python", "-m", "tests.support.direct", target, *profile
        )

    def validate(self, target="report", code=0):
        return self.finish(self.begin(target), code)

    def copy_from(self, folder):
        """Become a copy of another project's folder."""
        shutil.rmtree(self.folder)
        subprocess.run(["cp", "-a", folder, self.folder], check=True)  # copytree would part the hard links
        return self

    def seatrial(self, *arguments, code=0):
        return self.finish(self.start("seatrial", *map(str, arguments)), code)

    def use_cluster(self, cluster, **slurm):
        """Stage first, out here, since the cluster has no network."""
        section = {"account": "trial", "partition": "main", "poll_seconds": 1} | slurm
        self.configure(device="cpu", slurm=section).validate("stage")
        self.prefix = cluster.prefix
        return self

    def job_id(self, name, number=1):
        path = self.attempt(name, number) / "job.json"
        return json.loads(until(lambda: path.exists() and path.read_text()))["id"]

    def intercept(self, command, script):
        """Put a shell script before a command on PATH, here and in jobs. `$real` is the command itself."""
        folder = self.folder.with_name("bin")
        folder.mkdir(exist_ok=True)
        (folder / command).write_text(
            f'#!/bin/bash\nreal={shutil.which(command)}\n{script}\nexec $real "$@"\n'
        )
        (folder / command).chmod(0o755)
        self.variables["PATH"] = f"{folder}:{BIN}:{os.environ['PATH']}"
        return self

    def change_recipe(self, **sections):
        file = self.folder / "toy.yaml"
        file.write_text(yaml.safe_dump(self.recipe | sections, sort_keys=False))
        return self

    def add_to_trainer(self, code):
        """Make the toy trainer run this after its last step."""
        with (self.release / "train.py").open("a") as trainer:
            trainer.write(f"{code}\n")
        return self

    def report(self):
        return json.loads((self.results / "report.json").read_text())

    def runs(self):
        return {f"{run['experiment']}-{run['gpus']}gpu": run for run in self.report()["runs"]}

    def verdicts(self):
        return {name: run["cause"] or run["verdict"] for name, run in self.runs().items()}

    def attempt(self, name, number=1):
        return self.results / "runs" / name / f"{number:03d}"

    def logged(self, name, text, number=1):
        path = self.attempt(name, number) / "job.out"
        return path.exists() and text in path.read_text()

    def lingering(self):
        """The command lines that name this folder, of processes that do not end within 20 seconds."""
        deadline = time.monotonic() + 20
        while True:
            lines = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
            ours = [line for line in lines if any(str(self.folder) in word for word in line)]
            if not ours or time.monotonic() > deadline:
                return ours
            time.sleep(0.1)
