"""A stored verdict counts only while the trainer would read the same, with real trainings."""

import json
import os
import shutil
import subprocess
import time
import venv
from contextlib import contextmanager

import pytest
import yaml

from seatrial.config.load import Sources
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.preflight.checks import after_staging, before_staging
from seatrial.validation.states import Validation
from tests.support.project import Project, commit_all, git, until

TRAINER = """
import os, sys, time
from pathlib import Path

LOSS = 1.0
{reads}
out = Path(sys.argv[1].removeprefix("out="))
for step in (1, 2, 3):
    print(f"Iteration {{step}}: Loss: {{LOSS / step:.4f}}", flush=True)
(out / "iter_3").mkdir()
(out / "iter_3/state.json").write_text("[3]")
"""
RECIPE = {
    "name": "plain",
    "cpu": True,
    "cpus_per_gpu": 1,
    "experiments": {"E1": {"floor": 3}},
    "launch": {
        "kind": "per_gpu",
        "command": ["{{ python }}", "train.py"],
        "overrides": ["out={{ output_dir }}"],
    },
    "checkpoints": {"glob": "iter_*", "require": ["state.json"]},
    "logs": {"steps": r"Iteration (?P<step>\d+): Loss: (?P<loss>\S+)"},
}
RUN = "E1-1gpu"


class Bench(Project):
    """A trainer with no packages, in an environment of the user's, with all checks off."""

    def __init__(self, top, reads, files=None, release="repo", **recipe):
        super().__init__(top / "work")
        self.top, self.repo = top, top / "repo"
        venv.create(top / "env", symlinks=True)
        self.packages = next(top.glob("env/lib/python3*/site-packages"))
        self.write({f"{release}/train.py": TRAINER.format(reads=reads), **(files or {})})
        self.commit = commit_all(self.repo)
        (self.folder / "toy.yaml").write_text(yaml.safe_dump(RECIPE | recipe))
        self.configure(recipe="toy.yaml", release_dir=f"../{release}", device="cpu", checks="off")
        self.configure(site={"environment": "../env"})

    def write(self, files):
        for name, text in files.items():
            path = self.top / name.replace("PACKAGES", str(self.packages))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def verdict(self):
        self.validate()
        return self.verdicts()[RUN]

    @contextmanager
    def inputs(self, **values):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            for name, value in self.variables.items():
                patch.setenv(name, value)
            yield Inputs(load_plan(Sources(values=values)))

    def status(self, **values):
        """The run's verdict, or else why it is due."""
        with self.inputs(**values) as inputs:
            [state] = Validation(inputs).planned
        return state.judgement.verdict if state.judgement else state.reason


