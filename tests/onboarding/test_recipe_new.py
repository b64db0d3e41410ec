"""`recipe new` on trainers without torch, each with another way to take its settings."""

import shutil
import signal
import sys
import venv

import psutil
import pytest

from tests.support.project import Project, until

pytestmark = pytest.mark.slow

GLOBALS = """import sys, loop, yaml
target, horizon, keep_each, talk, start_from, pace = "out", 100000, 5000, 10, "", 0.1
for word in sys.argv[1:]:
    key, value = word[2:].split("=")
    globals()[key] = type(globals()[key])(value)
print("pace is", pace)
loop.run(target, horizon, keep_each, talk, start_from)
"""
HYDRA = """import hydra, loop
@hydra.main(config_path=".", config_name="settings", version_base=None)
def main(config):
    loop.run(config.io.place, config.run.length, config.io.each, 1, config.io.restore)
main()
"""
SETTINGS = "run: {length: 40, rate: 0.1}\nio: {place: here, each: 10, restore: null}\n"
FROM_FILE = """import sys, yaml, loop
config = yaml.safe_load(open(sys.argv[2]))
loop.run(config["io"]["place"], config["run"]["length"], config["io"]["each"], 1, config["io"]["restore"])
"""
FIXED_FOLDER = """import os, pathlib, sys, loop
last = pathlib.Path("runs/last.pkl")
line = pathlib.Path("line.txt").read_text()
every = int(os.environ.get("EVERY", 7))
loop.run("runs", int(sys.argv[1]), every, 1, last.exists() and last, line, last.name)
"""
IGNORES_RESUME = """import argparse, loop
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--out-dir", default="out")
parser.add_argument("--resume")
args = parser.parse_args()
loop.run(args.out_dir, args.steps, name="last.pkl")
"""
SELDOM_LOGGED = """import argparse, os, pickle
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--out-dir", default="out")
args = parser.parse_args()
for epoch in range(args.epochs if os.environ.get("RANK", "0") == "0" else 0):
    for step in range(0, 57 // int(os.environ.get("WORLD_SIZE", 1)), 10):
        print(f"Epoch {epoch} | Iter {step} | Loss {3 / (1 + epoch + step / 60):.4f}")
    os.makedirs(args.out_dir, exist_ok=True)
    pickle.dump(epoch, open(f"{args.out_dir}/model.pkl", "wb"))
"""
EPOCHS = """import argparse, pickle
parser = argparse.ArgumentParser()
parser.add_argument("-p", "--passes", type=int)
parser.add_argument("--save-model", action="store_true")
parser.add_argument("--out-dir")
parser.add_argument("--api-key")
args = parser.parse_args()
for epoch in range(args.passes):
    for batch in range(1, 9):
        print(f"Epoch {epoch} batch {batch}/8 loss: {3 / (8 * epoch + batch):.4f}")
if args.save_model:
    pickle.dump(1, open(f"{args.out_dir}/model.pkl", "wb"))
"""
TWO_SERIES = """import argparse, os, pickle
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--snapshot-interval", type=int, default=0)
args = parser.parse_args()
os.makedirs("out", exist_ok=True)
for epoch in range(args.epochs):
    for batch in range(1, 14):
        print(f"Epoch {epoch} batch {batch}/13 loss: {3 / (13 * epoch + batch):.4f}")
        if args.snapshot_interval and batch % args.snapshot_interval == 0:
            pickle.dump(1, open(f"out/recovery-{epoch}-{batch}.pkl", "wb"))
    pickle.dump(1, open(f"out/model-{epoch}.pkl", "wb"))
"""


def test_checkpoints_that_only_a_wrong_guess_brought_about_are_passed_over(onboarding):
    onboarding.write("train.py", TWO_SERIES)
    recipe = onboarding.run(sys.executable, "train.py", "--epochs", "3")
    assert (len(recipe.launch.overrides), recipe.checkpoints.glob) == (1, "out/model-*.pkl")


def test_settings_that_are_globals_take_the_users_overrides_as_key_equals_value(onboarding, tmp_path):
    onboarding.write("train.py", GLOBALS)
    recipe = onboarding.run(sys.executable, "train.py", "--pace=0.2", "--horizon=40", "--keep_each=10")
    assert (recipe.launch.style, recipe.launch.reserved, onboarding.to_do) == ("joined_flags", ["target"], [])
    assert {"horizon={{ stop_step or 40 }}", "talk=1"} < {*recipe.launch.overrides}

    project = Project.with_torch(tmp_path / "my work").configure(recipe=str(onboarding.out), gpus=3)
    project.configure(release_dir=str(onboarding.release), overrides=["--pace 0.7"]).validate()
    assert project.verdicts() == {"train-3gpu": "PASS"}
    assert project.logged("train-3gpu", "pace is 0.7")


