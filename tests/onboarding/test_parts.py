"""The parts of `recipe new` that need no process."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings, strategies
from typer.testing import CliRunner

from seatrial.cli.main import build, spread
from seatrial.cli.retry import starting_point
from seatrial.config import recipe
from seatrial.config.base import Strict
from seatrial.config.launch import Launch, Services
from seatrial.config.logs import LogFormat
from seatrial.errors import InputError
from seatrial.onboarding.commented import Commented, as_yaml
from seatrial.onboarding.packages import hub_assets
from seatrial.onboarding.step_lines import make_pattern, read_step_lines
from seatrial.onboarding.usage import Usage
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.command import Derived
from seatrial.plan.overrides import as_arguments, as_file, respelled
from seatrial.runs.spec import Resume
from tests.support.project import ROOT


@pytest.mark.parametrize(
    ("style", "words"),
    [
        ("joined_flags", ["--max_iters=9", "--compile", "--name=a b=c"]),
        ("flags", ["--max_iters", "9", "--compile", "--name", "a b=c"]),
    ],
)
def test_a_users_flags_are_written_in_the_recipes_style(style, words):
    launch = Launch(command=["train"], style=style, overrides=["max_iters=5"])
    overrides = [*launch.overrides, *respelled(launch, ["--max-iters 9", "compile", "--name=a b=c"])]
    assert as_arguments(style, overrides) == words


def test_a_copy_of_a_json_config_is_json(tmp_path):
    (tmp_path / "base.json").write_text('{\n\t"rate": 1e-4, "steps": 5}')
    assert as_file(tmp_path / "base.json", ["steps=9"]) == '{\n  "rate": 0.0001,\n  "steps": 9\n}'


def test_retry_names_a_checkpoint_that_has_no_step():
    starts = [Resume(attempt=1, step=step, path=Path("out/ckpt.pt")) for step in (0, 30)]
    assert [*map(starting_point, [*starts, None])] == ["its checkpoint ckpt.pt", "step 30", "the start"]


def test_a_trainers_own_config_flag_is_not_repeated():
    assert spread(["new", "--", "python", "--config", "a.yaml", "b=1"])[3:] == ["--config", "a.yaml", "b=1"]


def test_a_missing_release_and_a_taken_file_are_named_at_once(tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    words = [
        "recipe",
        "new",
        "--release-dir",
        f"{tmp_path}/gone",
        "--out",
        f"{tmp_path}/mine.yaml",
        "--",
        "x",
    ]
    with pytest.raises(InputError, match=r"(?s)gone is not a folder.*mine.yaml is there already"):
        CliRunner().invoke(build(words), words, catch_exceptions=False)


@pytest.mark.parametrize(
    "line",
    [
        "tick {step} :: rate 0.01 :: J = {loss}",
        '{{"t": {step}, "seconds": {step}.25, "nll": {loss}}}',
        "12:00:0{step} [tokens {tokens}] cost={loss} @{step}",
        "{step},{loss},0.001",
        "{step}\t{loss}",
    ],
)
def test_a_pattern_is_made_for_lines_in_no_known_format(line):
    losses = ["4.5", "3.25", "3.75", "2.5"]
    lines = [line.format(step=step, tokens=512 * step, loss=loss) for step, loss in enumerate(losses, 1)]
    pattern = make_pattern(["width 32", *lines, "eval 4 error 2.25"], [])
    later = [re.search(pattern, line.format(step=9, tokens=1, loss=loss)) for loss in ("1e-05", "nan")]
    assert [(each["step"], each["loss"]) for each in later] == [("9", "1e-05"), ("9", "nan")]


def test_the_loss_that_the_probe_saw_is_chosen_among_numbers_with_no_telling_label():
    lines = [f"n {step} a {a} b {b}" for step, a, b in [(1, 0.5, 7.25), (2, 0.25, 6.5), (3, 0.75, 6.75)]]
    assert re.search(make_pattern(lines, [7.2501]), lines[1])["loss"] == "6.5"


def test_counts_that_start_again_in_each_round_are_added_up(tmp_path):
    lines = [f"R{lap} #{tick} cost {1 / (lap * 4 + tick):.3f}" for lap in (1, 2, 3) for tick in (1, 2, 3, 4)]
    (tmp_path / "log").write_text("\n".join(lines))
    assert read_step_lines(tmp_path / "log", []).iters == 12


def test_the_source_shows_what_a_setting_is_used_for(tmp_path):
    (tmp_path / "train.py").write_text(
        "def fit(length, gap):\n"
        "    for n in range(length):\n"
        "        loss.backward()\n"
        "        if n % gap == 0: torch.save(model, path)\n"
        "layers = [Layer() for _ in range(args.depth)]\n"
        "if args.mode == 'resume': torch.load(path)\n"
        "fit(args.budget, gap=int(config['cadence']))\n"
    )
    usage = Usage([tmp_path / "train.py"])
    uses = [usage.uses(name) for name in ("budget", "io.cadence", "depth", "mode")]
    assert uses == [{"bound"}, {"saving"}, set(), {"loading", "is resume"}]


def test_a_name_that_much_is_passed_through_links_no_settings(tmp_path):
    others = "".join(f"other_{number} = x\n" for number in range(20))
    (tmp_path / "train.py").write_text(f"x = args.channels\nepochs = x\n{others}")
    assert Usage([tmp_path / "train.py"]).aliases("channels") == {"channels", "x"}


def test_hub_files_that_were_read_become_assets(tmp_path):
    repo = tmp_path / "models--org--small-model"
    for name, text in {
        "refs/main": "abc",
        "snapshots/abc/config.json": "",
        "snapshots/abc/w.bin": "",
    }.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
    assets = hub_assets([repo / "snapshots/abc/config.json", tmp_path / "data.txt"])
    assert assets == {"org_small_model": {"repo": "org/small-model", "files": ["config.json", "w.bin"]}}


def test_no_link_in_the_copy_leads_to_a_folder_of_the_release(tmp_path):
    release, scratch = tmp_path / "release", tmp_path / "scratch"
    (release / "runs").mkdir(parents=True)
    (release / "latest").symlink_to(release / "runs")
    (tmp_path / "data.txt").write_text("beside it")
    scratch.mkdir()
    (workspace := Workspace(release, scratch)).reset()
    assert (workspace.copy / "latest").resolve() == workspace.copy / "runs"
    assert (workspace.copy / "../data.txt").read_text() == "beside it"
    assert workspace.into_copy(f"--a={release}/x,{release}-old") == f"--a={workspace.copy}/x,{release}-old"


@settings(max_examples=150, deadline=None)
@given(strategies.text() | strategies.text("ab -:#,[]{}'\"\\\n1"))
def test_any_text_comes_back_from_the_written_yaml(text):
    written = as_yaml([{"one": Commented(text, text), "many": [text, text], "rows": [{"key": text}]}])
    assert yaml.safe_load(written) == {"one": text, "many": [text, text], "rows": [{"key": text}]}


def test_the_manual_names_every_recipe_key_and_template_variable():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("writing-a-recipe.md", "metrics.md"))
    models = [*vars(recipe).values(), Services]
    models = [each for each in models if isinstance(each, type) and issubclass(each, Strict)]
    keys = [key for model in models if model is not LogFormat for key in model.model_fields]
    keys.remove("texts")  # filled in when the recipe is loaded
    keys += [each.name for each in fields(Derived)]
    assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}[`.]", manual)] == []