READS_EVERYTHING = """
import dep, editable, linked, data.loader, glob, json, subprocess
Path("local.yaml").read_text(), Path(".env").read_text(), Path("../work/cache/theirs.yaml").read_text()
try:
    import optional
except ImportError:
    pass
try:
    open("absent.yaml")
except OSError:
    pass
os.path.exists("switch"), Path("marker").exists()
subprocess.run([sys.executable, "-c", "import in_a_child"], check=True)
Path("made.json").write_text(str(time.time()))
subprocess.run("date +%N > by_the_shell.yaml", shell=True)
Path("made.json").read_text(), Path("by_the_shell.yaml").read_text()
Path("../corpus/tokenized.bin").write_text("made")
Path("../corpus/statistics.json").write_text(str(time.time()))
for name in ("../exp.hparams", "../future.yaml", "../url.env", *glob.glob("../conf.d/*.yaml")):
    Path(name).read_text()
open("../appendable.json", "a+").read()
Path(os.path.realpath("../current"), "version.yaml").read_text()
subprocess.run(["../scripts/helper"], check=True)
"""


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    top = tmp_path_factory.mktemp("everything")
    (top / "repo").mkdir()
    (top / "repo/linked.py").symlink_to("../shared/linked.py")
    ignored = [
        "data/",
        "*.yaml",
        "*.json",
        ".env",
        "optional.py",
        "dep.py",
        "in_a_child.py",
        "switch",
        "marker",
    ]
    files = dict.fromkeys(
        [
            *("PACKAGES/dep.py", "PACKAGES/unused.py", "clone/editable.py", "shared/linked.py", "named.conf"),
            *(
                "repo/data/loader.py",
                "repo/local.yaml",
                "repo/in_a_child.py",
                "scripts/setup",
                "corpus/a.bin",
            ),
            *("exp.hparams", "future.yaml", "appendable.json", "conf.d/a.yaml", "flags.txt"),
            *("corpus/statistics.json", "v1/version.yaml"),
        ],
        "X=1\n",
    ) | {
        "repo/marker": "",
        "work/cache/theirs.yaml": "X=1\n",
        "repo/.gitignore": "\n".join(ignored),
        "repo/.env": "RATE=1\nWANDB_API_KEY=first-of-two\n",
        "PACKAGES/editable.pth": str(top / "clone"),
        "scripts/launch.sh": '. "$(dirname "$0")/setup"\nFLAGS=$(cat ../flags.txt)\nexec "$@"\n',
        "scripts/helper": "#!/bin/true\n",
        "url.env": "DATA=https://me:made-up-one@example.org/v1\n",
        "v2/version.yaml": "X=2\n",
    }
    launch = RECIPE["launch"] | {"launcher": ["sh", "../scripts/launch.sh"]}
    bench = Bench(top, READS_EVERYTHING, files, launch=launch, fingerprint=["../corpus"])
    (top / "scripts/helper").chmod(0o755)
    (top / "current").symlink_to("v1")
    os.utime(top / "future.yaml", (time.time() + 3600,) * 2)
    variables = {"MODE": "<inherited>", "WANDB_API_KEY": "<inherited>"}
    bench.configure(site={"environment": "../env", "variables": variables}, overrides=["extra=../named.conf"])
    bench.variables |= {"MODE": "fast", "WANDB_API_KEY": "a-made-up-key"}
    assert bench.verdict() == "PASS"
    return bench


@contextmanager
def edited(bench, name, text="X=2\n"):
    """Give a file other content of the same size and with the same time, and then its own again."""
    path = bench.top / name.replace("PACKAGES", str(bench.packages))
    before = (path.read_bytes(), path.stat()) if path.exists() else None
    path.write_text(text)
    if before:
        os.utime(path, ns=(before[1].st_atime_ns, before[1].st_mtime_ns))
    try:
        yield path
    finally:
        path.write_bytes(before[0]) if before else path.unlink()


@pytest.mark.parametrize(
    "name",
    [
        *("PACKAGES/dep.py", "PACKAGES/editable.pth", "PACKAGES/new.egg-info", "clone/editable.py"),
        *("shared/linked.py", "named.conf", "scripts/launch.sh", "scripts/setup"),
        *("repo/data/loader.py", "repo/local.yaml", "repo/.env", "repo/in_a_child.py"),
        *("repo/optional.py", "repo/absent.yaml", "repo/dep.py", "repo/switch", "work/cache/theirs.yaml"),
        *("exp.hparams", "future.yaml", "appendable.json", "conf.d/new.yaml", "flags.txt", "scripts/helper"),
    ],
)
def test_a_run_stops_counting_while_a_file_differs_and_status_names_it(passed, name):
    with edited(passed, name) as path:
        assert passed.status().startswith("changed: ") and path.name in passed.status()
    assert passed.status() == "PASS"


@pytest.mark.parametrize("name", ["corpus/a.bin", "corpus/new.bin"])
def test_fingerprinted_data_must_stay_the_same(passed, name):
    with edited(passed, name):
        assert passed.status() == f"changed: the data in {passed.top / 'corpus'}"
    assert passed.status() == "PASS"


