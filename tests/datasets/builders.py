"""Sources, requests and whole stagings for the dataset tests."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from seatrial import owned
from seatrial.cli.main import build
from seatrial.config.dataset import DatasetLayout, DatasetSettings, GeneratorSettings
from seatrial.datasets import staging
from seatrial.datasets.generate.generator import generate
from seatrial.datasets.request import DatasetRequest
from seatrial.errors import InputError
from seatrial.files import file_digest
from tests.video.clips import make_clip

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4096\n"


def make_tree(folder, names="abc", camera="front"):
    for name in names:
        for number, role in enumerate(("video", "hdmap")):
            make_clip(
                folder / role / camera / f"{name}.mp4", seed=sum(f"{camera}{name}".encode()) * 2 + number
            )
        write(folder / "caption" / camera / f"{name}.txt", f"Clip {name}.")
    return folder


def make_lerobot(folder, episodes=5):
    settings = GeneratorSettings(clips=episodes, size=(64, 64), frames=16)
    generate(folder, settings, DatasetLayout(layout="lerobot"))
    return folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def request_for(work, source=None, layout="camera_tree", recipe=None, **settings):
    return DatasetRequest(
        settings=DatasetSettings(**settings),
        layout=DatasetLayout(layout=layout, **(recipe or {})),
        source=source,
        cache=work / "cache",
        records=work / "records",
    )


def stage(request, cores=2):
    for index in range(staging.prepare(request, cores)):
        staging.transcode_shard(request, index, cores)
    return staging.finish(request, cores)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".seatrial" not in path.parts]
    return {str(path.relative_to(folder)): file_digest(path) for path in files}


def remove_marks(folder):
    """Make a folder look as releases left it that wrote no marks."""
    for mark in list(folder.rglob(f"*{owned.MARK}")):
        mark.unlink()


def seatrial(*arguments, cwd=None, prefix=()):
    command = [*prefix, Path(sys.executable).with_name("seatrial"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=cwd)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def in_process(*arguments):
    """Run a command without the start-up of a process."""
    words = list(map(str, arguments))
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            code = build(words)(words, standalone_mode=False) or 0
        except InputError as error:
            code = 2
            err.write(str(error))
    return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())


def audit_of(folder, *options):
    result = in_process("audit", folder, "--json", "--cores", 1, *options)
    audit = json.loads(result.stdout)
    assert result.returncode == bool(audit["findings"])
    return audit
