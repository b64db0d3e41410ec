"""A draft for a trainer of a framework that has a shipped recipe, which then need not be learnt.

The user's command says what is trained. The shipped recipe says how it stops, saves, logs and resumes.
"""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seatrial.config.logs import LogFormat
from seatrial.config.recipe import Recipe
from seatrial.config.recipes import shipped_recipes
from seatrial.errors import InputError
from seatrial.onboarding.command_line import CommandLine, Resume, SettingTemplate
from seatrial.onboarding.commented import Commented
from seatrial.onboarding.draft import Choices, Draft
from seatrial.onboarding.known_flags import normalised
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.pacing import FLOOR, Pacing
from seatrial.onboarding.settings import Program, Setting
from seatrial.plan.command import Derived
from seatrial.plan.overrides import key_of
from seatrial.plan.templates import render
from seatrial.probe.schema import ArgparseOption

_OF_AN_ATTEMPT = re.compile(r"\b(?:stop_step|early_save|output_dir)\b")
_FLAG_STYLES = ("flags", "joined_flags")


def _key(template: str) -> str:
    """Return the key of an override in a short run, or nothing if it needs more of its own recipe."""
    context = asdict(Derived(stop_step=FLOOR, early_save=FLOOR - 1, resume_path="/RESUME_PATH"))
    with suppress(InputError):
        return normalised(key_of(render(template, context | {"given": {}})))
    return ""


def taken_overrides(recipe: Recipe) -> dict[str, str]:
    """Return by their keys the overrides that hold for any trainer of the framework."""
    kept, reserved = (set(map(normalised, keys)) for keys in (recipe.framework.keep, recipe.launch.reserved))
    by_key = {_key(template): template for template in recipe.launch.overrides}
    return {
        key: template
        for key, template in by_key.items()
        if key
        and (_OF_AN_ATTEMPT.search(template) or key in kept or (key in reserved and "{" not in template))
    }


def _runs(trainer: Observed, module: str) -> bool:
    path = module.replace(".", "/")
    files = {*trainer.modules, f"/{trainer.head[-1]}"}
    return trainer.head[-1] == module or any(
        file.endswith((f"/{path}.py", f"/{path}/__init__.py")) for file in files
    )


def _takes_the_flags(trainer: Observed, program: Program, recipe: Recipe) -> bool:
    """A script may import a framework, and still have a command line of its own."""
    takes_pairs = program.hydra or any(each.given and each.place == "pair" for each in program.settings)
    if takes_pairs == (recipe.launch.style in _FLAG_STYLES):
        return False
    declared = {normalised(flag) for option in trainer.all(ArgparseOption) for flag in option.flags}
    needed = {key for key, template in taken_overrides(recipe).items() if "stop_step" in template}
    given = {normalised(each.key) for each in program.settings if each.given and each.place == "flag"}
    # A parser that knows none of the command's flags is some library's.
    is_the_trainers_parser = bool(declared & given if given else declared)
    return needed <= declared or not is_the_trainers_parser


def recognise(trainer: Observed, program: Program) -> Recipe | None:
    """Return the shipped recipe of the trainer's framework. Of several, the one with the narrowest module."""
    found = [
        (module.count("."), recipe)
        for recipe in shipped_recipes()
        for module in recipe.framework.modules
        if _runs(trainer, module) and _takes_the_flags(trainer, program, recipe)
    ]
    return max(found, key=lambda pair: pair[0])[1] if found else None


