"""Caches that all tests share, so that torch is unpacked and compiled once. They last as long as .venv."""

import shutil
import sys
import sysconfig
from pathlib import Path

SHARED = Path(sys.prefix) / "cache"


def link_to_shared(path, name):
    if not path.is_symlink():
        (SHARED / name).mkdir(parents=True, exist_ok=True)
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
