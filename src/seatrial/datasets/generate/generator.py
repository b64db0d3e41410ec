"""Writing a generated source, in the layout that the recipe reads."""

import os
from functools import partial
from pathlib import Path

from seatrial import owned
from seatrial.config.dataset import DatasetLayout, GeneratorSettings
from seatrial.datasets.generate.scenes import Film, write_av1
from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.output import seal
from seatrial.datasets.output.disk import scratch
from seatrial.datasets.output.new_files import create_files
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.workers import each


def generate(folder: Path, settings: GeneratorSettings, section: DatasetLayout, cores: int = 1) -> int:
    """Write what is missing or damaged in `folder`. Return the number of videos made."""
    layout = layout_of(section)
    damaged = seal.faults(folder, layout)
    if damaged == {}:
        return 0
    seal.claim(folder)
    for path in damaged or ():
        seal.remove_file(folder, path)
    source, present = layout.generated_source(settings), seal.tree_stamps(folder, layout)
    films = [film for film in source.films if film.path not in present]
    other_files = {path: entry for path, entry in source.other_files.items() if path not in present}
    with scratch(folder.parent / "partial") as work:
        each(partial(_write_film, folder, work), films, cores, "generating")
        for path in create_files(other_files, work / "files", cores):
            owned.move(work / "files" / path, folder / path)
    sealed = Manifest.load(seal.seal_of(folder))
    sealed.refreshed(folder, seal.tree_stamps(folder, layout)).save(seal.seal_of(folder))
    return len(films)


def _write_film(folder: Path, work: Path, film: Film) -> None:
    settings, output = film.scene.settings, work / str(os.getpid())
    write_av1(film.scene.frames(film.hdmap), output, settings.size, settings.fps)
    owned.move(output, folder / film.path)
