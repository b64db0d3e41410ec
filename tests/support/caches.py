"""Caches that all tests share, so that torch is unpacked and compiled once. They last as long as .venv."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

SHARED = Path(sys.prefix) / "cache"
FRAMEWORKS = ["torch==2.13.0", "numpy", "transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6"]


def build_environment(folder, *requirements, cwd=None, base=sys.executable):
    variables = dict(os.environ) | {"UV_CACHE_DIR": str(SHARED / "uv")}
    if wheelhouse := variables.get("PIP_FIND_LINKS"):
        variables.setdefault("UV_FIND_LINKS", wheelhouse)
    python = folder / "bin" / "python"
    for command in (
        [find_uv_bin(), "venv", "--quiet", "--allow-existing", "--python", base, folder],
        [find_uv_bin(), "pip", "install", "--quiet", "--python", python, *requirements],
    ):
        subprocess.run(command, cwd=cwd, env=variables, check=True)
    collect_garbage_rarely(folder)
    return python


def collect_garbage_rarely(environment):
    """The tests start thousands of Pythons, and a fifth of the time of their imports goes to the collector.

    Only processes that a test has started are affected.
    """
    (packages,) = Path(environment).glob("lib/python*/site-packages")
    line = 'import gc, os; "PYTEST_VERSION" in os.environ and gc.set_threshold(50_000, 20, 100)\n'
    if not (file := packages / "collect-rarely.pth").exists():
        file.write_text(line)


def torch_environment():
    with FileLock(SHARED / "frameworks.lock"):
        return build_environment(SHARED / "frameworks", *FRAMEWORKS)


def link_to_shared(path, name):
    (SHARED / name).mkdir(parents=True, exist_ok=True)
    with FileLock(SHARED / "links.lock"):  # projects that run side by side may have one cache
        if path.is_symlink():
            return
        if path.exists():
            shutil.copytree(path, SHARED / name, dirs_exist_ok=True)
            shutil.rmtree(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(SHARED / name)


def share_bytecode(prefix, *environments):
    """Under a PYTHONPYCACHEPREFIX, link the folders of the standard library and of large packages.

    uv links every environment's files to one copy, so the bytecode of one is valid in all.
    """
    link_to_shared(prefix / sysconfig.get_path("stdlib").lstrip("/"), "bytecode/stdlib")
    for environment in environments:
        for name in ("torch", "sympy", "numpy", "networkx", "transformers", "ray"):
            for info in environment.glob(f"lib/*/site-packages/{name}-*.dist-info"):
                link_to_shared(prefix / info.parent.relative_to("/") / name, f"bytecode/{info.stem}")
