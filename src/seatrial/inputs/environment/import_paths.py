"""Where an environment leads Python's imports, besides its installed packages: .pth files and eggs."""

import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from seatrial.files import value_digest
from seatrial.inputs.environment.packages import site_packages

_PATH_FILES = ("*.pth", "*.egg-link", "__editable__*.py")
_QUOTED_PATH = re.compile(r"""["'](/[^"'\n]+)["']""")


def import_path_digests(environment: Path, release: Path) -> dict[str, str]:
    """Return a digest of each path file and egg, by name. A move of either folder changes none."""
    root = site_packages(environment)
    digests = {path.name: "egg" for pattern in ("*.egg-info", "*.egg") for path in root.glob(pattern)}
    for path in _path_files(root):
        text = _text(path)
        for name, folder in (("<environment>", environment), ("<release>", release)):
            text = text.replace(str(folder), name)
        digests[path.name] = value_digest(text)[:20]
    return digests


def editable_folders(environment: Path) -> list[Path]:
    """Return the folders outside an environment from which its path files make Python import."""
    root, folders = site_packages(environment), []
    for path in _path_files(root):
        if path.suffix == ".py":  # setuptools' finder, which maps each package to its own folder or file
            folders += [Path(package).parent for package in _QUOTED_PATH.findall(_text(path))]
        else:
            lines = [
                line for line in _text(path).splitlines() if line and not line.startswith(("#", "import"))
            ]
            folders += [root / line.rstrip() for line in lines]
    real = [folder.resolve() for folder in folders if folder.is_dir()]
    return [folder for folder in dict.fromkeys(real) if not folder.is_relative_to(environment.resolve())]


def source_folder(distribution: Path) -> tuple[Path, bool] | None:
    """Return the local folder from which a package was installed, and whether it is editable."""
    file = distribution / "direct_url.json"
    origin = json.loads(file.read_bytes()) if file.exists() else {}
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "file":
        return None
    return Path(unquote(url.path)).resolve(), origin.get("dir_info", {}).get("editable", False)


def _path_files(root: Path) -> list[Path]:
    return sorted(path for pattern in _PATH_FILES for path in root.glob(pattern) if path.is_file())


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="backslashreplace")