@pytest.mark.parametrize(
    "name",
    [
        *("PACKAGES/unused.py", "repo/made.json", "repo/by_the_shell.yaml", "corpus/a.index", "repo/marker"),
        *("corpus/statistics.json", "conf.d/notes.txt", "v2/version.yaml"),
    ],
)
def test_unread_and_generated_files_are_left_out(passed, name):
    with edited(passed, name):
        assert passed.status() == "PASS"


def test_a_link_that_is_switched_to_another_version_is_a_change(passed):
    link = passed.top / "current"
    for target, status in (("v2", f"changed: {link}/version.yaml"), ("v1", "PASS")):
        link.unlink()
        link.symlink_to(target)
        assert passed.status() == status


def test_of_an_address_only_the_password_may_change(passed):
    with edited(passed, "url.env", "DATA=https://me:made-up-two@example.org/v1\n"):
        assert passed.status() == "PASS"
    with edited(passed, "url.env", "DATA=https://me:made-up-one@example.org/v2\n"):
        assert "url.env" in passed.status()


def test_inherited_values_count_but_of_a_secret_only_that_it_is_set(passed, monkeypatch):
    monkeypatch.setitem(passed.variables, "WANDB_API_KEY", "another-made-up-key")
    with edited(passed, "repo/.env", "RATE=1\nWANDB_API_KEY=the-second-one\n"):
        assert passed.status() == "PASS"
    monkeypatch.setattr(passed, "variables", {"MODE": "slow", "WANDB_API_KEY": ""})
    assert passed.status() == "changed: variable MODE, variable WANDB_API_KEY"
    stored = [path for path in passed.results.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"a-made-up-key" in path.read_bytes()]


def test_a_move_of_everything_and_a_wiped_cache_train_nothing(passed, tmp_path):
    moved = Project(tmp_path / "moved/work", **passed.variables)
    shutil.rmtree(tmp_path / "moved")
    subprocess.run(["cp", "-a", passed.top, tmp_path / "moved"], check=True)
    shutil.rmtree(moved.cache)
    assert "Nothing to train" in moved.seatrial("status").output
    (tmp_path / "moved/exp.hparams").write_text("the copy's own")
    assert "changed: " in moved.seatrial("status").output


def test_a_folders_pass_is_not_lent_to_a_ref_that_lacks_its_ignored_files(passed):
    assert "(missing)" in passed.status(release_ref=passed.commit)


def test_a_lost_record_is_no_pass(passed):
    with edited(passed, f"work/results/runs/{RUN}/001/reads.json", "{"):
        assert "reads.json of attempt 1" in passed.status()


def test_a_run_stored_without_a_record_counts_only_for_its_own_source(passed):
    name = f"work/results/runs/{RUN}/001"
    spec = json.loads((passed.top / name / "spec.json").read_text())
    del spec["origin"]
    with (
        edited(passed, f"{name}/spec.json", json.dumps(spec)),
        edited(passed, f"{name}/reads.json", ""),
        edited(passed, "PACKAGES/dep.py"),
    ):
        assert passed.status() == "PASS"
        assert "was submitted for a folder" in passed.status(release_ref=passed.commit)


def test_a_release_in_a_subfolder_lends_its_verdict_only_where_the_rest_is_the_same(tmp_path):
    reads = "sys.path.append(str(Path(__file__).parents[1]))\nfrom common.losses import LOSS"
    bench = Bench(tmp_path, reads, {"repo/common/losses.py": "LOSS = 1.0"}, release="repo/trainer")
    assert bench.configure(release_ref=bench.commit).verdict() == "PASS"
    bench.write({"repo/README": "words"})
    assert bench.status(release_ref=commit_all(bench.repo)) == "PASS"
    bench.write({"repo/common/losses.py": "LOSS = float('nan')"})
    assert bench.status(release_ref=commit_all(bench.repo)) == "changed: ../common/losses.py"


