"""Building and repairing the trainer's environment with uv."""

import logging
import os
import subprocess
import sys
from collections import deque
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from seatrial import owned
from seatrial.errors import InputError
from seatrial.inputs.caches import cache_variables, inherited, own_uv_cache, uv_cache
from seatrial.inputs.environment import packages
from seatrial.inputs.environment.own_packages import detach, find_own_packages, own_packages_folder
from seatrial.inputs.environment.request import (
    EnvironmentRecord,
    TrainerEnvironment,
    environment_damage,
    environments_folder,
    mark_environment,
    remove_environment,
)
from seatrial.plan.command import Derived, derived_context
from seatrial.plan.machine import driver_needed
from seatrial.plan.templates import render_table, render_words
from seatrial.runtimes import runtime_for

log = logging.getLogger(__name__)

_LINES_IN_AN_ERROR, _LONGEST_LINE = 20, 300
_BUILD_OPTIONS = ("--no-build-isolation", "--config-setting")


def stage_environment(environment: TrainerEnvironment) -> None:
    """Build or repair the environment, unless it is the site's, which is never changed."""
    if not environment.is_ours:
        return
    environment.migrate_record()
    root = environments_folder(environment.plan.settings.cache_dir)
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f"{environment.key}.lock"):
        if (record := environment.known()) and not environment.lacks(record):
            return
        checkout = environment.plan.refs.release()
        with checkout.building() if checkout else nullcontext():
            builder = _EnvironmentBuilder(environment)
            builder.stage()
            builder.install_own_packages()


