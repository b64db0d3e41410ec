"""The trainer's arguments and variables, as a recipe's templates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seatrial.config.launch import Style
from seatrial.diagnosis.wording import shown
from seatrial.inputs.caches import cache_variables
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.experiments import Experiments
from seatrial.onboarding.settings import Argument, Program, Setting
from seatrial.plan.overrides import key_of
from seatrial.secrets import is_secret

_OF_A_TOKENIZER = re.compile(r"(?i)(?:pad|eos|bos|unk|sep|cls|mask|per|start|end|stop|special)_token|token_")
_PATH = re.compile(r"\{\{ (output_dir|workdir|release|resume_path) \}\}([^'{]*)")
_QUOTING = {"hydra": "hydra", "file": "tojson"}
_STYLES: dict[Style, str] = {
    "hydra": "follow the command as Hydra's",
    "pairs": "follow the command as key=value",
    "flags": "follow the command as --key value",
    "joined_flags": "follow the command as --key=value",
    "file": "are written into a copy of `base_config`",
}


class Change(NamedTuple):
    template: str
    """The setting's value. A switch is turned on whatever it is."""
    comment: str = ""
    when: str = ""
    """A template's condition, without which the setting is left out."""

    def word(self, text: str) -> str:
        return f"{{% if {self.when} %}}{text}{{% endif %}}" if self.when else text

    def commented(self, text: str) -> str | Commented:
        return Commented(self.word(text), self.comment) if self.comment else self.word(text)


class Resume(NamedTuple):
    setting: Setting
    template: str


