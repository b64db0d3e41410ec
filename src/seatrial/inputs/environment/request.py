"""The trainer's environment: which one a plan asks for, and whether it is there."""

import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from seatrial import owned
from seatrial.errors import InputError
from seatrial.files import file_digest, value_digest
from seatrial.inputs.environment.own_packages import own_packages_folder
from seatrial.inputs.environment.packages import (
    damaged_packages,
    has_seal,
    has_source_builds,
    installed,
    read_own,
    read_seal,
)
from seatrial.plan.command import Derived, derived_context
from seatrial.plan.matrix import Plan
from seatrial.plan.templates import render, render_table, render_words
from seatrial.records import Record

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "requirements.txt", ".python-version")
_INCLUDED = re.compile(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[=\s]+)(\S+)", re.MULTILINE)
_LOCAL_PROJECT = re.compile(r"^\s*(?:-e\s*|--editable[=\s]+|(?=\.))([^\s\[]+)", re.MULTILINE)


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
        return self._keys[1] if self.is_ours else "site"

    @cached_property
    def _keys(self) -> tuple[str, str]:
        """The key as an earlier Seatrial made it, without following includes; and today's key."""
        request, workdir = self.request, self.plan.workdir
        needed = request["requirements"] + request["constraints"] + (["uv.lock"] if request["sync"] else [])
        if missing := [str(workdir / name) for name in needed if not (workdir / name).is_file()]:
            raise InputError(
                f"The recipe builds from {', '.join(missing)}, which is missing. Check `release_dir`."
            )
        projects = [folder.partition("[")[0] for folder in request["editable"]]
        if request["sync"]:
            projects.append(".")
        names = needed + [f"{folder}/{name}" for folder in projects for name in _PROJECT_FILES]

        def digest(names: list[str]) -> str:
            files = {name: file_digest(workdir / name) for name in names if (workdir / name).is_file()}
            return value_digest([request, files])[:16]

        return digest(names), digest(names + self._included_files())

    def _included_files(self) -> list[str]:
        """Return the files that requirement files include, and those of the projects that they install."""
        workdir, lists = self.plan.workdir, [*self.request["requirements"], *self.request["constraints"]]
        projects = _LOCAL_PROJECT.findall("\n".join(self.request["packages"]))
        for name in lists:  # it grows as includes are found
            if (workdir / name).is_file() and not name.endswith((".toml", ".py", ".cfg")):
                text = (workdir / name).read_text(errors="replace")
                included = [os.path.normpath(Path(name).parent / each) for each in _INCLUDED.findall(text)]
                lists += [each for each in included if each not in lists]
                projects += _LOCAL_PROJECT.findall(text)
        return lists + [f"{folder}/{name}" for folder in projects for name in _PROJECT_FILES]

    @property
    def record_file(self) -> Path:
        return self._record_file(self.key)

    def _record_file(self, key: str) -> Path:
        return self.plan.settings.results_dir / "inputs" / f"environment-{key}.json"

    def known(self) -> EnvironmentRecord | None:
        """Return the packages on record for this request, or those that a site's environment holds."""
        if not self.is_ours:
            site = self.plan.settings.site.environment
            return EnvironmentRecord(key=self.key, packages=installed(site) if site else {})
        files = [self._record_file(key) for key in reversed(self._keys)]
        return self.as_current(next(filter(None, map(EnvironmentRecord.find, files)), None))

    def as_current(self, record: EnvironmentRecord | None) -> EnvironmentRecord | None:
        """Return a stored or locked record under today's key, or None if it is for another request."""
        if record and self.is_ours and record.key in self._keys:
            return record.model_copy(update={"key": self.key})
        return None

    def migrate_record(self) -> None:
        """Store under today's key what an earlier Seatrial pinned under its own."""
        if not self.is_ours:
            return
        earlier = self._record_file(self._keys[0])
        if earlier != self.record_file and earlier.exists() and (record := self.known()):
            record.save(self.record_file)
            if not owned.is_ours(earlier):
                owned.adopt(earlier)
            owned.remove(earlier)

    def folder(self, record: EnvironmentRecord | None) -> Path:
        """Return the folder, which is named by content so that no build changes what a queued job needs."""
        if not self.is_ours:
            return self.plan.settings.site.environment or Path(self.image_python or "").parent.parent
        # An editable install points into one folder, unless it was detached to serve every commit.
        points_to = str(self.plan.workdir) if self.request["sync"] or self.request["editable"] else None
        if self.plan.refs.release_ref and (points_to or not record or has_source_builds(record.packages)):
            points_to = "any commit"
        name = value_digest([self.key, points_to, record and record.digest])[:16]
        return _place(
            environments_folder(self.plan.settings.cache_dir), name if record else f"building-{name}"
        )

    def lacks(self, record: EnvironmentRecord) -> list[str]:
        """Say what is missing or damaged in the environment, or in the commit's own packages."""
        folder = self.folder(record)
        own = read_own(folder) and own_packages_folder(self.plan, folder)
        unbuilt = ["the release's own packages are not installed"] if own and not own.is_dir() else []
        return environment_damage(folder, record.packages) or unbuilt

    def python(self, record: EnvironmentRecord | None) -> str | None:
        """Return the interpreter to build on: the one recorded, the recipe's, or Seatrial's own.

        None leaves it to a synced project, whose lock file may hold for one version alone.
        """
        if self.request["sync"] and not (record or self.request["python"]):
            return None
        ours = "{}.{}".format(*sys.version_info)
        wanted: str = (record and record.packages["python"]) or self.request["python"] or ours
        return str(Path(sys.base_prefix) / "bin" / f"python{ours}") if wanted == ours else wanted


def environments_folder(cache: Path) -> Path:
    return cache / "envs"


def our_environments(cache: Path) -> list[Path]:
    """Return the environments in a cache that Seatrial has built or begun. This only reads."""
    return [folder for folder in sorted(environments_folder(cache).glob("*/")) if _is_ours(folder)]


def mark_environment(folder: Path) -> None:
    """Mark the place of an environment as ours, before uv or Seatrial changes anything in it."""
    if has_seal(folder) and not owned.is_ours(folder):
        owned.adopt(folder, mark_beside=True)
    owned.make_folder(folder, mark_beside=True)  # uv would delete a mark inside


def remove_environment(folder: Path) -> None:
    mark_environment(folder)
    owned.remove(folder)


def _is_ours(folder: Path) -> bool:
    return owned.is_marked(folder) or has_seal(folder)


def _place(root: Path, name: str) -> Path:
    """Return the folder of this name, or the next one like it if a stranger's folder is in the way."""
    folders = (root / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if _is_ours(folder) or owned.is_free(folder))


def environment_damage(folder: Path, packages: dict[str, str]) -> list[str]:
    seal = read_seal(folder)
    if seal is None or seal.packages != packages:
        return ["the environment is not built"]
    problems = [f"package {name} has missing or truncated files" for name in damaged_packages(folder, seal)]
    if not problems and installed(folder) != packages:
        return ["packages were added to the environment"]
    return problems
