"""The trainer's arguments and variables, as a recipe's templates."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seatrial.config.launch import Style
from seatrial.inputs.caches import cache_variables
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.harmless import is_harmless_assignment, is_harmless_setting, is_harmless_variable
from seatrial.onboarding.scratch_caches import CACHE_VARIABLES
from seatrial.onboarding.settings import Argument, Program, Setting
from seatrial.onboarding.variations import Variations
from seatrial.plan.overrides import key_of

_INHERITED = "<inherited>"
_PATH = re.compile(r"\{\{ (output_dir|workdir|release|resume_path) \}\}([^'{]*)")
_QUOTING = {"hydra": "hydra", "file": "tojson"}
_LEFT_OUT = (
    "{} is left out, since it may hold a secret. If it does, export it as a variable that the trainer reads. "
    "If not, add it here."
)
_EXPORT_IT = (
    "The command set {}, which may hold a secret. Export it before a run, or else write its value here."
)
_STYLES: dict[Style, str] = {
    "hydra": "follow the command as Hydra's",
    "pairs": "follow the command as key=value",
    "flags": "follow the command as --key value",
    "joined_flags": "follow the command as --key=value",
    "file": "are written into a copy of `base_config`",
}


class SettingTemplate(NamedTuple):
    template: str
    """The setting's value. A switch is turned on whatever it is."""
    comment: str = ""
    when: str = ""
    """A template's condition, without which the setting is left out."""

    def word(self, text: str) -> str:
        return f"{{% if {self.when} %}}{text}{{% endif %}}" if self.when else text

    def commented(self, text: str) -> str | Commented:
        return Commented(self.word(text), self.comment) if self.comment else self.word(text)


class ResumeSetting(NamedTuple):
    setting: Setting
    template: str


class Resume(NamedTuple):
    """One way to have the trainer go on from a checkpoint."""

    settings: tuple[ResumeSetting, ...] = ()
    is_named: bool = False
    """Whether a setting's name says that it resumes."""
    is_certain: bool = False
    """Whether the user or a shipped recipe says so."""

    @property
    def title(self) -> str:
        return " and ".join(each.setting.title for each in self.settings)