def with_two_versions(top):
    """The user's checkout is at the good version of a package, and tag `bad` has the other."""
    files = {"repo/src/own/__init__.py": "LOSS = 1.0", "repo/pyproject.toml": '[project]\nname = "own"'}
    bench = Bench(top, "from own import LOSS", files)
    bench.write({"repo/src/own/__init__.py": "LOSS = float('nan')"})
    git(bench.repo, "tag", "bad", commit_all(bench.repo))
    git(bench.repo, "checkout", "-q", bench.commit)
    return bench.configure(release_ref="bad")


INSTALLED = {
    "PACKAGES/own/__init__.py": "LOSS = 1.0",
    "PACKAGES/own-1.dist-info/RECORD": "own/__init__.py,,\n",
}


@pytest.mark.parametrize("way", ["editable", pytest.param("copy", marks=pytest.mark.slow)])
def test_a_ref_runs_its_own_code_where_the_working_copy_is_installed(tmp_path, way):
    bench = with_two_versions(tmp_path)
    bench.write({"PACKAGES/own.pth": str(bench.repo / "src")} if way == "editable" else INSTALLED)
    assert bench.verdict() == "nonfinite_loss"


def test_a_ref_that_cannot_run_its_own_code_is_refused(tmp_path):
    bench = with_two_versions(tmp_path)
    bench.write(INSTALLED | {"PACKAGES/own-1.dist-info/RECORD": "own/__init__.py,,\nown/_C.so,,\n"})
    bench.change_recipe(launch=RECIPE["launch"] | {"command": ["{{ python }}", str(bench.repo / "train.py")]})
    with bench.inputs() as inputs:
        findings = before_staging(inputs, {}, []) + after_staging(inputs, inputs.plan.runs)
    first, second = (finding.text for finding in findings if finding.blocks)
    assert "Write `train.py`" in first and "another version of the release's package own-1" in second


def refusals(bench):
    with bench.inputs() as inputs:
        return [finding.text for finding in before_staging(inputs, {}, []) if finding.blocks]


def test_a_ref_that_would_take_its_config_from_the_working_copy_is_refused(tmp_path):
    bench = with_two_versions(tmp_path)
    assert refusals(bench.configure(overrides=[f"same={bench.repo}/pyproject.toml"])) == []
    bench.write({"repo/pyproject.toml": "# edited"})
    assert ["Write `pyproject.toml`" in text for text in refusals(bench)] == [True]

    bench.write({"go.sh": f'cd {bench.repo}\nexec "$@"'})
    bench.configure(overrides=None).change_recipe(
        launch=RECIPE["launch"] | {"launcher": ["sh", f"{tmp_path}/go.sh"]}
    )
    assert ["Remove that `cd`" in text for text in refusals(bench)] == [True]


def test_a_ref_is_refused_if_its_data_lies_only_in_the_working_copy(tmp_path):
    files = {"repo/.gitignore": "corpus", "repo/corpus/a.bin": ""}
    bench = Bench(tmp_path, "", files, fingerprint=["{{ workdir }}/corpus"])
    assert refusals(bench) == []
    (text,) = refusals(bench.configure(release_ref=bench.commit))
    assert f"lacks the data in {bench.repo}/corpus" in text


SHARES_FILES = """
import _version
index, last = Path("../scratch/index.json"), Path("../last.json")
if not index.exists():
    index.parent.mkdir()
    index.write_text(str(time.time()))
index.read_text(), last.read_text()
if "second=1" in sys.argv:
    last.write_text(str(time.time()))
"""


@pytest.mark.slow
def test_what_one_run_generates_is_no_input_of_another(tmp_path):
    files = {"repo/.gitignore": "_version.py", "last.json": "0"}
    files["go.sh"] = 'echo "BUILT = $(date +%s%N)" > _version.py\nexec "$@"'
    experiments = RECIPE["experiments"] | {"E2": {"floor": 3}}
    launch = RECIPE["launch"] | {"launcher": ["sh", "../go.sh"]}
    bench = Bench(tmp_path, SHARES_FILES, files, launch=launch, experiments=experiments)
    bench.configure(max_gpus_at_once=1, overrides={"E2": ["second=1"]}).validate()
    assert set(bench.verdicts().values()) == {"PASS"}
    shutil.rmtree(tmp_path / "scratch")
    assert "Nothing to train" in bench.seatrial("status").output
    with edited(bench, "last.json", "the user's own"):
        assert f"E1-1gpu: changed: {tmp_path}/last.json" in bench.seatrial("status").output