class _EnvironmentBuilder:
    def __init__(self, environment: TrainerEnvironment) -> None:
        self.environment = environment
        self.plan = environment.plan
        self.request = environment.request
        self.record = environment.known()
        self.folder = environment.folder(self.record)
        self.checkout = self.plan.refs.release()

    def stage(self) -> None:
        record, seal = self.record, packages.read_seal(self.folder)
        if record and not environment_damage(self.folder, record.packages):
            return
        mark_environment(self.folder)
        if record and seal and (damaged := packages.damaged_packages(self.folder, seal)):
            log.info("environment: repairing %s", ", ".join(damaged))
            self.repair(damaged)
        else:
            log.info("environment: building with uv")
            self.build()
        versions = packages.installed(self.folder) | (record.packages if record else {})
        tree = self.checkout.top if self.checkout else self.plan.release_dir
        own = packages.read_own(self.folder) | find_own_packages(self.folder, tree, versions)
        packages.write_own(self.folder, own)
        found = packages.installed(self.folder)
        if record and found != record.packages:
            names = sorted(n for n in found | record.packages if found.get(n) != record.packages.get(n))
            changes = "; ".join(f"{n} is {found.get(n)}, was {record.packages.get(n)}" for n in names)
            raise InputError(
                f"The environment is not the one on record: {changes}. "
                "`seatrial update` accepts the new one, and its runs are then trained again."
            )
        self.finish(record or EnvironmentRecord(key=self.environment.key, packages=found))

    def build(self) -> None:
        packages.break_seal(self.folder)
        remove_environment(self.folder)
        mark_environment(self.folder)
        python = self.environment.python(self.record)
        choice = ["--no-project", "--python", python] if python else []
        self.uv("venv", "--relocatable", *choice, str(self.folder))
        self.install()

    def repair(self, damaged: list[str]) -> None:
        # uv links files from its cache, so the copy there may have the same damage.
        own_uv_cache(self.plan.settings.cache_dir)
        self.uv("cache", "clean", *damaged)
        for name, info in packages.distributions(self.folder).items():
            if name in damaged:
                owned.remove(info)
        self.install()

    def install(self) -> None:
        request = self.request
        extras = [f"--extra={name}" for name in request["extras"]]
        if request["sync"]:
            self.uv("sync", "--frozen", "--python", str(self.folder), *extras, *request["uv_options"])
        wanted = [f"--requirement={name}" for name in request["requirements"]]
        wanted += [f"--editable={name}" for name in request["editable"]] + request["packages"]
        if wanted:
            # The recipe's constraints would pin the libraries of the default CUDA build.
            constraints = [f"--constraint={name}" for name in request["constraints"]]
            options = [f"--torch-backend={build}"] if (build := self.older_cuda()) else constraints
            if not request["sync"]:
                options += extras + request["uv_options"]
            if self.record:
                owned.write(self.folder / "pins.txt", packages.pins(self.record.packages))
                # uv splits this option's value at spaces.
                options.append(f"--constraint={(self.folder / 'pins.txt').as_uri()}")
            self.uv("pip", "install", "--python", str(self.folder), *options, *wanted)

    def older_cuda(self) -> str | None:
        """Return the recipe's torch build for older drivers, if that is on record or the nodes need it."""
        build = self.plan.recipe.environment.older_cuda
        if self.record:
            return build if self.record.packages.get("torch", "").endswith(f"+{build}") else None
        return build if driver_needed(13, self.plan.driver) else None

    def finish(self, record: EnvironmentRecord) -> None:
        final = self.environment.folder(record)
        if final != self.folder:
            if not environment_damage(final, record.packages):
                remove_environment(self.folder)
                self.folder = final
                record.save(self.environment.record_file)
                return
            remove_environment(final)
            owned.move(self.folder, final)
            self.folder = final
        self.link_libraries()
        for words in self.plan.recipe.environment.setup:
            self.run(render_words(words, self.context()))
        if self.checkout and (own := packages.read_own(final)):
            detach(final, list(own))
        packages.write_seal(final)
        record.save(self.environment.record_file)
        log.info("environment: ready, with %d packages", len(record.packages) - 1)

    def link_libraries(self) -> None:
        site_packages = packages.site_packages(self.folder)
        for pattern in self.request["link_libraries"]:
            for library in sorted(site_packages.glob(pattern)):
                link = library.with_name(library.name.partition(".so.")[0] + ".so")
                if ".so." in library.name and not os.path.lexists(link):
                    link.symlink_to(library.name)

    def install_own_packages(self) -> None:
        """Build the release's own packages from this commit, beside the environment that commits share."""
        own, target = packages.read_own(self.folder), own_packages_folder(self.plan, self.folder)
        if not (own and self.checkout and target) or target.is_dir():
            return
        log.info("environment: installing %s from %s", ", ".join(own), self.checkout.commit[:12])
        draft, options = target.with_suffix(".draft"), self.request["uv_options"]
        owned.remove(draft)
        if self.request["sync"]:  # its other options are unknown to `uv pip`
            options = [word for word in options if word.startswith(_BUILD_OPTIONS)]
        wanted = []
        for package in own.values():
            source = self.checkout.top / package.path
            wanted.append(f"--editable={source}" if package.editable else str(source))
        place = ["--python", str(self.folder), "--target", str(draft)]
        self.uv("pip", "install", *place, "--no-deps", *options, *wanted)
        owned.move(draft, target)

    def context(self) -> dict[str, object]:
        derived = Derived(release=str(self.plan.release_dir), cache=str(self.plan.settings.cache_dir))
        return derived_context(
            self.plan, replace(derived, env_dir=str(self.folder), python=str(self.folder / "bin/python"))
        )

    def uv(self, *arguments: str) -> None:
        self.run([find_uv_bin(), *arguments])

    def run(self, command: list[str]) -> None:
        settings = self.plan.settings
        scratch = settings.cache_dir / "tmp"
        scratch.mkdir(exist_ok=True)
        variables = inherited() | cache_variables(settings.cache_dir)
        variables |= {"TMPDIR": str(scratch), "UV_CACHE_DIR": str(uv_cache(settings.cache_dir))}
        # Without these, uv in a `setup` command would install into the user's active or nearest environment.
        variables |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(self.folder))
        variables["PATH"] = f"{self.folder}/bin{os.pathsep}{variables['PATH']}"
        for name in ("UV_SYSTEM_PYTHON", "UV_TARGET", "UV_PREFIX"):
            variables.pop(name, None)
        variables |= render_table(self.plan.recipe.environment.variables, self.context())
        words = runtime_for(settings.site.modules).wrap(command, {}, [])
        last_words: deque[str] = deque(maxlen=_LINES_IN_AN_ERROR)
        with subprocess.Popen(
            words,
            cwd=self.plan.workdir,
            env=variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as process:
            for line in process.stderr or []:
                print(line, end="", file=sys.stderr, flush=True)
                if line.strip():
                    last_words.append(line.strip()[:_LONGEST_LINE])
        if process.returncode:
            step = " ".join([Path(command[0]).name, *command[1:3]])
            remedy = f"Check the network (or UV_FIND_LINKS) and the space in {settings.cache_dir}."
            if self.record:
                remedy += " If a recorded version is gone, `seatrial update` lets uv choose again."
            raise InputError(
                f"Building the trainer's environment failed at `{step}`. {remedy}",
                *(f"    {line}" for line in last_words),
            )