def test_hydras_own_folder_is_moved_too(onboarding):
    onboarding.write("train.py", HYDRA)
    onboarding.write("settings.yaml", SETTINGS)
    recipe = onboarding.run(sys.executable, "train.py", "run.rate=0.3")
    assert (recipe.launch.style, recipe.launch.reserved) == ("hydra", ["io.place", "hydra.run.dir"])
    assert (recipe.launch.resume, onboarding.to_do) == (["io.restore={{ resume_path | hydra }}"], [])
    assert any(pin.startswith("hydra-core==") for pin in recipe.environment.packages)


def test_a_setting_that_names_the_working_folder_gets_no_credit_for_what_lands_there(onboarding):
    onboarding.write("train.py", HYDRA)
    onboarding.write("settings.yaml", SETTINGS + "hydra: {run: {dir: ./}}\n")
    recipe = onboarding.run(sys.executable, "train.py")
    assert (sorted(recipe.launch.reserved), onboarding.to_do) == (["hydra.run.dir", "io.place"], [])


def test_settings_in_a_config_file_are_set_in_a_copy_of_it(onboarding):
    onboarding.write("train.py", FROM_FILE)
    onboarding.write("settings.yaml", SETTINGS)
    command = [sys.executable, onboarding.release / "train.py", "--config", "settings.yaml"]
    launch = onboarding.run(*command).launch
    assert launch.command == ["{{ python }}", "{{ workdir }}/train.py", "--config", "{{ config_file }}"]
    assert (launch.style, launch.base_config, onboarding.to_do) == ("file", "settings.yaml", [])


def test_a_trainer_with_a_fixed_folder_and_a_finished_run_in_it_runs_in_the_output_folder(onboarding):
    onboarding.write("train.py", FIXED_FOLDER)
    onboarding.write("line.txt", "<{step}> cost={loss:.3f}")
    (onboarding.release / "runs").mkdir()
    (onboarding.release / "runs/last.pkl").write_bytes(b"I30\n.")
    recipe = onboarding.run(sys.executable, "train.py", "30")
    assert "It passed a supervised run on 2 CPU ranks." in onboarding.said
    assert (recipe.launch.command[-1], recipe.checkpoints.glob) == ("{{ stop_step or 30 }}", "runs/last.pkl")
    assert recipe.variables == {"EVERY": "{{ early_save or stop_step or 7 }}"}


def test_a_trainer_that_counts_epochs_and_saves_on_request(onboarding, tmp_path):
    onboarding.write("train.py", EPOCHS)
    (precious := tmp_path / "kept/model.pkl").parent.mkdir()
    precious.write_text("weeks of training")
    command = ["train.py", "-p", "4", "--out-dir", precious.parent, "--api-key", "sesame"]
    recipe = onboarding.run(sys.executable, *command)
    assert "It passed a supervised run on 1 CPU rank." in onboarding.said
    assert recipe.launch.overrides[0].startswith("passes={{ (stop_step")
    assert recipe.launch.overrides[1:] == ["out-dir={{ output_dir }}", "save-model"]
    assert precious.read_text() == "weeks of training"
    assert "sesame" not in onboarding.out.read_text() + onboarding.said
    assert [each.holds for each in recipe.constraints] == ["{{ gpus == 1 }}"]


def test_a_shape_whose_epochs_are_too_short_to_be_logged_is_refused_before_the_queue(onboarding, tmp_path):
    onboarding.write("train.py", SELDOM_LOGGED)
    onboarding.run(sys.executable, "train.py", "--epochs", "3")
    project = Project.with_torch(tmp_path / "my work")
    project.configure(recipe=str(onboarding.out), release_dir=str(onboarding.release), floors=100)
    project.configure(gpus=3).validate()  # an epoch has 19 steps, and the log shows 10
    assert project.verdicts() == {"train-3gpu": "PASS"}
    assert "shorter than the 10 steps" in project.configure(gpus=6).validate(code="error").output


def test_a_trainer_that_starts_afresh_beside_its_checkpoint_is_not_said_to_resume(onboarding):
    onboarding.write("train.py", IGNORES_RESUME)
    recipe = onboarding.run(sys.executable, "train.py", "--steps", "30")
    assert (recipe.checkpoints.glob, recipe.launch.resume) == ("last.pkl", [])
    assert not recipe.training.resumes
    assert any("No way to resume was found" in line for line in onboarding.to_do)
    assert recipe.todo == ["No way to resume is known."]


