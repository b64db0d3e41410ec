"""`recipe new` on a trainer of a framework that has a shipped recipe."""

import sys

import pytest

from seatrial.config.recipes import shipped_recipes
from seatrial.onboarding.frameworks import taken_overrides

LIKE_MEGATRON = """import argparse, os, pathlib, pickle, megatron.training
parser = argparse.ArgumentParser()
for flag in ("--train-iters", "--save-interval", "--exit-interval", "--log-interval", "--num-layers"):
    parser.add_argument(flag, type=int, default=1000)
for flag in ("--save", "--load", "--data-cache-path"):
    parser.add_argument(flag)
args = parser.parse_args()
pointer = "latest_checkpointed_iteration.txt"
saved = pathlib.Path(args.load or "", pointer)
for step in range(1 + int(saved.exists() and saved.read_text()), args.train_iters + 1):
    if step % args.log_interval == 0:
        print(f" iteration {step}/ {args.train_iters} | consumed samples: {step} | lm loss: {9 / step:.6E} |")
    if step % args.save_interval == 0 or step == args.exit_interval:
        os.makedirs(folder := f"{args.save}/iter_{step:07}", exist_ok=True)
        pathlib.Path(folder, "state.pkl").write_bytes(pickle.dumps(step))
        pathlib.Path(args.save, pointer).write_text(str(step))
    if step == args.exit_interval:
        break
"""


@pytest.mark.parametrize(
    "recipe", [each for each in shipped_recipes() if each.framework.modules], ids=lambda each: each.name
)
def test_each_framework_tells_how_to_stop_save_and_write(recipe):
    taken = " ".join(taken_overrides(recipe).values())
    assert [word for word in ("stop_step", "early_save", "output_dir") if word not in taken] == []


@pytest.mark.slow
def test_it_takes_one_test_start_and_one_supervised_run(onboarding):
    onboarding.write("pretrain.py", LIKE_MEGATRON)
    onboarding.write("megatron/training/__init__.py", "")
    flags = ["--num-layers", "2", "--train-iters", "40", "--log-interval", "10", "--save-interval", "20"]
    recipe = onboarding.run(sys.executable, "pretrain.py", *flags, "--save", "out", "--load", "out")
    assert ("Trying" in onboarding.said, onboarding.said.count("Making")) == (False, 1)
    assert "It passed a supervised run" in onboarding.said
    assert (recipe.checkpoints.glob, recipe.logs.format) == ("checkpoints/iter_*", "megatron")
    assert recipe.launch.overrides[:3] == ["num-layers=2", "train-iters=40", "save-interval=20"]
    assert not any(each.startswith("load=") for each in recipe.launch.overrides)
    assert onboarding.out.read_text().endswith("logs:\n  format: megatron\n")
    assert recipe.launch.resume == ["load={{ output_dir }}/checkpoints"]


@pytest.mark.slow
def test_a_script_that_only_imports_the_framework_is_learnt(onboarding):
    onboarding.write("megatron/training/__init__.py", "")
    script = "import argparse, loop, megatron.training\nparser = argparse.ArgumentParser()\n"
    script += "parser.add_argument('--steps', type=int)\nloop.run(None, parser.parse_args().steps)"
    onboarding.write("train.py", script)
    assert onboarding.run(sys.executable, "train.py", "--steps", "9").launch.overrides[0].startswith("steps=")
    assert "shipped" not in onboarding.said
