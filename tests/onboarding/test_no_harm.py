"""`recipe new` changes no file of the user's, and copies no secret."""

import sys

import pytest
from typer.testing import CliRunner

from seatrial import confinement
from seatrial.cli.main import build
from seatrial.errors import InputError
from seatrial.onboarding.harmless import is_harmless_assignment, is_harmless_setting, is_harmless_variable
from seatrial.onboarding.settings import _parse
from tests.onboarding.conftest import snapshot
from tests.support.project import Project

PRUNING = """import argparse, glob, os, loop
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--out-dir", default={default!r})
for flag in ("--corpus", "--wandb-key", "--auth"):
    parser.add_argument(flag)
args = parser.parse_args()
print(os.getenv("NOTIFY"), os.getenv("LAYERS"), os.getenv("ALIAS"), args.corpus and open(args.corpus).read())
loop.run(args.out_dir, args.steps)
for old in sorted(glob.glob(args.out_dir + "/state_*"), key=os.path.getmtime)[:-1]:
    os.remove(old)
"""


@pytest.fixture
def kept(tmp_path):
    """A real run's output folder, outside the release, which must stay as it is."""
    (folder := tmp_path / "scratch/outputs").mkdir(parents=True)
    (folder / "state_9000.pkl").write_text("weeks of training")
    before = snapshot(folder.parent)
    yield folder
    assert snapshot(folder.parent) == before


@pytest.mark.slow
def test_a_linked_output_folder_is_kept_and_data_is_fingerprinted(onboarding, kept, tmp_path):
    onboarding.write("train.py", PRUNING.format(default="outputs"))
    (onboarding.release / "outputs").symlink_to(kept)
    (corpus := tmp_path / "words.bin").write_text("some words")
    recipe = onboarding.run(sys.executable, "train.py", "--out-dir", "outputs", "--corpus", corpus)
    assert (recipe.launch.reserved, recipe.fingerprint) == (["out-dir"], [str(corpus)])

    project = Project.with_torch(tmp_path / "my work")
    project.configure(recipe=str(onboarding.out), release_dir=str(onboarding.release), gpus=1).validate()
    assert "Nothing to train" in project.seatrial("status").output
    corpus.write_text("other words")
    assert "Nothing to train" not in project.seatrial("status").output


@pytest.mark.slow
def test_a_default_output_folder_is_kept_and_no_secret_is_copied(onboarding, kept, monkeypatch):
    onboarding.write("train.py", PRUNING.format(default=str(kept)))
    onboarding.write("go.sh", f'export ALIAS=$PHRASE NCCL_ALGO=Ring\nexec {sys.executable} train.py "$@"\n')
    for name, value in {"NOTIFY": "sesame-one", "PHRASE": "sesame-two", "LAYERS": "4"}.items():
        monkeypatch.setenv(name, value)
    recipe = onboarding.run("bash", "go.sh", "--wandb-key", "sesame-three", "--auth=me:sesame")
    assert "sesame" not in onboarding.out.read_text() + onboarding.said
    inherited = {"NOTIFY": "<inherited>", "ALIAS": "<inherited>"}
    assert recipe.variables == inherited | {"LAYERS": "4", "NCCL_ALGO": "Ring"}
    assert "out-dir={{ output_dir }}" in recipe.launch.overrides
    assert "It passed a supervised run" in onboarding.said


@pytest.mark.slow
def test_a_launch_script_deletes_nothing_in_the_release_or_outside(onboarding, kept, tmp_path, monkeypatch):
    (cache := tmp_path / "scratch-cache").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    onboarding.write("train.py", PRUNING.format(default="outputs"))
    for name in ("train.log", "outputs/state_7.pkl", *(f"samples/{number}.png" for number in range(2001))):
        onboarding.write(name, "of the real run")
    script = f"""set -e; cd "{onboarding.release}"
        rm -rf outputs samples/*.png {kept}/*
        touch "$(mktemp)" "$XDG_CACHE_HOME/compiled"
        {sys.executable} train.py --out-dir {kept} | tee train.log
    """
    onboarding.write("go.sh", script)
    onboarding.run("bash", "go.sh")
    assert "It passed a supervised run" in onboarding.said
    assert [*cache.iterdir(), *onboarding.tmp.iterdir()] == []


def invoke(tmp_path, *command):
    words = ["recipe", "new", "--release-dir", str(tmp_path), "--out", f"{tmp_path}/new.yaml", "--", *command]
    CliRunner().invoke(build(words), words, catch_exceptions=False)


def test_a_machine_that_cannot_confine_needs_a_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "available_method", lambda: None)
    with pytest.raises(InputError, match="add --unconfined"):
        invoke(tmp_path, "touch", str(tmp_path / "started"))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("text", "words"), [("python 'x", "Check its quotes"), ("  ", "is empty")])
def test_a_quoted_command_that_has_no_words_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        invoke(tmp_path, text)


@pytest.mark.slow
def test_a_quoted_command_may_be_longer_than_a_files_name(onboarding):
    onboarding.write("train.py", "print('hello')")
    onboarding.run(f"{sys.executable} train.py --note {'x' * 300}", code=2)
    assert "no training step" in onboarding.said


@pytest.mark.parametrize(
    ("name", "value", "is_copied"),
    [
        ("--hf-token", "plain", False),
        ("--pass", "hunter2", False),
        ("--login", "me:hunter2", False),
        ("--notify", "https://hooks.example.org/services/abc", False),
        ("--store", "postgres://me:hunter2@db", False),
        ("--logger", '{"api_key": "hunter2"}', False),
        ("--id", "0123456789abcdef0123456789abcdef", False),
        ("--key", "hunter", False),
        ("--acme-key", "Made-Up", False),
        ("--db_pw", "hunter", False),
        ("--wandb.login", "hunter", False),
        ("--s3", "id:hunter", False),
        ("--sas", "sv=1&sig=abc", False),
        ("--s3-data", "s3://bucket/data", True),
        ("--db", "localhost:5432", True),
        ("--prompt_key", "question", True),
        ("--comm-hook", "PowerSGD", True),
        ("--revision", "0123456789abcdef0123456789abcdef", True),
        ("--class", "Wav2Vec2ForPreTraining", True),
        ("--pad_token", "<pad>", True),
        ("--split", "train[:10%]", True),
    ],
)
def test_an_argument_is_judged_by_its_name_and_its_look(name, value, is_copied):
    assert is_harmless_setting(name, [value]) == is_copied


@pytest.mark.parametrize(
    "arguments",
    [
        [("--dsn", "host=db password=x")],
        [("--query", "a=1&b=2"), ("lr=1",)],
        [("--tag", "team=vision"), ("--steps", "3")],
        [("--debug",), ("lr=1",), ("steps=3",)],
    ],
)
def test_a_flag_keeps_a_value_that_has_an_equals_sign_and_a_switch_takes_no_setting(arguments):
    words = [word for argument in arguments for word in argument]
    assert [argument.words for argument in _parse(words, [])] == arguments


def test_a_variable_is_copied_only_if_it_is_plain_or_the_command_writes_it_out(tmp_path):
    values = ["8", "1e-4", "true", str(tmp_path), "word", "12345678901234"]
    assert [is_harmless_variable("X", value) for value in values] == [True] * 4 + [False] * 2
    scripts = ["export X=word", 'X="${X:-word}"', "X=$OTHER", "source ~/.secrets"]
    assert [is_harmless_assignment("X", "word", script) for script in scripts] == [True, True, False, False]
    assert not is_harmless_assignment("DB_PASSWORD", "word", "DB_PASSWORD=word")
