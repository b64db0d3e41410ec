"""The packages that a release installs from its own tree, as with `pip install -e .`.

They would tie an environment to one commit. So an environment for refs keeps only their metadata and
commands. Each checkout gets their code in a folder of its own, which a variable names to the trainer.
"""

import csv
import json
from pathlib import Path
from urllib.parse import unquote, urlsplit

from seatrial.files import write_atomic
from seatrial.inputs.environment.packages import OwnPackage, distributions, site_packages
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
        file = info / "direct_url.json"
        origin = json.loads(file.read_bytes()) if file.exists() else {}
        url = urlsplit(origin.get("url", ""))
        source = Path(unquote(url.path)).resolve()
        if url.scheme == "file" and source.is_relative_to(tree.resolve()):
            found[name] = OwnPackage(
                path=str(source.relative_to(tree.resolve())),
                editable=origin.get("dir_info", {}).get("editable", False),
                version=versions[name],
            )
    return found


def detach(environment: Path, names: list[str]) -> None:
    """Remove these packages' code, so that no trainer can ever import that of another commit."""
    root = site_packages(environment)
    for info in map(distributions(environment).__getitem__, names):
        with (info / "RECORD").open(newline="", encoding="utf-8") as record:
            files = [row[0] for row in csv.reader(record) if row]
        for path in (root / file for file in files if not file.startswith((info.name, "../"))):
            path.unlink(missing_ok=True)
            # Python would take an empty folder for a package.
            for folder in path.parents:
                if folder.is_dir() and any(folder.iterdir()):
                    break
                if folder.is_dir():
                    folder.rmdir()
    write_atomic(root / "seatrial-release.pth", _HOOK)


def own_packages_folder(plan: Plan, environment: Path) -> Path | None:
    """Return where the plan's commit has its own packages for this environment, if it is a ref's."""
    checkout = plan.refs.release()
    return checkout.notes / f"packages-{environment.name}" if checkout else None


def own_packages_variable(plan: Plan, environment: Path) -> dict[str, str]:
    folder = own_packages_folder(plan, environment)
    return {_VARIABLE: str(folder)} if folder and folder.is_dir() else {}
