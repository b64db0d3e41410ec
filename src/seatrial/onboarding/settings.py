"""A trainer's settings: those on its command line, and those that it would also have taken."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from seatrial.errors import InputError
from seatrial.onboarding.observations import Event, Observed
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import read_config

Place = Literal["flag", "pair", "word", "variable", "file"]

_PAIR = re.compile(r"(\+{0,2}[A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_FLAG = re.compile(r"--?[A-Za-z_]")
_NO_CONFIG = re.compile(r"deepspeed|^ds_|fsdp|data|(?:train|valid\w*|test)_file")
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
    words, options = trainer.arguments, trainer.events["option"]
    passed = _LOCAL_RANK.fullmatch(words[0]) if words and "RANK" in trainer.variables else None
    arguments = list(_parse(words[bool(passed) :], options))
    given = [each.setting for each in arguments if each.setting]
    hydra = trainer.events["hydra"]
    config, in_file = (None, {}) if hydra else _config_file(given, workspace)
    has_pairs = any(each.place == "pair" for each in given)
    others = [_setting(key, "pair", value) for event in hydra[:1] for key, value in event["values"].items()]
    others += [] if hydra else _declared(options)
    others += [_setting(key, "pair" if has_pairs else "file", value) for key, value in in_file.items()]
    others += _in_scopes(trainer, given) if not hydra and (has_pairs or not options) else []
    for event in trainer.events["variable"]:
        name = event["name"]
        others.append(
            replace(
                _setting(name, "variable", variables.get(name, event["default"])), given=name in variables
            )
        )
    known = {(each.place, each.key.lstrip("+")): each for each in reversed(given + others)}
    apart = any(len(each.words) > 1 for each in arguments if each.words[0].startswith("--"))
    joined = not apart and (
        not options or any("=" in word for word in words[bool(passed) :] if word.startswith("--"))
    )
    return Program(
        head=trainer.head,
        arguments=arguments,
        settings=list(reversed(known.values())),
        joined=joined,
        hydra=bool(hydra),
        config=None if has_pairs else config,
        local_rank=passed and passed[1],
    )


def _setting(key: str, place: Place, value: Any, name: str = "") -> Setting:
    name = name or key.lstrip("-+").replace("-", "_")
    return Setting(key, place, None if value is None else str(value), name)


def _long_flag(option: Event) -> str:
    flags: list[str] = option["flags"]
    return next((flag for flag in flags if flag.startswith("--")), flags[0])


def _declared(options: list[Event]) -> list[Setting]:
    return [
        replace(_setting(_long_flag(each), "flag", each["value"], each["dest"]), switch=each["nargs"] == 0)
        for each in options
        if each["flags"] and each["nargs"] in (None, 0, 1, "?") and each["dest"] != "help"
    ]


def _parse(words: list[str], options: list[Event]) -> Iterator[Argument]:
    by_flag = {flag: each for each in options for flag in each["flags"]}
    positional = [each for each in options if not each["flags"]]
    index = 0
    while index < len(words):
        word, rest = words[index], words[index + 1 :]
        key, has_value, value = word.partition("=")
        if not _FLAG.match(word):
            taken, pair = 0, _PAIR.fullmatch(word)
            name = next((each["dest"] for each in positional if str(each["value"]) == word), None)
            positional = [each for each in positional if each["dest"] != name]
            place = f"argv[{index + 1}]"
            setting = (
                _setting(pair[1], "pair", pair[2]) if pair else _setting(place, "word", word, name or "")
            )
        else:
            option = by_flag.get(key)
            taken = 0 if has_value else _values_taken(option, rest)
            key = _long_flag(option) if option and not key.startswith("--") else key
            setting = _setting(
                key,
                "flag",
                value if has_value else rest[0] if taken else True,
                option["dest"] if option else "",
            )
            setting = replace(setting, switch=not (has_value or taken))
        repeated = sum(each.partition("=")[0] == word.partition("=")[0] for each in words) > 1
        plain = taken <= 1 and not (repeated and setting.place == "flag")
        yield Argument(
            tuple(words[index : index + taken + 1]), replace(setting, given=True) if plain else None
        )
        index += taken + 1


def _values_taken(option: Event | None, rest: list[str]) -> int:
    free = next((index for index, word in enumerate(rest) if _FLAG.match(word)), len(rest))
    if option is None:
        return min(free, next((index for index, word in enumerate(rest) if _PAIR.fullmatch(word)), free))
    count = {None: 1, "?": 1}.get(option["nargs"], option["nargs"])
    return min(free, count) if isinstance(count, int) else free


def _config_file(given: list[Setting], workspace: Workspace) -> tuple[Setting | None, dict[str, Any]]:
    for setting in (each for each in given if (each.value or "").endswith((".yaml", ".yml", ".json"))):
        path = workspace.located(setting.value or "")
        if path.is_relative_to(workspace.copy) and not _NO_CONFIG.search(setting.name):
            with suppress(InputError):
                return setting, dict(_dotted(read_config(path)))
    return None, {}


def _dotted(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items() if isinstance(section, dict) and prefix.count(".") < 8 else []:
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield f"{prefix}{key}", value


def _in_scopes(trainer: Observed, given: list[Setting]) -> list[Setting]:
    """Return what stands beside the given settings in the trainer's variables, for parsers of other kinds."""
    keyed = [each for each in given if each.place in ("flag", "pair")]
    scopes: dict[str, dict[str, Any]] = {event["name"]: event["values"] for event in trainer.events["scope"]}
    names = {each.name for each in keyed}
    best: dict[str, Any] = max([{}, *scopes.values()], key=lambda values: len(names & values.keys()))
    best = best if keyed else scopes.get("globals.", {})
    place = keyed[-1].place if keyed else "flag"
    spellings = "".join(each.key.lstrip("-") for each in keyed)
    dashes = "_" not in spellings and ("-" in spellings or any(map(trainer.uses, ("click", "typer", "tyro"))))
    found = []
    for name, value in best.items():
        key = name if place == "pair" else f"--{name.replace('_', '-') if dashes else name}"
        switch = dashes and place == "flag" and value is False
        found += [replace(_setting(key, place, value, name), declared=False, switch=switch)] * (
            name not in names
        )
    return found
