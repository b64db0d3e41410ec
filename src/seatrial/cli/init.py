"""`seatrial init`: a working folder in which the Snakemake commands run."""

import shutil
from pathlib import Path
from typing import Annotated, get_args

import typer

from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.files import write_atomic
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
    if taken := [name for name in [*copies, "Snakefile"] if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Name a new folder.")
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / name)
    for name, text in _WRITTEN.items():
        if not (folder / name).exists():
            write_atomic(folder / name, text)
    print(
        f"Made {folder}. In it, edit config/config.yaml and run one of:\n"
        "  seatrial run\n  seatrial run --profile slurm   (or kubernetes, or ssh)"
    )
