"""Makes a release run its own code, where the environment or PYTHONPATH leads to another copy of it.

The usual case is a ref, validated in an environment in which the user's working copy is installed.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.inputs.environment import packages
from seatrial.inputs.environment.import_paths import editable_folders, source_folder
from seatrial.inputs.fingerprints import file_state
from seatrial.plan.matrix import Plan
from seatrial.refs.git import ask_git, enclosing_repository

_NAME_IN = {
    "pyproject.toml": re.compile(r"""(?ms)^\[(?:project|tool\.poetry)\].*?^name\s*=\s*["']([\w.-]+)"""),
    "setup.cfg": re.compile(r"(?ms)^\[metadata\].*?^name\s*=\s*([\w.-]+)"),
    "setup.py": re.compile(r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)"""),
}
_WRITTEN_BY_BUILDS = ("_version.py", "version.py", "__version__.py")


@dataclass
class OwnCode:
    replaced: dict[Path, Path] = field(default_factory=dict)
    """Each folder of another copy that is on the import path, and the release's own folder for it."""
    in_place_of_installed: list[Path] = field(default_factory=list)
    """The release's folders for packages of which the environment holds another version."""
    problems: list[str] = field(default_factory=list)

    @property
    def import_path(self) -> list[Path]:
        return list(dict.fromkeys([*self.replaced.values(), *self.in_place_of_installed]))


def own_code(plan: Plan, environment: Path, python_path: str = "") -> OwnCode:
    """Find the other copies of the release's code that its trainer would import."""
    found, release = OwnCode(), _Release(plan)
    folders = [Path(entry).resolve() for entry in python_path.split(os.pathsep) if entry.startswith("/")]
    container = plan.settings.site.container
    if not (container and container.python) and any(environment.glob("lib/python3.*/site-packages")):
        folders += editable_folders(environment)
        detached = packages.read_own(environment) if release.checkout else {}
        for name, distribution in packages.distributions(environment).items():
            if name not in detached and (project := release.project_of(name, distribution)):
                _replace_installed(found, distribution, project, _first_on_the_path(plan))
    for folder in folders:
        if own := release.counterpart(folder):
            found.replaced[folder] = own
    return found


def in_the_release(plan: Plan, path: Path) -> Path | None:
    """Return the release's own file or folder for one that lies in another checkout of its repository."""
    return _Release(plan).counterpart(path.resolve())


class _Release:
    def __init__(self, plan: Plan) -> None:
        self.checkout, folder = plan.refs.release(), plan.release_dir.resolve()
        self._top = enclosing_repository(folder) or folder
        projects = (self._top, folder, plan.workdir.resolve())
        self._projects = {name: project for project in projects if (name := _project_name(project))}

    def counterpart(self, path: Path) -> Path | None:
        """Return the release's place for a path that another checkout of its repository tracks."""
        repository = enclosing_repository(path)
        if repository is None or repository == self._top:
            return None
        if not ask_git(repository, "ls-files", "--", f":(literal){path}"):
            return None
        if self._shares_history(repository):
            return self._top / path.relative_to(repository)
        # A submodule has a history of its own.
        parent = ask_git(repository, "rev-parse", "--show-superproject-working-tree")
        if parent and (own := self.counterpart(Path(parent))):
            return own / path.relative_to(parent)
        return None

    def _shares_history(self, repository: Path) -> bool:
        users = self.checkout.repository.folder if self.checkout else None
        if users and users.resolve() == repository:
            return True
        first = (ask_git(self._top, "rev-list", "--max-parents=0", "HEAD") or "").split()
        return any(ask_git(repository, "cat-file", "-e", commit) is not None for commit in first)

    def project_of(self, name: str, distribution: Path) -> Path | None:
        """Return the release's folder from which an installed package could have been built."""
        source, is_editable = source_folder(distribution) or (None, False)
        if is_editable:
            return None
        if source and source.is_dir():
            own = source if enclosing_repository(source) == self._top else self.counterpart(source)
            return own or self._projects.get(name)
        return self._projects.get(name)


def _project_name(folder: Path) -> str | None:
    for file, pattern in _NAME_IN.items():
        if (folder / file).is_file() and (
            match := pattern.search((folder / file).read_text(errors="replace"))
        ):
            return packages.canonical_name(match[1])
    return None


def _first_on_the_path(plan: Plan) -> Path | None:
    """Return the folder that Python searches before all others: the script's, or with -m the working one."""
    for word in plan.recipe.launch.launcher + plan.recipe.launch.command:
        if word.endswith(".py"):
            return (plan.workdir / word).resolve().parent
    return plan.workdir.resolve() if "-m" in plan.recipe.launch.command else None


def _replace_installed(
    found: OwnCode, distribution: Path, project: Path, searched_first: Path | None
) -> None:
    """Put the release's folder before an installed copy of its package, if the two differ."""
    files = packages.recorded_files(distribution)
    modules = [name for name in files if name.endswith(".py") and not name.startswith("..")]
    modules = [name for name in modules if Path(name).name not in _WRITTEN_BY_BUILDS]
    roots = [project / "src", project / "python", project]
    root = max(roots, key=lambda folder: sum((folder / name).exists() for name in modules))
    differing = [
        name
        for name in modules
        if file_state(str(root / name)).digest != file_state(str(distribution.parent / name)).digest
    ]
    if not differing or root == searched_first:
        return
    is_compiled = any(name.endswith(".so") for name in files)
    if is_compiled or not any((root / name).exists() for name in modules):
        found.problems.append(
            f"The environment has another version of the release's package {distribution.stem}: its "
            f"{differing[0]} differs, and cannot be taken from the release without a build. Install the "
            "package from this release, or list it under the recipe's `environment.editable` and remove "
            "`site.environment`."
        )
    else:
        found.in_place_of_installed.append(root)
