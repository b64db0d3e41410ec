"""What the pipeline adds to the record of a trainer's reads, before its job and after it."""

import os
from pathlib import Path

from seatrial import probe
from seatrial.inputs.caches import cache_variables
from seatrial.inputs.environment.import_paths import editable_folders, import_path_digests
from seatrial.inputs.fingerprints import data_after_the_run, data_state, file_state
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.own_code import own_code
from seatrial.inputs.release import missing_submodules
from seatrial.inputs.variables import inherited_names, inherited_values
from seatrial.plan.command import Command, Derived, command_for, run_context
from seatrial.plan.matrix import Run
from seatrial.plan.templates import render_words
from seatrial.refs.git import enclosing_repository
from seatrial.runs.attempt import Attempt
from seatrial.runs.prepared import PREPARED_FOLDER
from seatrial.runs.reads import READS_FILE, FolderKind, Origin, Reads

# Each machine has its own, so what a node read here cannot be compared on the login node.
_SYSTEM_FOLDERS = (
    *("/proc", "/sys", "/dev", "/run", "/etc", "/bin", "/sbin", "/lib", "/lib64"),
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/include", "/var/spool", "/var/run"),
)


def origin_of(inputs: Inputs, run: Run, derived: Derived) -> Origin:
    """Return what a run is about to be submitted for."""
    plan, command = inputs.plan, command_for(inputs.plan, run, derived)
    environment, release = plan.settings.site.environment, plan.release_dir.resolve()
    origin = Origin(
        commit=inputs.release.commit,
        is_ref=plan.refs.release_ref is not None,
        release=release,
        folders=_folders(inputs, derived, command),
        variables=inherited_values(inherited_names(command)),
        import_paths=import_path_digests(environment, release) if environment else {},
    )

    def by_place(names: list[str]) -> dict[str, str]:
        paths = [os.path.normpath(release / plan.recipe.workdir / Path(name).expanduser()) for name in names]
        return {origin.place_of(path): path for path in paths if origin.folder_around(path)[1] != "left_out"}

    copied = by_place([command.base_config] if command.base_config else [])
    data = by_place(render_words(plan.recipe.fingerprint, run_context(plan, run, derived)))
    return origin.model_copy(
        update={
            "files": {place: file_state(path) for place, path in copied.items()},
            "data": {place: data_state(Path(path)) for place, path in data.items()},
            "missing_submodules": [origin.place_of(str(path)) for path in missing_submodules(release)],
        }
    )


def _folders(inputs: Inputs, derived: Derived, command: Command) -> dict[str, FolderKind]:
    """Say what each folder is, both as the config spells it and with its links resolved."""
    settings, release = inputs.plan.settings, inputs.plan.release_dir
    checkout, environment = inputs.plan.refs.release(), settings.site.environment
    repository = enclosing_repository(release) if inputs.release.commit else None
    left_out = [
        *_SYSTEM_FOLDERS,
        *(Path(probe.__file__).parent, Path(derived.rank_wrapper).parent),
        inputs.results / "runs",
        *cache_variables(inputs.cache).values(),
        *(inputs.cache / name for name in ("triton", "datasets", "hub-views")),
        *(derived.data_root, inputs.origin.path if inputs.has_dataset else None),
        derived.env_dir if inputs.trainer.is_ours else None,
        checkout.notes if checkout else None,
        derived.output_dir,
        settings.checkpoint_dir / PREPARED_FOLDER,
    ]
    # Of two kinds for one folder, the later one holds.
    kinds: list[tuple[FolderKind, Path | str | None]] = [("cache", inputs.cache)]
    kinds += [("left_out", folder) for folder in left_out]
    if environment:
        packages = editable_folders(environment)
        kinds += [
            ("package", each) for each in packages if not each.is_relative_to(repository or release.resolve())
        ]
    copies = own_code(inputs.plan, Path(derived.env_dir), command.variables.get("PYTHONPATH", "")).replaced
    kinds += [("other_copy", folder) for folder in copies]
    kinds += [("repository", repository), ("release", release), ("environment", environment)]
    return {
        spelling: kind
        for kind, folder in kinds
        if folder
        for spelling in (os.path.normpath(folder), os.path.realpath(folder))
    }


def complete_reads(attempt: Attempt) -> None:
    """Correct an ended attempt's record for two things that would keep its run from ever counting.

    A node's own file, such as one of its modules, differs on this machine though nothing has changed here
    since the job was submitted. And a trainer may write to its data, as when it downloads or tokenizes it.
    """
    path, origin = attempt.folder / READS_FILE, attempt.spec.origin
    if origin is None or (reads := Reads.cached(path)) is None:
        return
    submitted = attempt.spec_file.stat().st_mtime
    files = {
        place: state
        for place, state in reads.files.items()
        if attempt.spec.backend == "local"
        or not place.startswith("/")
        or file_state(place, state).digest == state.digest
        or _last_change(Path(place)) > submitted
    }
    data = {}
    for place, before in origin.data.items():
        folder = Path(origin.path_of(place))
        made = (Path(origin.path_of(each)) for each in reads.made)
        written = {str(each.relative_to(folder)) for each in made if folder in each.parents}
        if after := data_after_the_run(folder, before, submitted, written):
            data[place] = after
    if files != reads.files or data:
        reads.model_copy(update={"files": files, "data": data}).save(path)


def _last_change(path: Path) -> float:
    """Return when a file last changed; or if it is absent, when it can last have been removed."""
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110
    return max(existing.stat().st_ctime, existing.lstat().st_ctime)
