"""The packages that a release installs from its own tree, as with `pip install -e .`.

They would tie an environment to one commit. So an environment for refs keeps only their metadata and
commands. Each checkout gets their code in a folder of its own, which a variable names to the trainer.
"""

from pathlib import Path

from seatrial import owned
from seatrial.inputs.environment.import_paths import source_folder
from seatrial.inputs.environment.packages import OwnPackage, distributions, recorded_files, site_packages
from seatrial.plan.matrix import Plan

_VARIABLE = "SEATRIAL_RELEASE_PACKAGES"
_HOOK = (
    f"import os, site, sys; folder = os.environ.get({_VARIABLE!r}); "
    "folder and folder not in sys.path and (sys.path.insert(0, folder), site.addsitedir(folder))\n"
)


def find_own_packages(environment: Path, tree: Path, versions: dict[str, str]) -> dict[str, OwnPackage]:
    """Return, by name, the packages that were installed from inside `tree`."""
    found = {}
    for name, info in distributions(environment).items():
        source, is_editable = source_folder(info) or (None, False)
        if source and source.is_relative_to(tree.resolve()):
            found[name] = OwnPackage(
                path=str(source.relative_to(tree.resolve())),
                editable=is_editable,
                version=versions[name],
            )
    return found


def detach(environment: Path, names: list[str]) -> None:
    """Remove these packages' code, so that no trainer can ever import that of another commit."""
    root = site_packages(environment)
    installed = distributions(environment)
    for info in (installed[name] for name in names):
        for file in recorded_files(info):
            if not file.startswith((info.name, "../")):
                owned.remove(root / file)
                _remove_empty_parents(root / file)
    owned.write(root / "seatrial-release.pth", _HOOK)


def _remove_empty_parents(path: Path) -> None:
    """Python would take an empty folder for a package."""
    for folder in path.parents:
        if not owned.is_free(folder):
            return
        owned.remove(folder)


def own_packages_folder(plan: Plan, environment: Path) -> Path | None:
    """Return where the plan's commit has its own packages for this environment, if it is a ref's."""
    checkout = plan.refs.release()
    return checkout.notes / f"packages-{environment.name}" if checkout else None


def own_packages_variable(plan: Plan, environment: Path) -> dict[str, str]:
    folder = own_packages_folder(plan, environment)
    return {_VARIABLE: str(folder)} if folder and folder.is_dir() else {}
