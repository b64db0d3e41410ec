"""A trainer's settings: those on its command line, and those that it would also have taken."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from seatrial.errors import InputError
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import read_config
from seatrial.probe.schema import ArgparseOption, HydraSettings, Scope, VariableRead
from seatrial.secrets import may_be_secret

Place = Literal["flag", "pair", "word", "variable", "file"]

_PAIR = re.compile(r"(\+{0,2}[A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_SEVERAL_PAIRS = re.compile(r"\w+=[^\s&;]*[\s&;]+\w+=")
"""As in a URL's query or a connection string."""
_FLAG = re.compile(r"--?[A-Za-z_]")
_NO_CONFIG = re.compile(r"deepspeed|^ds_|fsdp|data|(?:train|valid\w*|test)_file")
_DEEPEST_NESTING = 8
_LOCAL_RANK = re.compile(r"(--local[-_]rank)=\d+")


@dataclass(frozen=True)
class Setting:
    key: str
    """As it is written: `--max-steps`, `trainer.max_steps` or `STEPS`. A bare word has its position."""
    place: Place
    value: str | None
    name: str = ""
    """What the trainer's code calls it."""
    given: bool = False
    declared: bool = True
    """False for what was only found among the trainer's variables, and may be no setting at all."""
    switch: bool = False
    """Whether it is a flag that takes no value."""

    @property
    def number(self) -> int | None:
        return int(self.value) if self.value and re.fullmatch(r"-?\d{1,15}", self.value) else None

    @property
    def is_unset(self) -> bool:
        return (self.value or "").lower() in ("", "none", "null")

    @property
    def is_off(self) -> bool:
        return (self.value or "").lower() == "false"

    @property
    def title(self) -> str:
        return f"the argument {self.value}" if self.place == "word" else self.key


@dataclass(frozen=True)
class Argument:
    words: tuple[str, ...]
    setting: Setting | None = None
    """None for words that are passed on as they are, such as a flag with several values."""


@dataclass(frozen=True)
class Program:
    """What each rank runs."""

    head: list[str]
    """What follows `python`, up to the script or the module."""
    arguments: list[Argument]
    settings: list[Setting]
    joined: bool
    """Whether flags are written `--key=value`."""
    hydra: bool
    config: Setting | None
    """The argument that names the file of the settings whose place is `file`."""
    local_rank: str | None
    """The flag by which the launcher told each rank its number."""

    def spelled(self, setting: Setting, value: str) -> list[str]:
        if setting.place == "word":
            return [value]
        if setting.switch:
            return [setting.key]
        apart = setting.place == "flag" and not (self.joined and setting.key.startswith("--"))
        return [setting.key, value] if apart else [f"{setting.key}={value}"]

    def words(self, changes: Mapping[Setting, str]) -> list[str]:
        """Return the arguments with these settings changed or added."""
        words: list[str] = []
        for argument in self.arguments:
            changed = argument.setting if argument.setting in changes else None
            words += self.spelled(changed, changes[changed]) if changed else argument.words
        added = [each for each in changes if not each.given and each.place in ("flag", "pair")]
        return words + [word for each in added for word in self.spelled(each, changes[each])]


def read_program(trainer: Observed, variables: Mapping[str, str], workspace: Workspace) -> Program:
    """Read a trainer's settings. `variables` are those that were set for it."""
    words, options = trainer.arguments, trainer.all(ArgparseOption)
    passed = _LOCAL_RANK.fullmatch(words[0]) if words and "RANK" in trainer.variables else None
    words = words[1:] if passed else words
    arguments = list(_parse(words, options))
    given = [each.setting for each in arguments if each.setting]
    has_pairs, config = any(each.place == "pair" for each in given), None
    if hydra := trainer.all(HydraSettings):
        others = [_setting(key, "pair", value) for key, value in hydra[0].values.items()]
    else:
        config, in_file = _config_file(given, workspace)
        flags = {each.name for each in given if each.place == "flag"}
        others = [each for each in _declared(options) if each.name not in flags]
        others += [_setting(key, "pair" if has_pairs else "file", value) for key, value in in_file.items()]
        others += _in_scopes(trainer, given) if has_pairs or not options else []
    for read in trainer.all(VariableRead):
        setting = _setting(read.name, "variable", variables.get(read.name, read.default))
        others.append(replace(setting, given=read.name in variables))
    known = {(each.place, each.key.lstrip("+")): each for each in reversed(given + others)}
    long_flags = [each.words for each in arguments if each.words[0].startswith("--")]
    has_equals = any("=" in flag[0] for flag in long_flags)
    return Program(
        head=trainer.head,
        arguments=arguments,
        settings=list(reversed(known.values())),
        # Most parsers take both spellings, and home-made ones often only this.
        joined=all(len(flag) == 1 for flag in long_flags) and (has_equals or not options),
        hydra=bool(hydra),
        config=None if has_pairs else config,
        local_rank=passed and passed[1],
    )


