"""Whether the release can be built and run here, and whether the recipe still matches it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seatrial.files import is_lfs_pointer
from seatrial.findings import Finding
from seatrial.inputs.caches import inherited
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.named_files import paths_in_command
from seatrial.inputs.own_code import own_code
from seatrial.inputs.release import missing_submodules, tree_files
from seatrial.plan.command import Derived, command_for, derived_context, run_context
from seatrial.plan.matrix import Plan
from seatrial.plan.templates import render, render_words
from seatrial.runtimes import runtime_for
from seatrial.text import counted, some

_FIND_HEADER = (
    "import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path('include') + '/Python.h'))"
)


def checkout(plan: Plan) -> Iterator[Finding]:
    release = plan.release_dir
    if pointers := [path for path in tree_files(release) if is_lfs_pointer(path)]:
        yield _about_pointers(plan, pointers)
    if absent := [os.path.relpath(path, release.resolve()) for path in missing_submodules(release)]:
        remedy = "If the trainer needs them, run `git submodule update --init --recursive`."
        yield Finding(f"Submodules are not checked out: {some(absent)}. {remedy}", blocks=False)


def _about_pointers(plan: Plan, pointers: list[Path]) -> Finding:
    """Only a pointer that a run is known to need blocks it. If it reads another, the job says so."""
    release, ref = plan.release_dir, plan.refs.release()
    remedy = f"run `git lfs install && git lfs pull` in {release}."
    if ref:
        remedy = f"install git-lfs, see that its content can be fetched, and delete the checkout {ref.top}."
    named = _named_by_the_runs(plan)
    if needed := [path for path in pointers if not named.isdisjoint((path, *path.parents))]:
        return Finding(f"The trainer is given {needed[0].relative_to(release)}, a git-LFS pointer: {remedy}")
    found = f"{counted(len(pointers), 'git-LFS pointer')}, such as {pointers[0].relative_to(release)}"
    return Finding(f"The release has {found}. If the trainer needs one, {remedy}", blocks=False)


def _named_by_the_runs(plan: Plan) -> set[Path]:
    """Return the files and folders in the commands. Those in variables are mostly paths for imports."""
    named: list[str] = []
    for run in plan.runs:
        derived = replace(Derived.for_display(plan, run), release=str(plan.release_dir))
        command = command_for(plan, run, derived).model_copy(update={"variables": {}})
        data = render_words(plan.recipe.fingerprint, run_context(plan, run, derived))
        named += paths_in_command(command, plan.workdir, data)
    return {Path(os.path.normpath(path)) for path in named} - {plan.workdir, *plan.workdir.parents}


def installed_copies(inputs: Inputs) -> Iterator[Finding]:
    """Refuse a release whose package is installed in another version that cannot be replaced."""
    found = own_code(inputs.plan, inputs.trainer.folder(inputs.environment))
    yield from map(Finding, found.problems)
    for other, own in found.replaced.items():
        built = [
            path.relative_to(other) for pattern in ("*/*.so", "*/*/*.so") for path in other.glob(pattern)
        ]
        if lacking := [path for path in built if not (own / path).exists()]:
            yield Finding(
                f"The release lacks {some(lacking, 2)}, which was built in {other}. If the trainer needs it, "
                "list the package under the recipe's `environment.editable` and remove `site.environment`.",
                blocks=False,
            )


def tools(plan: Plan) -> Iterator[Finding]:
    site = plan.settings.site
    if site.container:
        yield from _container_program(plan)
        return
    path = inherited()["PATH"]
    if site.environment:
        path = f"{site.environment}/bin{os.pathsep}{path}"
    if site.modules and (failed := _why_it_fails(plan, ["true"])):
        yield Finding(f"The modules {', '.join(site.modules)} do not load: {failed}. Check `module avail`.")
        return
    profiler = ["nsys"] if plan.settings.nsys else []
    for tool in plan.recipe.requires.tools + profiler:
        if not shutil.which(tool, path=path) and (not site.modules or _why_it_fails(plan, ["which", tool])):
            yield Finding(
                f"`{tool}` is not on PATH, and the trainer needs it. Install it, or add to `site.modules`."
            )


def _container_program(plan: Plan) -> Iterator[Finding]:
    """A cluster may have Apptainer on its compute nodes alone, so there its absence here is a warning."""
    container = plan.settings.site.container
    if (
        container
        and container.chosen_runtime == "apptainer"
        and _why_it_fails(plan, ["sh", "-c", "command -v apptainer"])
    ):
        text = "`apptainer` is not on PATH here. Install it, or add its module to `site.modules`."
        yield Finding(text, blocks=plan.backend == "local")


def python_headers(inputs: Inputs) -> Iterator[Finding]:
    plan, trainer = inputs.plan, inputs.trainer
    # Triton compiles against them at the first step, on a GPU only.
    if not plan.recipe.requires.python_headers or plan.device == "cpu" or trainer.image_python:
        return
    python = trainer.folder(inputs.environment) / "bin/python"
    if python.exists() and _why_it_fails(plan, [str(python), "-c", _FIND_HEADER]):
        yield Finding(
            f"Python.h is missing for {python.resolve()}, so Triton cannot compile. "
            "Install that Python's headers (python3.X-dev), or set UV_MANAGED_PYTHON=1 and stage again."
        )


def mentions(plan: Plan) -> Iterator[Finding]:
    context = derived_context(plan, Derived())
    shipped, dataset = plan.recipe.dataset.source, plan.settings.dataset
    if shipped and shipped.repo and dataset.has_source:
        chosen = dataset.path or dataset.repo or "generated"
        yield Finding(f"The dataset is {chosen}, in place of the release's {shipped.repo}.", blocks=False)
    for mention in plan.recipe.as_shipped.mentions:
        text = render(mention.text, context)
        files = [
            path for pattern in mention.files for path in plan.release_dir.glob(pattern) if path.is_file()
        ]
        if not any(text in _text(path) for path in files):
            yield Finding(
                f"The recipe uses {text}, which the release's {', '.join(mention.files)} do not name. "
                "If the release has moved on, update the recipe or its options.",
                blocks=False,
            )


def _text(path: Path) -> str:
    return path.read_text(errors="replace")


def _why_it_fails(plan: Plan, command: list[str]) -> str | None:
    """Run a command with the site's modules, and return why it failed, if it did."""
    words = runtime_for(plan.settings.site.modules).wrap(command, {}, [])
    done = subprocess.run(words, capture_output=True, text=True, env=inherited(), stdin=subprocess.DEVNULL)
    if done.returncode == 0:
        return None
    return " ".join(done.stderr.split())[-300:] or f"exit code {done.returncode}"