@dataclass(frozen=True)
class CommandLine:
    """The settings that fit the style become overrides, and all else stays in `command`."""

    variations: Variations
    changes: Mapping[Setting, SettingTemplate]
    resume: Resume
    left_out: frozenset[Setting] = frozenset()
    given_style: Style | None = None

    @property
    def program(self) -> Program:
        return self.variations.program

    @cached_property
    def style(self) -> Style:
        if self.given_style:
            return self.given_style
        program = self.program
        given = [each for each in program.settings if each.given and each != program.config]
        resuming = [each.setting for each in self.resume.settings]
        places = {each.place for each in [*given, *self.changes, *resuming]}
        if program.hydra or "pair" in places:
            return "hydra" if program.hydra else "pairs"
        if program.config and ("file" in places or "flag" not in places):
            return "file"
        return "joined_flags" if program.joined else "flags"

    def is_override(self, setting: Setting) -> bool:
        if self.style not in ("flags", "joined_flags"):
            return setting.place == ("file" if self.style == "file" else "pair")
        settings = [each.setting for each in self.program.arguments]
        # A flag before a subcommand belongs to another parser than those after it.
        last_word = max((at for at, each in enumerate(settings) if each and each.place == "word"), default=0)
        needs_equals = self.style == "flags" and setting.given and re.match(r"-\D|$", setting.value or "")
        return setting.key.startswith("--") and not (needs_equals or setting in settings[:last_word])

    @cached_property
    def _all_changes(self) -> dict[Setting, SettingTemplate]:
        """The changes, with the resume's settings that cannot go under `launch.resume`."""
        resuming = {
            setting: SettingTemplate(template, "Makes it go on from a checkpoint.", when="resume_path")
            for setting, template in self.resume.settings
            if not self.is_override(setting)
        }
        return {**self.changes, **resuming}

    def literal(self, text: str) -> str:
        """Return a template that gives this text, wherever the release and the environment then are."""
        workspace = self.variations.workspace
        text = re.sub(r"\{(?=[{%#])", "{{ '{' }}", workspace.without_stand_ins(text))
        for folder, variable in self.variations.first.environment_folders.items():
            for spelling in (folder, workspace.into_copy(folder)):
                text = re.sub(rf"(?<![\w./-]){re.escape(spelling)}(?![^/:])", f"{{{{ {variable} }}}}", text)
        parts = workspace.into_copy(text).split(str(workspace.copy))
        if text.startswith("../"):  # the trainer may run in its output folder
            parts = ["", f"/{workspace.workdir / parts[0]}", *parts[1:]]
        return ("{{ release }}" if workspace.workdir.parts else "{{ workdir }}").join(parts)

    def _override(self, setting: Setting, change: SettingTemplate) -> str | Commented:
        value, key = change.template, setting.key.removeprefix("--")
        if self.style in _QUOTING and (path := _PATH.fullmatch(value)):
            whole = f"({path[1]} ~ '{path[2]}')" if path[2] else path[1]
            value = f"{{{{ {whole} | {_QUOTING[self.style]} }}}}"
        return change.commented(key if setting.switch else f"{key}={value}")

    def _spelled(self, setting: Setting, change: SettingTemplate) -> list[str | Commented]:
        first, *rest = self.program.spelled(setting, change.template)
        return [change.commented(first), *map(change.word, rest)]

    def _words(self, argument: Argument) -> list[str | Commented]:
        setting = argument.setting
        if setting and setting == self.program.config and self.style == "file":
            return self._spelled(setting, SettingTemplate("{{ config_file }}"))
        if setting and setting in self._all_changes:
            return self._spelled(setting, self._all_changes[setting])
        if argument.words[1:] == ("",):
            return [f"{argument.words[0]}="]  # an empty word would be left out
        return [self.literal(word) for word in argument.words]

    def _head(self) -> list[str | Commented]:
        *options, script = self.program.head
        is_installed = Path(script).parent == Path(self.variations.first.trainer.started.python).parent
        last = f"{{{{ env_dir }}}}/bin/{Path(script).name}" if is_installed else self.literal(script)
        return ["{{ python }}", *options, last]

    def _is_harmless(self, argument: Argument) -> bool:
        if argument.setting in self._all_changes:  # its value is replaced
            return True
        name, (first, *others) = _name_of(argument), argument.words
        values = [*map(self._value_to_judge, [first.removeprefix(name).removeprefix("="), *others])]
        return is_harmless_setting(name, values) and (
            argument.setting is None or is_harmless_setting(argument.setting.name, values)
        )

    def _value_to_judge(self, text: str) -> str:
        """Return a value as the user gave it, but a relative path that exists as an absolute one."""
        workspace = self.variations.workspace
        path = workspace.as_the_user_knows(str(workspace.named(text)))
        return path if "/" in text and os.path.lexists(path) else workspace.as_the_user_knows(text)

    def launch(self) -> dict[str, Any]:
        command, overrides, changes = self._head(), [], self._all_changes
        for argument in (each for each in self.program.arguments if each.setting not in self.left_out):
            if not self._is_harmless(argument):
                command.append(to_do(None, _LEFT_OUT.format(_name_of(argument) or "An argument")))
            elif (setting := argument.setting) and self.is_override(setting):
                change = changes.get(setting) or SettingTemplate(self.literal(setting.value or ""))
                overrides.append(self._override(setting, change))
            else:
                command += self._words(argument)
        for setting in (each for each in changes if not each.given and each.place != "variable"):
            if self.is_override(setting):
                overrides.append(self._override(setting, changes[setting]))
            else:
                command += self._spelled(setting, changes[setting])
        config = self.program.config
        resumes = [each for each in self.resume.settings if self.is_override(each.setting)]
        outputs = [each for each in self.variations.outputs.settings if each in changes]
        return {
            "command": command,
            "style": Commented(self.style, f"Overrides, and yours in the config, {_STYLES[self.style]}."),
            "base_config": self.literal(config.value or "") if config and self.style == "file" else None,
            "overrides": overrides,
            "resume": [self._override(each.setting, SettingTemplate(each.template)) for each in resumes],
            "reserved": [key_of(each.key) for each in outputs if self.is_override(each)],
        }

    def variables(self) -> dict[str, str | Commented]:
        scratch, first = self.variations.workspace.scratch, self.variations.first
        of_caches = {*cache_variables(scratch), *CACHE_VARIABLES}  # the pipeline has caches of its own
        table = {
            name: self._variable(name, value)
            for name, value in first.variables.items()
            if name not in of_caches and str(scratch) not in self.literal(value)
            if name in os.environ or value != first.inherited.get(name)  # the others are set for test starts
        }
        changed = [
            (each.key, change) for each, change in self._all_changes.items() if each.place == "variable"
        ]
        return table | {name: change.commented(change.template) for name, change in changed}

    def _variable(self, name: str, value: str) -> str | Commented:
        workspace, first = self.variations.workspace, self.variations.first
        original = self._value_to_judge(value)
        if value == first.inherited.get(name):
            return self.literal(value) if is_harmless_variable(name, original) else _INHERITED
        written = "\n".join([*first.command, workspace.as_the_user_knows(workspace.read_scripts())])
        if is_harmless_assignment(name, original, written):
            return self.literal(value)
        return to_do(_INHERITED, _EXPORT_IT.format(name))


def _name_of(argument: Argument) -> str:
    """Return an argument's flag or key as it was written, or nothing if it is a bare value."""
    match = re.match(r"--?[A-Za-z_][\w.-]*(?==|$)|\+{0,2}[A-Za-z_][\w.@/-]*(?==)", argument.words[0])
    return match[0] if match else ""