def _setting(key: str, place: Place, value: Any, name: str = "") -> Setting:
    name = name or key.lstrip("-+").replace("-", "_")
    return Setting(key, place, None if value is None else str(value), name)


def _long_flag(option: ArgparseOption) -> str:
    return next((flag for flag in option.flags if flag.startswith("--")), option.flags[0])


def _declared(options: list[ArgparseOption]) -> list[Setting]:
    return [
        replace(_setting(_long_flag(each), "flag", each.value, each.dest), switch=each.nargs == 0)
        for each in options
        if each.flags and each.nargs in (None, 0, 1, "?") and each.dest != "help"
    ]


def _parse(words: list[str], options: list[ArgparseOption]) -> Iterator[Argument]:
    """Yield the arguments. `options` are argparse's, where the trainer uses that."""
    by_flag = {flag: each for each in options for flag in each.flags}
    positional = [each for each in options if not each.flags]
    times_given = Counter(word.partition("=")[0] for word in words)
    index = 0
    while index < len(words):
        word, values = words[index], []
        key, has_value, value = word.partition("=")
        setting: Setting | None
        if _FLAG.match(word):
            option = by_flag.get(key)
            rest = words[index + 1 :]
            values = [] if has_value else rest[: _values_taken(key, option, rest)]
            setting = _flag(key, [value] if has_value else values, option) if times_given[key] == 1 else None
        elif _PAIR.fullmatch(word):
            setting = _setting(key, "pair", value)
        else:
            name = next((each.dest for each in positional if str(each.value) == word), "")
            positional = [each for each in positional if each.dest != name]
            setting = _setting(f"argv[{index + 1}]", "word", word, name)
        yield Argument((word, *values), setting and replace(setting, given=True))
        index += 1 + len(values)


def _flag(key: str, values: list[str], option: ArgparseOption | None) -> Setting | None:
    if len(values) > 1:
        return None
    key = _long_flag(option) if option and not key.startswith("--") else key
    setting = _setting(key, "flag", values[0] if values else True, option.dest if option else "")
    return replace(setting, switch=not values)


def _values_taken(flag: str, option: ArgparseOption | None, rest: list[str]) -> int:
    free = next((index for index, word in enumerate(rest) if _FLAG.match(word)), len(rest))
    if option is None:
        before_pairs = next((index for index, word in enumerate(rest[:free]) if _PAIR.fullmatch(word)), free)
        return 1 if free and not before_pairs and _takes_a_pair(flag, rest) else before_pairs
    count = 1 if option.nargs in (None, "?") else option.nargs
    return min(free, count) if isinstance(count, int) else free


def _takes_a_pair(flag: str, rest: list[str]) -> bool:
    """Tell whether the `key=value` after an undeclared flag is its value, and no setting after a switch."""
    is_between_flags = len(rest) > 1 and _FLAG.match(rest[1])
    return bool(is_between_flags or _SEVERAL_PAIRS.match(rest[0])) or may_be_secret(flag, rest[0])


def _config_file(given: list[Setting], workspace: Workspace) -> tuple[Setting | None, dict[str, Any]]:
    for setting in (each for each in given if (each.value or "").endswith((".yaml", ".yml", ".json"))):
        path = workspace.located(setting.value or "")
        if path.is_relative_to(workspace.copy) and not _NO_CONFIG.search(setting.name):
            with suppress(InputError):
                return setting, dict(_dotted(read_config(path)))
    return None, {}


def _dotted(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in (
        section.items() if isinstance(section, dict) and prefix.count(".") < _DEEPEST_NESTING else []
    ):
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield f"{prefix}{key}", value


def _in_scopes(trainer: Observed, given: list[Setting]) -> list[Setting]:
    """Return what stands beside the given settings in the trainer's variables, for parsers of other kinds."""
    keyed = [each for each in given if each.place in ("flag", "pair")]
    scopes: dict[str, dict[str, Any]] = {scope.name: scope.values for scope in trainer.all(Scope)}
    names = {each.name for each in keyed}
    best: dict[str, Any] = max([{}, *scopes.values()], key=lambda values: len(names & values.keys()))
    if not keyed:
        # These libraries make settings of a function's parameters.
        functions = [name for name in scopes if name.endswith(".") and name != "globals."]
        from_function = functions and any(map(trainer.uses, ("click", "typer", "fire")))
        best = scopes.get(functions[-1] if from_function else "globals.", {})
    others = {name: value for name, value in best.items() if name not in names}
    if keyed and keyed[-1].place == "pair":
        return [replace(_setting(name, "pair", value), declared=False) for name, value in others.items()]
    spellings = "".join(each.key.lstrip("-") for each in keyed)
    dashes = "_" not in spellings and ("-" in spellings or any(map(trainer.uses, ("click", "typer", "tyro"))))
    found = []
    for name, value in others.items():
        setting = _setting(f"--{name.replace('_', '-') if dashes else name}", "flag", value, name)
        found.append(replace(setting, declared=False, switch=dashes and value is False))
    return found