@pytest.mark.slow
def test_a_failure_ends_once_the_missing_data_is_there(tmp_path):
    bench = Bench(tmp_path, "open('../weights.pt')")
    assert bench.verdict() != "PASS"
    bench.write({"weights.pt": ""})
    assert bench.status() == f"changed: {tmp_path}/weights.pt (new)"


@pytest.mark.slow
def test_code_on_an_import_path_that_hides_the_probe_is_recorded(tmp_path):
    files = {"go.sh": f'export PYTHONPATH=$PWD:{tmp_path}/library\nexec "$@"', "library/dep.py": "X=1\n"}
    bench = Bench(tmp_path, "import dep", files, launch=RECIPE["launch"] | {"launcher": ["sh", "../go.sh"]})
    assert bench.verdict() == "PASS"
    with edited(bench, "library/dep.py"):
        assert "dep.py" in bench.status()


@pytest.mark.slow
def test_a_run_that_a_report_lists_as_not_run_is_trained_by_the_next_command(tmp_path):
    bench = Bench(tmp_path, "Path('litter.txt').touch()")
    bench.run()
    assert "changed: release (litter.txt)" in bench.runs()[RUN]["summary"]
    bench.run()
    assert bench.verdicts() == {RUN: "PASS"}


@pytest.mark.slow
def test_a_missing_submodules_failure_ends_once_it_is_there(tmp_path):
    bench = Bench(tmp_path, "assert os.path.exists('library/kernel.cu')", {"library/kernel.cu": ""})
    commit_all(tmp_path / "library")
    submodule = ("-c", "protocol.file.allow=always", "submodule", "-q")
    git(bench.repo, *submodule, "add", str(tmp_path / "library"), "library")
    commit_all(bench.repo)
    git(bench.repo, *submodule, "deinit", "-f", "library")
    assert bench.verdict() != "PASS"
    git(bench.repo, *submodule, "update", "--init")
    assert bench.status() == "changed: library/kernel.cu (new), submodule library (now checked out)"


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[], ["env", "PYTHONPATH=."]])
def test_bytecode_of_another_version_with_the_same_size_and_time_is_not_run(tmp_path, launcher):
    launch = RECIPE["launch"] | {"launcher": launcher}
    files = {"repo/loss.py": "LOSS = float('1.0')", "repo/.gitignore": "loss.py"}
    bench = Bench(tmp_path, "from loss import LOSS", files, launch=launch)
    assert bench.verdict() == "PASS"
    with edited(bench, "repo/loss.py", "LOSS = float('nan')"):
        assert bench.verdict() == "nonfinite_loss"


@pytest.mark.slow
def test_a_killed_trainers_record_has_the_version_that_it_read_before_an_edit(tmp_path):
    reads = "import dep\nwhile os.path.lexists('../hold'):\n    time.sleep(0.05)\nos.kill(os.getpid(), 9)"
    bench = Bench(tmp_path, reads, {"PACKAGES/dep.py": "X=1\n", "hold": ""})
    command, record = bench.begin(), bench.attempt(RUN) / "reads.json"
    until(lambda: record.exists() and "dep.py" in record.read_text())
    with edited(bench, "PACKAGES/dep.py"):
        (tmp_path / "hold").unlink()
        bench.finish(command, code=None)
        assert bench.verdicts() == {RUN: "NOT_RUN"} and not bench.attempt(RUN, 2).exists()
    assert bench.status() == "FAIL"
