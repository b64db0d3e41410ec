"""What a Python environment holds, read from its files without running it."""

import csv
import json
import os
import re
from pathlib import Path

from seatrial import owned
from seatrial.errors import InputError
from seatrial.records import Frozen, Record

_SEAL = "seatrial-seal.json"
_OWN = "seatrial-own-packages.json"
_UNPINNABLE = " (from source)"


class Seal(Record):
    """Written last: without it an environment does not count as built."""

    packages: dict[str, str]
    sizes: dict[str, dict[str, int]]
    """By package, the size of each file, named from site-packages."""


class OwnPackage(Frozen):
    """A package that is installed from the release's own tree."""

    path: str
    editable: bool
    version: str
    """The one on record. A build may take it from git, and so give another at each commit."""


class _OwnPackages(Record):
    packages: dict[str, OwnPackage] = {}


def read_own(environment: Path) -> dict[str, OwnPackage]:
    return (_OwnPackages.cached(environment / _OWN) or _OwnPackages()).packages


def write_own(environment: Path, packages: dict[str, OwnPackage]) -> None:
    _OwnPackages(packages=packages).save(environment / _OWN)


def has_source_builds(packages: dict[str, str]) -> bool:
    """Tell whether any of these packages may have come from the release's own tree."""
    return any(version.endswith(_UNPINNABLE) and " at " not in version for version in packages.values())


def site_packages(environment: Path) -> Path:
    found = sorted(
        path for path in environment.glob("lib/python3.*/site-packages") if not path.parent.is_symlink()
    )
    if not found:
        raise InputError(f"{environment} is no Python environment: it has no lib/python3.X/site-packages.")
    return found[-1]


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions(environment: Path) -> dict[str, Path]:
    """Return each installed package's .dist-info folder, by name."""
    folders = sorted(site_packages(environment).glob("*.dist-info"))
    return {canonical_name(folder.stem.partition("-")[0]): folder for folder in folders}


def recorded_files(distribution: Path) -> list[str]:
    """Return the files that a package's installer has listed, named from site-packages."""
    if not (distribution / "RECORD").exists():
        return []
    with (distribution / "RECORD").open(newline="", encoding="utf-8") as record:
        return [row[0] for row in csv.reader(record) if row]


def installed(environment: Path) -> dict[str, str]:
    """Return the versions by package name, with Python's own under `python`."""
    packages = {"python": site_packages(environment).parent.name.removeprefix("python")}
    for name, info in distributions(environment).items():
        packages[name] = info.stem.partition("-")[2]
        if (origin := info / "direct_url.json").exists():
            commit = json.loads(origin.read_bytes()).get("vcs_info", {}).get("commit_id")
            packages[name] += (f" at {commit}" if commit else "") + _UNPINNABLE
    return packages | {name: own.version for name, own in read_own(environment).items() if name in packages}


def pins(packages: dict[str, str]) -> str:
    """Return a constraints file that makes uv choose the same packages again."""
    return "".join(
        f"{name}=={version}\n"
        for name, version in packages.items()
        if name != "python" and not version.endswith(_UNPINNABLE)
    )


def write_seal(environment: Path) -> None:
    root, sizes = site_packages(environment), {}
    for name, info in distributions(environment).items():
        files = [file for file in recorded_files(info) if (root / file).is_file()]
        sizes[name] = {file: (root / file).stat().st_size for file in files}
    Seal(packages=installed(environment), sizes=sizes).save(environment / _SEAL)


def break_seal(environment: Path) -> None:
    owned.remove(environment / _SEAL)


def has_seal(environment: Path) -> bool:
    """Tell whether Seatrial has built an environment here. Earlier versions left no other mark."""
    return not environment.is_symlink() and (environment / _SEAL).is_file()


def read_seal(environment: Path) -> Seal | None:
    return Seal.cached(environment / _SEAL) if (environment / "bin/python").exists() else None


def damaged_packages(environment: Path, seal: Seal) -> list[str]:
    """Return the packages with a file that is gone or has another size."""
    root = f"{environment}/lib/python{seal.packages['python']}/site-packages/"

    def intact(sizes: dict[str, int]) -> bool:
        try:
            return all(os.stat(root + file).st_size == size for file, size in sizes.items())  # noqa: PTH116
        except OSError:
            return False

    return [name for name, sizes in seal.sizes.items() if not intact(sizes)]


def cuda_of(packages: dict[str, str]) -> int | None:
    """Return the major version of the CUDA runtime that these packages bring."""
    versions = [version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime")]
    return min((int(version.partition(".")[0]) for version in versions), default=None)
