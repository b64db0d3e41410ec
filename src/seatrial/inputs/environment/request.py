"""The trainer's environment: which one a plan asks for, and whether it is there."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from seatrial.errors import InputError
from seatrial.files import file_digest, value_digest
from seatrial.inputs.environment.packages import damaged_packages, installed, read_seal
from seatrial.plan.command import Derived, derived_context
from seatrial.plan.matrix import Plan
from seatrial.plan.templates import render, render_table, render_words
from seatrial.records import Record

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "requirements.txt", ".python-version")


class EnvironmentRecord(Record):
    key: str
    packages: dict[str, str]

    @property
    def digest(self) -> str:
        return value_digest(self.packages)


@dataclass(frozen=True)
class TrainerEnvironment:
    plan: Plan

    @property
    def image_python(self) -> str | None:
        container = self.plan.settings.site.container
        return container.python if container else None

    @property
    def is_ours(self) -> bool:
        """Whether Seatrial builds the environment. One that the site supplies is never changed."""
        return not (self.plan.settings.site.environment or self.image_python)

    @cached_property
    def request(self) -> dict[str, Any]:
        """The recipe's section, filled in with no path of this machine."""
        wanted, context = self.plan.recipe.environment, derived_context(self.plan, Derived())
        lists = (
            "extras",
            "requirements",
            "constraints",
            "packages",
            "editable",
            "uv_options",
            "link_libraries",
        )
        return {name: render_words(getattr(wanted, name), context) for name in lists} | {
            "sync": wanted.sync,
            "python": wanted.python and render(wanted.python, context),
            "variables": render_table(wanted.variables, context),
            "setup": [render_words(words, context) for words in wanted.setup],
        }

    @cached_property
    def key(self) -> str:
        """A digest of what is asked for, the content of the requirement files included."""
        if not self.is_ours:
            return "site"
        request, workdir = self.request, self.plan.workdir
        needed = request["requirements"] + request["constraints"] + (["uv.lock"] if request["sync"] else [])
        if missing := [str(workdir / name) for name in needed if not (workdir / name).is_file()]:
            raise InputError(
                f"The recipe builds from {', '.join(missing)}, which is missing. Check `release_dir`."
            )
        projects = [folder.partition("[")[0] for folder in request["editable"]] + ["."] * request["sync"]
        names = needed + [f"{folder}/{name}" for folder in projects for name in _PROJECT_FILES]
        files = {name: file_digest(workdir / name) for name in names if (workdir / name).is_file()}
        return value_digest([request, files])[:16]

    @property
    def record_file(self) -> Path:
        return self.plan.settings.results_dir / "inputs" / f"environment-{self.key}.json"

    def known(self) -> EnvironmentRecord | None:
        if self.is_ours:
            return EnvironmentRecord.find(self.record_file)
        site = self.plan.settings.site.environment
        return EnvironmentRecord(key=self.key, packages=installed(site) if site else {})

    def folder(self, record: EnvironmentRecord | None) -> Path:
        """Return the folder, which is named by content so that no build changes what a queued job needs."""
        if not self.is_ours:
            return self.plan.settings.site.environment or Path(self.image_python or "").parent.parent
        # An editable install points into one checkout.
        points_to = str(self.plan.workdir) if self.request["sync"] or self.request["editable"] else None
        name = value_digest([self.key, points_to, record and record.digest])[:16]
        return self.plan.settings.cache_dir / "envs" / (name if record else f"building-{name}")

    def python(self, record: EnvironmentRecord | None) -> str | None:
        """Return the interpreter to build on: the one recorded, the recipe's, or Seatrial's own.

        None leaves it to a synced project, whose lock file may hold for one version alone.
        """
        if self.request["sync"] and not (record or self.request["python"]):
            return None
        ours = "{}.{}".format(*sys.version_info)
        wanted: str = (record and record.packages["python"]) or self.request["python"] or ours
        return str(Path(sys.base_prefix) / "bin" / f"python{ours}") if wanted == ours else wanted


def environment_damage(folder: Path, packages: dict[str, str]) -> list[str]:
    seal = read_seal(folder)
    if seal is None or seal.packages != packages:
        return ["the environment is not built"]
    problems = [f"package {name} has missing or truncated files" for name in damaged_packages(folder, seal)]
    return problems or ([] if installed(folder) == packages else ["packages were added to the environment"])