def test_what_was_not_learnt_is_marked_in_a_recipe_that_loads(onboarding):
    onboarding.write("train.py", "import loop\nloop.run(None, 9)")
    recipe = onboarding.run(sys.executable, "train.py")
    ending, saving = onboarding.to_do
    assert ("ends the training" in ending, "No test start left a checkpoint" in saving) == (True, True)
    assert recipe.experiments["train"].floor <= 9
    assert "It has had no supervised run." in onboarding.said


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import absent_module", "my code/train.py"),
        ("print('hello')", "no training step"),
        ("open(bytes.fromhex({release!r}).decode() + '/log.txt', 'w')", "may change no file of yours"),
    ],
)
def test_a_command_that_does_not_train_is_refused(onboarding, code, words):
    onboarding.write("train.py", code.format(release=bytes(onboarding.release).hex()))
    onboarding.run(sys.executable, "train.py", code=2)
    assert (words in onboarding.said, "seatrial/probe" in onboarding.said) == (True, False)


def test_a_terminated_command_leaves_no_trainer_running(onboarding):
    onboarding.write(
        "train.py", "import os, time\nprint(os.getpid(), file=open('pid', 'w'))\ntime.sleep(600)"
    )
    process = onboarding.start(sys.executable, "train.py")
    pid_file = until(lambda: next(onboarding.tmp.glob("*/tree/*/pid"), None))
    trainer = psutil.Process(int(until(pid_file.read_text)))
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert (process.returncode, trainer.is_running(), onboarding.out.exists()) == (143, False, False)
    assert not any(onboarding.tmp.iterdir())


RESUMING = """import argparse, glob, sys, loop
parser = argparse.ArgumentParser()
for flag in ("--steps", "--save-every"):
    parser.add_argument(flag, type=int, default=10)
for flag in ("--out-dir", "--tokenizer-checkpoint", "--load-path", "--snapshot"):
    parser.add_argument(flag)
{more}
args = parser.parse_args()
loop.run(args.out_dir, args.steps, args.save_every, 1, {start})
"""
NEWEST = 'max(glob.glob(args.out_dir + "/state_*"), key=lambda name: (len(name), name), default=None)'


def resuming(onboarding, start, more="", options=()):
    onboarding.write("train.py", RESUMING.format(more=more, start=start))
    command = ["train.py", "--steps", "30", "--save-every", "10", "--out-dir", "out"]
    return onboarding.run(sys.executable, *command, options=options)


def test_a_trainer_that_resumes_by_itself_gets_no_setting_for_it(onboarding):
    recipe = resuming(onboarding, NEWEST)
    assert (recipe.launch.resume, recipe.training.resumes, onboarding.to_do) == ([], True, [])


def test_a_resume_may_take_a_switch_and_a_path(onboarding):
    switch = 'parser.add_argument("--resume", action="store_true")'
    recipe = resuming(onboarding, "args.resume and args.load_path", switch)
    assert (recipe.launch.resume, onboarding.to_do) == (["resume", "load-path={{ resume_path }}"], [])


def test_a_crash_under_the_right_flag_stays_a_failure_and_its_log_is_kept(onboarding, tmp_path):
    recipe = resuming(onboarding, "args.resume and 1 / 0", 'parser.add_argument("--resume")')
    assert (recipe.launch.resume, recipe.training.resumes) == (["resume={{ resume_path }}"], True)
    assert "mine.logs/run-1" in onboarding.said
    assert "ZeroDivisionError" in (tmp_path / "mine.logs/run-1/resume/unchanged/job.err").read_text()
    project = Project.with_torch(tmp_path / "my work")
    project.configure(recipe=str(onboarding.out), release_dir=str(onboarding.release), gpus=1).validate()
    assert project.verdicts() == {"train-1gpu": "resume_mismatch"}


def test_the_flags_that_a_user_knows_are_not_guessed(onboarding):
    options = ["--steps-flag", "--steps", "--save-flag", "save_every", "--resume-flag", "snapshot"]
    recipe = resuming(onboarding, "args.snapshot", options=options)
    assert (recipe.launch.resume, onboarding.to_do) == (["snapshot={{ resume_path }}"], [])
    assert (onboarding.said.count("Trying"), onboarding.said.count("Making a supervised run")) == (1, 1)


def test_no_path_of_the_trainers_environment_is_written(onboarding, tmp_path):
    venv.create(environment := tmp_path / "its-own-environment", symlinks=True)
    packages = next(environment.glob("lib/python3*/site-packages"))
    shutil.copy(onboarding.release / "loop.py", packages)
    (packages / "script.py").write_text(RESUMING.format(more="", start=NEWEST))
    command = [
        packages / "script.py",
        "--steps",
        "30",
        "--out-dir",
        "out",
        "--snapshot",
        packages / "loop.py",
    ]
    recipe = onboarding.run(environment / "bin/python", *command)
    assert recipe.launch.command == ["{{ python }}", "{{ site_packages }}/script.py"]
    assert "its-own-environment" not in onboarding.out.read_text()
    assert "It passed a supervised run" in onboarding.said