@dataclass(frozen=True)
class CommandLine:
    """The settings that fit the style become overrides, and all else stays in `command`."""

    experiments: Experiments
    changes: Mapping[Setting, Change]
    resume: Resume | None

    @property
    def program(self) -> Program:
        return self.experiments.program

    @cached_property
    def style(self) -> Style:
        program = self.program
        given = [each for each in program.settings if each.given and each != program.config]
        places = {
            each.place for each in [*given, *self.changes, *([self.resume.setting] if self.resume else [])]
        }
        if program.hydra or "pair" in places:
            return "hydra" if program.hydra else "pairs"
        if program.config and ("file" in places or "flag" not in places):
            return "file"
        return "joined_flags" if program.joined else "flags"

    def _is_override(self, setting: Setting) -> bool:
        if self.style not in ("flags", "joined_flags"):
            return setting.place == ("file" if self.style == "file" else "pair")
        settings = [each.setting for each in self.program.arguments]
        # A flag before a subcommand belongs to another parser than those after it.
        last_word = max((at for at, each in enumerate(settings) if each and each.place == "word"), default=0)
        needs_equals = self.style == "flags" and setting.given and re.match(r"-\D|$", setting.value or "")
        return setting.key.startswith("--") and not (needs_equals or setting in settings[:last_word])

    @cached_property
    def _all_changes(self) -> dict[Setting, Change]:
        """The changes, with the resume setting if that cannot go under `launch.resume`."""
        if self.resume is None or self._is_override(self.resume.setting):
            return dict(self.changes)
        resuming = Change(self.resume.template, "Makes it go on from a checkpoint.", when="resume_path")
        return {**self.changes, self.resume.setting: resuming}

    def literal(self, text: str) -> str:
        """Return a template that gives this text, with the release wherever it then is."""
        workspace = self.experiments.workspace
        for stand_in, path in workspace.stand_ins.items():
            text = text.replace(stand_in, path)
        parts = workspace.into_copy(text).split(str(workspace.copy))
        if text.startswith("../"):  # the trainer may run in its output folder
            parts = ["", f"/{workspace.workdir / parts[0]}", *parts[1:]]
        top = "{{ release }}" if workspace.workdir.parts else "{{ workdir }}"
        return top.join(re.sub(r"\{(?=[{%#])", "{{ '{' }}", part) for part in parts)

    def _override(self, setting: Setting, change: Change) -> str | Commented:
        value, key = change.template, setting.key.removeprefix("--")
        if self.style in _QUOTING and (path := _PATH.fullmatch(value)):
            whole = f"({path[1]} ~ '{path[2]}')" if path[2] else path[1]
            value = f"{{{{ {whole} | {_QUOTING[self.style]} }}}}"
        return change.commented(key if setting.switch else f"{key}={value}")

    def _spelled(self, setting: Setting, change: Change) -> list[str | Commented]:
        first, *rest = self.program.spelled(setting, change.template)
        return [change.commented(first), *map(change.word, rest)]

    def _words(self, argument: Argument) -> list[str | Commented]:
        setting = argument.setting
        if setting and setting == self.program.config and self.style == "file":
            return self._spelled(setting, Change("{{ config_file }}"))
        if setting and setting in self._all_changes:
            return self._spelled(setting, self._all_changes[setting])
        if argument.words[1:] == ("",):
            return [f"{argument.words[0]}="]  # an empty word would be left out
        return [self.literal(word) for word in argument.words]

    def _head(self) -> list[str | Commented]:
        *options, script = self.program.head
        is_installed = Path(script).parent == Path(self.experiments.first.trainer.start["python"]).parent
        last = f"{{{{ env_dir }}}}/bin/{Path(script).name}" if is_installed else self.literal(script)
        return ["{{ python }}", *options, last]

    def launch(self) -> dict[str, Any]:
        command, overrides, changes = self._head(), [], self._all_changes
        for argument in self.program.arguments:
            if _holds_secret(argument):
                name = argument.setting.key if argument.setting else "An argument"
                command.append(
                    to_do(None, f"{name} is left out, since it holds a secret. Export that instead.")
                )
            elif (setting := argument.setting) and self._is_override(setting):
                change = changes.get(setting) or Change(self.literal(setting.value or ""))
                overrides.append(self._override(setting, change))
            else:
                command += self._words(argument)
        for setting in (each for each in changes if not each.given and each.place != "variable"):
            if self._is_override(setting):
                overrides.append(self._override(setting, changes[setting]))
            else:
                command += self._spelled(setting, changes[setting])
        config, resume = self.program.config, self.resume
        resumes = [resume] if resume and self._is_override(resume.setting) else []
        return {
            "command": command,
            "style": Commented(self.style, f"Overrides, and yours in the config, {_STYLES[self.style]}."),
            "base_config": self.literal(config.value or "") if config and self.style == "file" else None,
            "overrides": overrides,
            "resume": [self._override(each.setting, Change(each.template)) for each in resumes],
            "reserved": [
                key_of(each.key) for each in self.experiments.outputs.settings if self._is_override(each)
            ],
        }

    def variables(self) -> dict[str, str | Commented]:
        scratch = self.experiments.workspace.scratch
        given = {name: self.literal(value) for name, value in self.experiments.first.variables.items()}
        table: dict[str, str | Commented] = {
            name: value
            for name, value in given.items()
            if _is_shareable(value) and not (is_secret(name) or str(scratch) in value)
            if name not in cache_variables(scratch)  # the pipeline has caches of its own
        }
        changed = [
            (each.key, change) for each, change in self._all_changes.items() if each.place == "variable"
        ]
        return table | {name: change.commented(change.template) for name, change in changed}


def _is_shareable(text: str) -> bool:
    """Tell whether a text has no token that we know the look of, and no password in an address."""
    return "[hidden]" not in shown(text, len(text) + 20) and not re.search(r"://[^/\s]+:[^/\s]+@", text)


def _holds_secret(argument: Argument) -> bool:
    setting = argument.setting
    if setting and setting.number is None and (setting.value or "").lower() not in ("true", "false"):
        name = setting.name.replace(".", "_")
        if is_secret(name) and not _OF_A_TOKENIZER.search(name):
            return True
    return not all(map(_is_shareable, argument.words))