@dataclass(frozen=True)
class FrameworkDraft(Draft):
    shipped: Recipe

    @cached_property
    def pacing(self) -> Pacing:
        return Pacing(FLOOR, {}, {"format": self.shipped.logs.format or ""}, 1, [])

    @property
    def can_pass(self) -> bool:
        return True

    @property
    def has_a_limit(self) -> bool:
        return True

    @property
    def may_refuse_its_folder(self) -> bool:
        return False

    @property
    def strays(self) -> list[Path]:
        """Without a folder in the command, the test start wrote to the default one, which is now moved."""
        has_folder = any(each.given for each in self.variations.outputs.settings)
        return super().strays if has_folder else []

    @property
    def resumes(self) -> list[Resume]:
        return super().resumes if self.known.resume else [Resume(is_named=True, is_certain=True)]

    @cached_property
    def _taken(self) -> dict[str, str]:
        return taken_overrides(self.shipped)

    @cached_property
    def _replaced(self) -> frozenset[Setting]:
        """The user's arguments that a run must not have. Those for the length stay, for the full tiers."""
        given = [each for each in self.variations.program.settings if each.given and each.place == "flag"]
        keys = {key for key, template in self._taken.items() if "stop_step" not in template}
        # A command may resume from where it saves, and a run has a folder of its own.
        folders = {each.value for each in self.variations.outputs.settings} - {None}
        resuming = set(map(_key, self.shipped.launch.resume))
        return frozenset(
            each
            for each in given
            if normalised(each.key) in keys or (normalised(each.key) in resuming and each.value in folders)
        )

    def _changes(self, choices: Choices) -> dict[Setting, SettingTemplate]:
        by_steps = self.learner.hints.by_steps.items()
        changes = super()._changes(choices)
        changes |= {each: SettingTemplate(value) for each, value in by_steps if each.place == "flag"}
        return {
            setting: change
            for setting, change in changes.items()
            if setting.declared and setting.place != "file" and normalised(setting.key) not in self._taken
        }

    def _line(self, choices: Choices) -> CommandLine:
        return replace(super()._line(choices), left_out=self._replaced, given_style=self.shipped.launch.style)

    def _launch(self, choices: Choices, line: CommandLine) -> dict[str, Any]:
        launch, shipped = super()._launch(choices, line), self.shipped.launch
        first, *others = (self._for_short_runs(key, template) for key, template in self._taken.items())
        comment = f"From the shipped recipe `{self.shipped.name}`. They replace earlier ones of the same key."
        launch["overrides"] += [Commented(first, comment), *others]
        launch["resume"] = launch["resume"] if self.known.resume else shipped.resume
        launch["reserved"] += [key for key in shipped.reserved if normalised(key) in self._taken]
        return launch

    def _for_short_runs(self, key: str, template: str) -> str:
        """Leave the full tiers their length, and their interval between saves if the user has set one."""
        settings = self.variations.program.settings
        is_set = any(
            normalised(each.key) == key and (each.given or each.place == "file") for each in settings
        )
        needs_a_condition = "stop_step" in template and "if stop_step" not in template
        if needs_a_condition and (is_set or "early_save" not in template):
            return f"{{% if stop_step %}}{template}{{% endif %}}"
        return template

    def _checkpoints(self, choices: Choices) -> dict[str, Any]:
        rule = self.shipped.checkpoints
        required = [pattern for pattern in rule.require if "{" not in pattern]
        return {"glob": rule.glob, "require": required, "pointer": rule.pointer}

    def _logs(self) -> Commented:
        """A bar's total is that of the shipped recipe's own command, and the format does without it."""
        logs = self.shipped.logs
        usual = LogFormat.model_validate({"format": logs.format}).model_dump()
        own = logs.model_dump(exclude={"bar"}).items()
        keys = {"format": logs.format} | {key: value for key, value in own if value != usual[key]}
        return Commented(keys, f"As in the shipped recipe `{self.shipped.name}`.")

    @property
    def _claims(self) -> dict[str, Any]:
        return self.shipped.training.model_dump(exclude_unset=True, exclude={"dtypes"})

    @cached_property
    def twins(self) -> dict[str, Any]:
        """A shipped twin with a template rests on the shipped recipe's own settings."""
        plain = {
            name: twin.model_dump(exclude_unset=True, include={"overrides", "expect"})
            for name, twin in self.shipped.twins.items()
            if twin and not any("{" in override for override in twin.overrides)
        }
        return self._proposed_twins() | plain
