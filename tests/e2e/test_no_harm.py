"""Random commands, kills and cache damage, in a working folder that is part of the user's repository.

Two things must hold: the user's files and refs never change, and no verdict differs from a fresh results
folder's. SEATRIAL_TEST_SEEDS=1,2,3 tries other sequences.
"""

import json
import os
import random
import signal
import time
from contextlib import suppress

import pytest

from tests.support.cache_damage import DAMAGES, contents
from tests.support.history import commit
from tests.support.project import commit_all, git

pytestmark = pytest.mark.slow

SEEDS = os.environ.get("SEATRIAL_TEST_SEEDS", "0").split(",")
ROUNDS = 5
REFS = [None, "good", "bad"]
USERS_FILES = [
    "cache/repositories/thesis/main.tex",
    "cache/releases/mine/notes.txt",
    "cache/envs/train/pyvenv.cfg",
    "cache/datasets/trees/mine/clip.mp4",
    "checkpoints/mine/iter_000000001/state.json",
    "results/notes.md",
    "logs/train.log",
]
OTHER_COMMANDS = [
    ["status"],
    ["clean"],
    ["update"],
    ["history"],
    ["cancel"],
    ["retry", "--later"],
    ["compare", "good", "bad"],
    ["bisect", "--good", "good", "--bad", "bad"],
]


class User:
    """Has work in the working folder's repository, in the release's, and in Seatrial's folders."""

    def __init__(self, project):
        self.project = project.configure(experiments="E1")
        git(project.release, "tag", "good")
        commit(project, "Break the loss", '"fault": ""', '"fault": "nan"')
        git(project.release, "tag", "bad")
        git(project.release, "checkout", "-qb", "work", "good")
        project.add_to_trainer("# uncommitted")
        (project.folder / ".gitignore").write_text("/cache/\n/release/\n")
        commit_all(project.folder)
        git(project.folder, "branch", "experiments")
        project.change_recipe(description="An uncommitted edit")
        self.write_files()
        self.before = self.belongings()

    def write_files(self):
        for name in USERS_FILES:
            (self.project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project.folder / name).write_text("the user's")

    def belongings(self):
        folder = self.project.folder
        folders = {name: contents(folder / name) for name in (".git", "release", "config")}
        return folders | {name: (folder / name).read_text() for name in [*USERS_FILES, "toy.yaml"]}

    def command(self, *arguments):
        ran = self.project.seatrial(*arguments, code=None)
        assert "Traceback" not in ran.output
        assert self.belongings() == self.before
        return ran

    def verdicts(self, ref, **folders):
        ran = self.command("run", "--config", *settings(ref, **folders))
        assert ran.code in (0, 1), ran.output
        return json.loads(
            (self.project.folder / folders.get("results_dir", "results") / "report.json").read_text()
        )

    def kill_a_run(self, ref, seconds):
        process = self.project.start("seatrial", "run", "--config", *settings(ref))
        time.sleep(seconds)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        assert not self.project.lingering()  # its jobs outlive it, and end by themselves

    def damage_the_cache(self, damage):
        damage(self.project.cache)
        self.write_files()  # the damage took these too, which was not Seatrial's doing


def settings(ref, **folders):
    values = {"tier": "fastrun", "release_ref": ref} | folders
    return [f"{key}={value}" for key, value in values.items() if value]


def outcome(report):
    return report["sha"], report["dirty"], [(run["verdict"], run["cause"]) for run in report["runs"]]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_users_work_stays_and_verdicts_are_a_fresh_folders(new_toy, seed):
    chance, user, seen = random.Random(seed), User(new_toy), {}
    for ref in [*REFS, *chance.choices(REFS, k=ROUNDS - len(REFS))]:
        if chance.random() < 0.6:
            user.kill_a_run(ref, seconds=chance.uniform(1, 6))
        name = chance.choice(list(DAMAGES))
        print(f"{ref} after damage to {name}")
        user.damage_the_cache(DAMAGES[name])
        for arguments in chance.sample(OTHER_COMMANDS, 2):
            print(*arguments)
            user.command(*arguments)
        seen.setdefault(ref, []).append(outcome(user.verdicts(ref)))

    for ref, outcomes in seen.items():
        fresh = outcome(user.verdicts(ref, results_dir=f"fresh-{ref}", cache_dir="fresh-cache"))
        assert fresh[2] == [("FAIL", "nonfinite_loss") if ref == "bad" else ("PASS", None)]
        assert outcomes == [fresh] * len(outcomes)
