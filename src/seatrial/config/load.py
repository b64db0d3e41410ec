"""The config and its recipe, from the files and command-line values that give them."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import field_validator

from seatrial.config.base import nearest, spelling
from seatrial.config.credentials import without_credentials
from seatrial.config.metrics import with_known_names
from seatrial.config.reading import merged, read_yaml, validate
from seatrial.config.recipe import Recipe
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import ALL, BackendName, Settings, override_table
from seatrial.errors import InputError
from seatrial.records import Record
from seatrial.secrets import holds_secret

DEFAULT_FILE = Path("config/config.yaml")
LAST_SOURCES = Path(".snakemake/seatrial/last-config.json")


def with_safe_url(values: dict[str, Any]) -> dict[str, Any]:
    """Return config values whose `release_url` has no credentials, and so may be stored and printed."""
    return {
        key: without_credentials(value)
        if spelling(key) == "release_url" and isinstance(value, str)
        else value
        for key, value in values.items()
    }


def _refuse_secrets(values: dict[str, Any]) -> None:
    """A config is stored with the results and quoted in messages, so no value may hold a secret."""
    for key, value in values.items():
        if holds_secret(str(value)):
            raise InputError(
                f"config: `{key}` holds a password or token, which would be stored with the results. "
                "Export it in your shell instead; only `release_url` may hold a login."
            )


class Sources(Record):
    """Where a config comes from. Later files win, and `values` win over all files."""

    format: int = 2
    files: list[Path] = []
    values: dict[str, Any] = {}
    profile: BackendName | None = None
    with_default_file: bool = True

    _keep_no_credentials = field_validator("values")(with_safe_url)

    @classmethod
    def migrate(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data | {"profile": "slurm" if data.get("on_slurm") else None}

    def read(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        files = self.files
        if self.with_default_file and DEFAULT_FILE.exists():
            files = [DEFAULT_FILE, *files]
        layers = {file: read_yaml(file) for file in files}
        if empty := [file for file in self.files if not layers[file]]:
            raise InputError(f"{empty[0]} holds no settings. Check that it is the right file, and saved.")
        for layer in [*layers.values(), self.values]:
            keys = {spelling(key): value for key, value in with_safe_url(layer).items()}
            if len(keys) < len(layer):
                raise InputError("config: a key is given twice, in different spellings. Keep one.")
            _refuse_secrets(keys)
            data = merged(data, {key: value for key, value in keys.items() if value is not None})
        return data

    def results_dir(self) -> Path:
        """Return the results folder as far as it can be told, even of a config that is otherwise broken."""
        named = "results"
        for file in [DEFAULT_FILE, *self.files]:
            with suppress(InputError):
                named = Sources(files=[file], with_default_file=False).read().get("results_dir", named)
        typed = {spelling(key): value for key, value in self.values.items()}
        return Path(str(typed.get("results_dir") or named)).expanduser()


def load(sources: Sources) -> tuple[Settings, Recipe]:
    data = sources.read()
    for key in ("release_dir", "release_url"):
        if key in data and "recipe" not in data:
            raise InputError(
                f"config: `{key}` is set but `recipe` is not, so the reference trainer would be validated "
                "in place of your release. Name the release's recipe."
            )
    if re.match(r"https?://.*\?", str(data.get("release_url")), re.IGNORECASE):
        raise InputError("config: `release_url` has a query, which git cannot use. Remove it, from the ? on.")
    recipe = load_recipe(str(data.get("recipe", "reference")))
    for variable, key in recipe.config_from_env.items():
        if value := os.environ.get(variable):
            section, _, inner = key.partition(".")
            data = merged({section: {inner: value} if inner else value}, data)
    return resolve(validate(Settings, data, "config"), recipe), recipe


def resolve(settings: Settings, recipe: Recipe) -> Settings:
    """Fill in the recipe's defaults, and spell names as the recipe does."""
    problems: list[str] = []
    experiments = list(recipe.experiments)

    def spelled(word: str, known: list[str], key: str) -> str:
        for name in known:
            if name.lower() == word.lower():
                return name
        hint = nearest(word, known) if known else "It has none."
        problems.append(f"config: `{key}`: recipe {recipe.name} has no {word!r}. {hint}")
        return word

    chosen = {spelled(name, experiments, "experiments") for name in settings.experiments}
    options = recipe.options | {
        spelled(k, list(recipe.options), "options"): v for k, v in settings.options.items()
    }
    for name, allowed in recipe.choices.items():
        options[name] = spelled(options.get(name, ""), allowed, f"options.{name}")
    update: dict[str, Any] = {
        "experiments": [name for name in experiments if name in chosen] or experiments,
        "options": options,
        "release_ref": (settings.release_ref or "").strip() or None,
        "gpus": settings.gpus or [recipe.min_gpus],
        "gpus_per_node": settings.gpus_per_node or recipe.gpus_per_node,
    }
    for key in ("fsdp", "cp", "floors"):
        update[key] = {
            spelled(name, [ALL, *experiments], key): n for name, n in getattr(settings, key).items()
        }
    _check_twins(settings, recipe, spelled)
    try:
        update["overrides"] = override_table(settings.overrides, experiments)
    except ValueError as error:
        problems.append(f"config: `overrides`: {error}.")
    try:
        update["expect"] = with_known_names(settings.expect, list(recipe.metrics))
    except ValueError as error:
        problems.append(f"config: `expect`: {error}")
    if problems:
        raise InputError(*problems)
    return settings.model_copy(update=update)


def _check_twins(settings: Settings, recipe: Recipe, require: Callable[[str, list[str], str], str]) -> None:
    """Pass each name that must be the recipe's to `require`, with the known ones and its key."""
    for name, twin in settings.twins.items():
        if twin is None:
            require(name, list(recipe.twins), "twins")
        for experiment in twin.experiments if twin else []:
            require(experiment, list(recipe.experiments), f"twins.{name}.experiments")
