"""The trainer's arguments and variables, as a recipe's templates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seatrial.config.launch import Style
from seatrial.config.values import is_secret
from seatrial.judge.wording import shown
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.first_trial import FirstTrial
from seatrial.onboarding.settings import Argument, Program, Setting
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import key_of

_SPECIAL_TOKEN = re.compile(
    r"(?i)(?:pad|eos|bos|unk|sep|cls|mask|per|max|start|end|stop|special)_token|token_"
)


@dataclass(frozen=True)
class Change:
    template: str
    """The setting's value. For a switch, any text turns it on."""
    comment: str = ""
    when: str = ""
    """A template's condition, without which the setting is left out."""


@dataclass
class CommandLine:
    """The keys of `launch`, and `variables`. The settings that fit the style become overrides."""

    program: Program
    first: FirstTrial
    workspace: Workspace
    changes: Mapping[Setting, Change]
    resume: tuple[Setting, str] | None
    style: Style = field(init=False)

    def __post_init__(self) -> None:
        program = self.program
        places = {
            each.place for each in [*self.changes, *(self.resume or ())[:1]] if isinstance(each, Setting)
        }
        given = {
            each.setting.place
            for each in program.arguments
            if each.setting and each.setting != program.config
        }
        if program.hydra or "pair" in given:
            self.style = "hydra" if program.hydra else "pairs"
        elif program.config and ("file" in places or "flag" not in places | given):
            self.style = "file"
        else:
            self.style = "joined_flags" if program.joined else "flags"

    def is_override(self, setting: Setting) -> bool:
        if self.style in ("flags", "joined_flags"):
            awkward = (
                self.style == "flags"
                and setting.value is not None
                and setting.given
                and not re.match(r"-?[^-\s]", setting.value)
            )
            return (
                setting.place == "flag"
                and setting.key.startswith("--")
                and not awkward
                and setting not in self._before_a_word
            )
        return setting.place == ("file" if self.style == "file" else "pair")

    @property
    def _before_a_word(self) -> list[Setting | None]:
        """Flags that come before a subcommand belong to another parser than those after it."""
        settings = [each.setting for each in self.program.arguments]
        last = max((index for index, each in enumerate(settings) if each and each.place == "word"), default=0)
        return settings[:last]

    def literal(self, text: str) -> str:
        """Return a template that gives this text, with the release wherever it then is."""
        for stand_in, path in self.first.redirected.items():
            text = text.replace(stand_in, path)
        parts = self.workspace.into_copy(text).split(str(self.workspace.copy))
        return "{{ workdir }}".join(re.sub(r"\{(?=[{%#])", "{{ '{' }}", part) for part in parts)

    def _value(self, setting: Setting) -> Change:
        return self.changes.get(setting) or Change(self.literal(setting.value or ""))

    def _override(self, setting: Setting, change: Change) -> Any:
        value, key = change.template, setting.key.removeprefix("--")
        path = re.fullmatch(r"\{\{ (output_dir|workdir|resume_path) \}\}([^'{]*)", value)
        if path and self.style in ("hydra", "file"):
            whole = f"({path[1]} ~ '{path[2]}')" if path[2] else path[1]
            value = f"{{{{ {whole} | {'hydra' if self.style == 'hydra' else 'tojson'} }}}}"
        return _marked(_only_when(key if setting.switch else f"{key}={value}", change), change.comment)

    def _words(self, argument: Argument) -> list[Any]:
        setting = argument.setting
        if setting and setting == self.program.config and self.style == "file":
            return self.program.spelled(setting, "{{ config_file }}")
        if setting is None or setting not in self.changes:
            return [
                self.literal(word) or to_do(None, "An empty argument was here. A recipe cannot pass one.")
                for word in argument.words
            ]
        return self._spelled(setting, self.changes[setting])

    def _spelled(self, setting: Setting, change: Change) -> list[Any]:
        first, *rest = (_only_when(word, change) for word in self.program.spelled(setting, change.template))
        return [_marked(first, change.comment), *rest]

    @property
    def _resuming(self) -> dict[Setting, Change]:
        """The resume setting, where it cannot go under `launch.resume`."""
        if self.resume is None or self.is_override(self.resume[0]):
            return {}
        return {self.resume[0]: Change(self.resume[1], "Makes it go on from a checkpoint.", "resume_path")}

    def launch(self) -> dict[str, Any]:
        script = Path(self.program.head[-1])
        in_environment = script.parent == Path(self.first.trainer.start["python"]).parent
        last = (
            f"{{{{ env_dir }}}}/bin/{script.name}" if in_environment else self.literal(self.program.head[-1])
        )
        command: list[Any] = ["{{ python }}", *self.program.head[:-1], last]
        overrides = []
        for argument in self.program.arguments:
            if _holds_secret(argument):
                name = shown(argument.words[0].partition("=")[0], 40)
                command.append(
                    to_do(None, f"{name} is left out, since it holds a secret. Export that in your shell.")
                )
            elif argument.setting and self.is_override(argument.setting):
                overrides.append(self._override(argument.setting, self._value(argument.setting)))
            else:
                command += self._words(argument)
        added = {each: change for each, change in self.changes.items() if not each.given} | self._resuming
        for setting, change in added.items():
            if self.is_override(setting):
                overrides.append(self._override(setting, change))
            elif setting.place != "variable":
                command += self._spelled(setting, change)
        config = self.program.config
        keys = {"command": command, "style": Commented(self.style, _STYLES[self.style])}
        keys |= {"base_config": self.literal(config.value or "")} if config and self.style == "file" else {}
        resumes = [self.resume] if self.resume and not self._resuming else []
        return keys | {
            "overrides": overrides,
            "resume": [self._override(each, Change(value)) for each, value in resumes],
        }

    def reserved(self, settings: list[Setting]) -> list[str]:
        return [key_of(each.key) for each in settings if self.is_override(each)]

    def variables(self) -> dict[str, Any]:
        table: dict[str, Any] = {name: self.literal(value) for name, value in self.first.variables.items()}
        table = {name: value for name, value in table.items() if not is_secret(name) and _is_shareable(value)}
        changes = {
            each: change
            for each, change in {**self.changes, **self._resuming}.items()
            if each.place == "variable"
        }
        return table | {
            each.key: _marked(_only_when(change.template, change), change.comment)
            for each, change in changes.items()
        }


_STYLES: dict[Style, str] = {
    "hydra": "Overrides, yours in the config included, follow the command as Hydra's.",
    "pairs": "Overrides, yours in the config included, follow the command as key=value.",
    "flags": "Overrides, yours in the config included, follow the command as --key value.",
    "joined_flags": "Overrides, yours in the config included, follow the command as --key=value.",
    "file": "Overrides, yours in the config included, are written into a copy of base_config.",
}


def _only_when(word: str, change: Change) -> str:
    return f"{{% if {change.when} %}}{word}{{% endif %}}" if change.when else word


def _marked(value: str, comment: str) -> str | Commented:
    return Commented(value, comment) if comment else value


def _is_shareable(text: str) -> bool:
    """Tell whether a text has no token that we know the look of, and no password in an address."""
    return "[hidden]" not in shown(text, len(text) + 20) and not re.search(r"://[^/\s]+:[^/\s]+@", text)


def _holds_secret(argument: Argument) -> bool:
    setting = argument.setting
    name = (
        re.sub(r"\W", "_", setting.name) if setting and not setting.switch and setting.number is None else ""
    )
    named = (
        is_secret(name)
        and not _SPECIAL_TOKEN.search(name)
        and setting
        and setting.value not in ("True", "False")
    )
    return bool(named) or not all(map(_is_shareable, argument.words))
