"""What the trainer needs installed and staged, from the modules and hub files that its test starts loaded."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from seatrial.config.credentials import without_credentials
from seatrial.config.reading import read_text
from seatrial.errors import InputError
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.observations import Observed
from seatrial.onboarding.workspace import Workspace
from seatrial.probe import HOOK

_REQUIREMENTS = "requirements.txt"
_HUB_FILE = re.compile(r"(?P<cache>.*)/(?P<type>model|dataset)s--(?P<repo>[^/]+)/snapshots/(?P<commit>\w+)/")


@dataclass(frozen=True)
class Packages:
    workspace: Workspace
    trainer: Observed
    modules: set[str]
    """The files of the modules that were loaded."""
    imported: set[str]
    """The top-level names that the release's own code imports."""
    needs_torch: bool

    @property
    def _requirements_file(self) -> Path:
        return self.workspace.release / self.workspace.workdir / _REQUIREMENTS

    def _installed(self) -> dict[str, Distribution]:
        path = [entry for entry in self.trainer.started.search_path if entry.endswith("-packages")]
        found = [each for each in distributions(path=path) if each.metadata["Name"]]
        return {canonicalize_name(each.name): each for each in reversed(found)}

    def section(self) -> dict[str, Any]:
        """Return the recipe's `environment`."""
        installed = self._installed()
        loaded = {name: files for name, each in installed.items() if (files := self._loaded_from(each))}
        used = {*loaded, *({"torch"} & installed.keys() if self.needs_torch else [])}
        listed = self._listed(installed)
        implied = {name for each in used for name in _needs(installed[each])}
        direct = {name for name, tops in loaded.items() if tops & self.imported}
        chosen = sorted(used - implied | direct | used & {"torch", *(listed or [])})
        section: dict[str, Any] = {}
        if (version := self.trainer.started.version) != "{}.{}".format(*sys.version_info):
            section["python"] = version
        if listed is not None:
            section["requirements"] = [_REQUIREMENTS]
        why = "The versions that the test start imported."
        if listed is None and self._requirements_file.is_file():
            why += (
                f" {_REQUIREMENTS} is not used, since the test start's environment was not seen to meet it."
            )
        if chosen:
            section["packages"] = Commented([self._pin(name, installed[name]) for name in chosen], why)
        if self._is_own_script(installed):
            section["editable"] = ["."]
        if "torch" in used and (build := re.search(r"\+((?:cu|rocm)[\d.]+)$", installed["torch"].version)):
            section["uv_options"] = [f"--torch-backend={build[1]}"]
        return section

    def _loaded_from(self, distribution: Distribution) -> set[str]:
        """Return the top-level names of a distribution's modules that were loaded."""
        root, record = distribution.locate_file(""), distribution.read_text("RECORD") or ""
        files = [line.partition(",")[0] for line in record.splitlines()]
        files = files or [
            f"{top}/__init__.py" for top in (distribution.read_text("top_level.txt") or "").split()
        ]
        return {re.split(r"[/.]", file)[0] for file in files if f"{root}/{file}" in self.modules}

    def _is_own_script(self, installed: dict[str, Distribution]) -> bool:
        script = Path(self.trainer.head[-1]).name
        owners = [each for each in installed.values() if script in each.entry_points.names]
        return any(_origin(each).get("dir_info", {}).get("editable") for each in owners)

    def _listed(self, installed: dict[str, Distribution]) -> set[str] | None:
        """Return the names in the release's requirements file, if the test start's environment meets it."""
        names = set()
        try:
            for line in read_text(self._requirements_file).splitlines():
                line = re.sub(r"(^|\s)(#|--hash).*|\\$", "", line).strip()
                if not line or (line.startswith("--") and not line.startswith(("--req", "--edit"))):
                    continue
                wanted = Requirement(line)
                if wanted.marker and not wanted.marker.evaluate():
                    continue
                names.add(name := str(canonicalize_name(wanted.name)))
                if name not in installed or not wanted.specifier.contains(
                    installed[name].version, prereleases=True
                ):
                    return None
        except (InputError, ValueError):
            return None
        return names

    def _pin(self, name: str, distribution: Distribution) -> str | Commented:
        origin, pin = _origin(distribution), f"{name}=={distribution.version.partition('+')[0]}"
        if source := origin.get("vcs_info"):
            return f"{name} @ {source['vcs']}+{without_credentials(origin['url'])}@{source['commit_id']}"
        if "dir_info" not in origin:
            return pin
        if self._is_release(origin):
            return os.path.relpath(self.workspace.copy, self.workspace.cwd)
        return to_do(
            pin, f"{name} was installed from a folder. If no index has it, write that folder's path here."
        )

    def _is_release(self, origin: dict[str, Any]) -> bool:
        return "dir_info" in origin and origin["url"].rstrip("/") == self.workspace.release.resolve().as_uri()

    def search_path(self) -> list[str]:
        """Return the folders that PYTHONPATH or an editable install added, and that modules came from."""
        copy = self.workspace.copy
        entries = [entry for entry in self.trainer.started.search_path if entry not in ("", str(HOOK))]
        entries = [str(self.workspace.cwd / entry) for entry in entries if "/lib/python3" not in entry]
        origins = map(_origin, self._installed().values())
        if any(self._is_release(each) and each["dir_info"].get("editable") for each in origins):
            entries.append(str(copy / "src" if (copy / "src").is_dir() else copy))
        files = [self.workspace.into_copy(file) for file in self.modules if "/lib/python3" not in file]
        return [
            entry for entry in dict.fromkeys(entries) if any(file.startswith(f"{entry}/") for file in files)
        ]


def _origin(distribution: Distribution) -> dict[str, Any]:
    return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))


def _needs(distribution: Distribution) -> set[str]:
    names = set()
    for line in distribution.requires or []:
        with suppress(InvalidRequirement):
            wanted = Requirement(line)
            if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
                names.add(str(canonicalize_name(wanted.name)))
    return names


def hub_assets(read: Iterable[Path]) -> dict[str, dict[str, Any]]:
    """Return the recipe's `assets`: of each hub repo that was read, the files that the cache has."""
    assets = {}
    for match in filter(None, (_HUB_FILE.match(str(path)) for path in sorted(read))):
        repo, snapshot = match["repo"].replace("--", "/"), Path(match[0])
        refs = [
            ref.name
            for ref in snapshot.parents[1].glob("refs/*")
            if ref.is_file() and ref.read_text() == match["commit"]
        ]
        asset: dict[str, Any] = {"repo": repo} | ({"type": "dataset"} if match["type"] == "dataset" else {})
        asset |= {} if "main" in refs else {"revision": min(refs, default=match["commit"])}
        asset["files"] = sorted(
            str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()
        )
        assets[re.sub(r"\W+", "_", repo, flags=re.ASCII)[-40:].strip("_")] = asset
    return {name: asset for name, asset in assets.items() if asset["files"]}
