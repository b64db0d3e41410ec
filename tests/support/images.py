"""A small container image, made from this machine's own programs."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PROGRAMS = ("sh", "bash", "env", "printenv", "mkdir", "true")


def apptainer():
    found = shutil.which("apptainer")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs apptainer on PATH")
    return found


def write_root(folder):
    """Make a root file system with a shell and the libraries that Python and torch need.

    It has our Python only if that is the system's own, which Seatrial does not mount.
    """
    modules = Path(sys.base_prefix).glob("lib/python3.*/lib-dynload/*.so")
    programs = [shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS]
    if sys.base_prefix == "/usr":
        programs.append(str(Path(sys.executable).resolve()))
    linked = subprocess.run(
        ["ldd", *programs, shutil.which("apt-get"), *modules], capture_output=True, text=True
    )
    libraries = set(re.findall(r"\s(/(?:usr/)?lib\S+) \(", linked.stdout))
    folders = {Path(name).parent for name in libraries}
    small = ("libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1", "libmvec.so.1")
    libraries |= {str(path) for parent in folders for name in small if (path := parent / name).exists()}
    for name in ("usr/bin", "usr/lib", "etc", "tmp", "var/tmp", "proc", "sys", "dev", "root"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "lib"):
        (folder / name).symlink_to(f"usr/{name}")
    for name in (*programs, *libraries):
        (folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, folder / name.lstrip("/"))
    if sys.base_prefix == "/usr":
        stdlib, unneeded = sysconfig.get_path("stdlib"), shutil.ignore_patterns("config-*", "test")
        shutil.copytree(stdlib, folder / stdlib.lstrip("/"), symlinks=True, ignore=unneeded)
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (folder / "etc/group").write_text("root:x:0:\n")
    (folder / "etc/in-the-image").touch()
    return folder


def build_sif(folder):
    root = write_root(folder / "root")
    (root / ".singularity.d/env").mkdir(parents=True)
    (root / ".singularity.d/env/90-environment.sh").write_text("export LD_LIBRARY_PATH=/image/lib\n")
    subprocess.run([apptainer(), "--quiet", "build", folder / "image.sif", root], check=True)
    return folder / "image.sif"
