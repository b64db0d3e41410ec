"""Running the short job of `doctor --on-nodes`."""

import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.backends import backend_for
from seatrial.backends.base import Backend, Request
from seatrial.backends.tracker import Ended, Tracker
from seatrial.inputs.inventory import Inputs
from seatrial.job.node import all_reduce
from seatrial.job.node.folders import witness
from seatrial.plan.command import Command, Derived
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt
from seatrial.runs.launching import make_spec
from seatrial.runs.spec import RANK_WRAPPER, Spec, SurveyedFolder

MINUTES = 10
MOST_NODES = 2


def run_survey(plan: Plan) -> tuple[Attempt, Ended]:
    """Run the job and wait for it. Hold the results lock. Its files stay there until the next survey."""
    backend = backend_for(plan.backend, plan.settings)
    attempt = Attempt(plan.settings.results_dir / "survey")
    owned.discard(attempt.folder)
    spec = _spec(plan, backend, attempt.folder)
    spec.save(attempt.spec_file)
    command = [sys.executable, "-m", "seatrial.job.survey", str(attempt.folder)]
    request, tracker = replace(Request.for_attempt(attempt), command=command), Tracker(backend)
    with ExitStack() as stack:
        for folder in {folder.path for folder in spec.surveyed.values() if folder.written}:
            owned.write(witness(folder, spec.token), "")
            stack.callback(owned.discard, witness(folder, spec.token))
            stack.enter_context(FileLock(witness(folder, spec.token)))
        tracker.submit(
            request, attempt.record_file.exists, lambda job: print(f"Waiting for job {job.id}.", flush=True)
        )
        try:
            return attempt, _wait(tracker, cancel=False)
        except KeyboardInterrupt:
            _wait(tracker, cancel=True)
            raise


def _wait(tracker: Tracker, cancel: bool) -> Ended:
    while not (ended := tracker.advance()):
        if cancel:
            tracker.cancel()
        time.sleep(0.1)
    return ended[0]


def surveyed_run(plan: Plan) -> Run:
    """Return the largest run, cut down to the nodes that a survey takes."""
    run = plan.runs[-1]
    nodes = min(run.shape.nodes, MOST_NODES)
    shape = run.shape.model_copy(update={"nodes": nodes, "gpus": nodes * run.shape.gpus_per_node})
    return run.model_copy(update={"shape": shape, "variant": "survey"})


def _spec(plan: Plan, backend: Backend, folder: Path) -> Spec:
    """Return the spec of the largest run, cut down, with the all-reduce as its command on every rank."""
    inputs, run, settings = Inputs(plan), surveyed_run(plan), plan.settings
    staged = not inputs.environment_lacks
    environment = inputs.trainer.folder(inputs.environment) if staged else Path(sys.prefix)
    python = inputs.trainer.image_python or str(environment / "bin/python")
    places = Derived(
        python=python,
        env_dir=str(environment),
        release=str(plan.release_dir),
        cache=str(inputs.cache),
        output_dir=str(folder),
        rank_wrapper=str(RANK_WRAPPER),
    )
    spec = make_spec(plan, plan.runs[-1], places)
    folders = {key: SurveyedFolder(path=path, written=True) for key, path in settings.written_folders.items()}
    read = {"release_dir": plan.release_dir, "dataset": settings.dataset.path}
    folders |= {key: SurveyedFolder(path=path, written=False) for key, path in read.items() if path}
    mounts = list(spec.container.mounts) if spec.container else []
    if not staged:
        mounts.insert(0, f"{environment}:{environment}")
    command = Command(
        launcher=[], program=[python, all_reduce.__file__], arguments=[], overrides=[], variables={}
    )
    return spec.model_copy(
        update={
            "token": os.urandom(4).hex(),
            "run": run,
            "minutes": MINUTES,
            "cpus_per_node": backend.resources(plan, run).cpus_per_node,
            "launch_options": backend.launch_options,
            "kind": "per_gpu",
            "command": command,
            "variables": spec.variables | {"SEATRIAL_DEVICE": plan.device},
            "workdir": folder,
            "nsys": False,
            "container": spec.container and spec.container.model_copy(update={"mounts": mounts}),
            "surveyed": folders,
        }
    )
