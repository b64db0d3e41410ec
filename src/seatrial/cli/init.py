"""`seatrial init`: a working folder in which the Snakemake commands run."""

import os
from pathlib import Path
from typing import Annotated, get_args

import typer

from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.shipped import SHIPPED

_COPIED = (
    *("config/config.yaml", "config/README.md", "config/examples", "config/kubernetes-role.yaml"),
    "results/README.md",
)
_WRITTEN = {
    # The rules come from the installed package, so an upgrade never leaves this folder with older ones.
    "Snakefile": """from seatrial.shipped import SHIPPED


include: str(SHIPPED / "workflow/Snakefile")


workflow.default_target = "report"
""",
    ".gitignore": "/.snakemake/\n/cache/\n/checkpoints/\n/logs/\n/results/\n",
}


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or an empty folder.")]) -> None:
    """Make a working folder. Nothing that is there already is overwritten."""
    folder = folder.expanduser()
    copies = {name: SHIPPED / name for name in _COPIED}
    copies |= {name: SHIPPED / "workflow/profiles" / name for name in get_args(BackendName)}
    if taken := [name for name in [*copies, "Snakefile"] if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Name a new folder.")
    for name, source in copies.items():
        _copy(source, folder / name)
    for name, text in _WRITTEN.items():
        if not os.path.lexists(folder / name):
            _create(folder / name, text.encode())
    print(
        f"Made {folder}. In it, edit config/config.yaml and run one of:\n"
        "  seatrial run\n  seatrial run --profile slurm   (or kubernetes, or ssh)"
    )


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        for entry in source.iterdir():
            _copy(entry, target / entry.name)
    else:
        _create(target, source.read_bytes())


def _create(path: Path, content: bytes) -> None:
    """Write a new file. It gets no mark, since it is the user's from now on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
