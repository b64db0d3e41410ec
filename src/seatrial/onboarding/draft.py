"""Putting all that was learnt together as a recipe."""

import re
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from seatrial.onboarding.command_line import Change, CommandLine
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.learning import Learner, rank_starter
from seatrial.onboarding.pacing import Pacing, find_pacing
from seatrial.onboarding.packages import Packages, hub_assets
from seatrial.onboarding.settings import Setting

Start = Literal["torchrun", "torchrun_above_one", "itself", "per_gpu", "alone"]
"""Who starts the ranks. `alone` is the command as it was, at the one shape that it is known to run at."""

_TORCHRUN = [
    "{{ python }}",
    "-m",
    "torch.distributed.run",
    "--nnodes={{ nodes }}",
    "--nproc-per-node={{ gpus_per_node }}",
    "--node-rank=<node_rank>",
    "--master-addr=<master_addr>",
    "--master-port=<port>",
]
_IN_OUTPUT = "in_output.sh"
_FOR_GPUS = {"cpu": ("device|accelerator|device_type", "cuda"), "gloo": (r"\w*backend", "nccl")}
_ROLES = {
    "steps": "Ends a short run at its floor. `stop_step` is no part of a run's identity.",
    "epochs": "Enough epochs for the floor. The run is stopped once it has that and a checkpoint.",
    "save_steps": "A save shortly before the end gives the resume check later steps to compare.",
    "save_epochs": "A checkpoint after each epoch.",
    "log_steps": "A loss for every step.",
}


@dataclass(frozen=True)
class Choices:
    """What only a rehearsal can settle, and what the rehearsals showed."""

    start: Start
    min_gpus: int = 1
    resume: tuple[Setting, str] | None = None
    resumes: bool | None = None
    subfolder: bool = False
    """For a trainer that refuses an output folder that is there already."""
    doubts: dict[str, str] = field(default_factory=dict)
    """What to mark: under `name`, `launcher` or `resumes`."""
    summary: str = ""


@dataclass(frozen=True)
class Draft:
    learner: Learner
    name: str

    @cached_property
    def pacing(self) -> Pacing:
        return find_pacing(self.learner)

    @property
    def on_cpu(self) -> bool:
        return not any(event["used"] for event in self.learner.first.trial.events("gpu"))

    @property
    def can_pass(self) -> bool:
        return bool(self.pacing.logs and self.learner.latest.outputs.checkpoint)

    @cached_property
    def _packages(self) -> Packages:
        learner = self.learner
        processes = [
            each for result in learner.results for each in result.trial.processes if not each.launcher
        ]
        modules = {file for each in processes for file in each.modules}
        imported, launched = learner.hints.usage.imported, bool(learner.first.launcher)
        return Packages(learner.workspace, learner.first.trainer, modules, imported, launched)

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        assets = hub_assets(path for result in self.learner.results for path in result.trial.paths("read"))
        comment = "The trainer read these from the hub's cache. Jobs are offline, so they are staged."
        return {"environment": self._packages.section()} | (
            {"assets": Commented(assets, comment)} if assets else {}
        )

    def sections(self, choices: Choices) -> list[dict[str, Any]]:
        learner = self.learner
        line = CommandLine(
            learner.program, learner.first, learner.workspace, self._changes(choices), choices.resume
        )
        floor = Commented(self.pacing.floor, "The iterations that a PASS needs, as the log counts them.")
        return [
            self._heading(choices),
            self._inputs if self._inputs["environment"] or len(self._inputs) > 1 else {},
            {"variables": self._variables(line)} if self._variables(line) else {},
            {"experiments": {"train": {"floor": floor}}},
            self._constraints(choices),
            {"launch": self._launch(choices, line)},
            {"checkpoints": self._checkpoints(choices)},
            self._training(choices),
            self._logs(),
        ]

    def _heading(self, choices: Choices) -> dict[str, Any]:
        name = to_do(self.name, choices.doubts["name"]) if "name" in choices.doubts else self.name
        about = "Written by `seatrial recipe new`. docs/writing-a-recipe.md explains each key."
        heading: dict[str, Any] = {"name": Commented(name, f"{about} {choices.summary}")}
        if self.on_cpu:
            heading["cpu"] = Commented(
                True, "The trial trained on the CPU, so a machine with no GPU may too."
            )
        if choices.min_gpus > 1:
            heading["min_gpus"] = choices.min_gpus
        return heading

    def _changes(self, choices: Choices) -> dict[Setting, Change]:
        learner = self.learner
        changes = self._for_either_device() if self.on_cpu else {}
        changes |= {each: Change(value) for each, value in learner.fixed.items()}
        if choices.start != "alone":
            sizes = learner.hints.sizes(learner.first.trial.world)
            changes |= {each: Change(f"{{{{ {variable} }}}}") for each, variable in sizes.items()}
        comments = {setting: _ROLES[role] for role, setting in learner.roles.items()}
        changes |= {
            each: Change(text, comments.get(each, "")) for each, text in self.pacing.templates.items()
        }
        folder = "{{ output_dir }}" + "/run" * choices.subfolder
        for setting, name in learner.latest.outputs.settings.items():
            changes[setting] = Change(f"{folder}/{name}" if name else folder, "The trial wrote here.")
        return changes

    def _for_either_device(self) -> dict[Setting, Change]:
        changes = {}
        for setting in (each for each in self.learner.program.settings if each.given):
            name, (names, on_gpu) = (
                setting.name.rpartition(".")[2].lower(),
                _FOR_GPUS.get(setting.value or "", ("", "")),
            )
            if on_gpu and re.fullmatch(names, name):
                changes[setting] = Change(f"{{{{ '{on_gpu}' if device == 'gpu' else '{setting.value}' }}}}")
            elif (
                name in ("cpu", "use_cpu", "no_cuda", "no_accel") and (setting.value or "").lower() == "true"
            ):
                changes[setting] = Change(str(setting.value), when="device == 'cpu'")
        return changes

    def _variables(self, line: CommandLine) -> dict[str, Any]:
        variables, trainer = line.variables(), self.learner.first.trainer
        if self.on_cpu:
            for package, (name, value) in {
                "accelerate": ("ACCELERATE_USE_CPU", "true"),
                "deepspeed": ("DS_ACCELERATOR", "cpu"),
            }.items():
                variables |= (
                    {name: f"{{{{ '{value}' if device == 'cpu' }}}}"} if trainer.uses(package) else {}
                )
        if entries := self._packages.search_path():
            variables["PYTHONPATH"] = ":".join(map(line.literal, entries))
        return variables

    def _constraints(self, choices: Choices) -> dict[str, Any]:
        world = self.learner.first.trial.world
        if choices.start == "itself":
            holds, message = "{{ nodes == 1 }}", "the trainer starts its own ranks, on one node"
        elif choices.start == "alone":
            holds, message = (
                f"{{{{ gpus == {world} }}}}",
                f"the recipe starts the trainer with a world of {world} only",
            )
        else:
            return {}
        return {"constraints": [{"holds": holds, "message": message}]}

    def _launch(self, choices: Choices, line: CommandLine) -> dict[str, Any]:
        learner, outputs = self.learner, self.learner.latest.outputs
        launcher: list[Any] = (
            [*_TORCHRUN, *rank_starter(learner.program)] if "torchrun" in choices.start else []
        )
        if choices.start == "torchrun_above_one":
            launcher = [f"{{% if gpus > 1 %}}{word}{{% endif %}}" for word in launcher]
        if launcher and learner.first.launcher not in (None, "torchrun"):
            launcher[0] = Commented(
                launcher[0],
                f"torchrun starts the ranks in place of {learner.first.launcher}, with the same arguments and variables.",
            )
        launch: dict[str, Any] = {"kind": "per_gpu"} if choices.start == "per_gpu" else {}
        if outputs.strays:
            comment = f"No setting moves {outputs.strays[0]}, so the trainer runs in the output folder, among links to the release."
            launch["files"] = Commented({_IN_OUTPUT: self._in_output_script()}, comment)
            launcher = [
                "bash",
                f"{{{{ files_dir }}}}/{_IN_OUTPUT}",
                "{{ workdir }}",
                "{{ output_dir }}",
                *launcher,
            ]
        launch["launcher"] = (
            to_do(launcher, choices.doubts["launcher"]) if "launcher" in choices.doubts else launcher
        )
        launch |= line.launch()
        if learner.limit is None:
            text = (
                "No setting was found that ends the training, so a run goes on until it has its floor and a "
                "checkpoint. If there is one, add it here, as in `max_steps={{ stop_step or 1000 }}`."
            )
            launch["overrides"] = to_do(launch["overrides"], text)
        launch["reserved"] = line.reserved(list(outputs.settings))
        return launch | ({"silent_steps": self.pacing.spacing} if self.pacing.spacing > 20 else {})

    def _in_output_script(self) -> str:
        release = self.learner.workspace.release
        strays = self.learner.latest.outputs.strays
        read = {
            path
            for each in self.learner.results
            for path in each.trial.paths("read") - each.trial.files.keys()
            if path.is_relative_to(self.learner.workspace.copy)
        }
        read |= {Path(file) for file in self._packages.modules}
        lines = ["set -euo pipefail", 'cd "$2"']
        folders = {path.parent for path in strays if path.parent.parts and (release / path.parent).is_dir()}
        # Each folder that the trainer writes into is a real one. Inputs in it are linked, like all else.
        linked = {folder: False for path in folders for folder in [path, *path.parents]} | {Path(): True}
        for folder in sorted(linked):
            own = {
                path.relative_to(folder).parts[0]
                for path in strays
                if path.is_relative_to(folder) and path != folder
            }
            lines += [f"mkdir -p {shlex.quote(str(folder))}"] if folder.parts else []
            has_inputs = any(path.is_relative_to(self.learner.workspace.copy / folder) for path in read)
            if has_inputs or not folder.parts:
                skipped = " ".join(
                    f"! -name {shlex.quote(name)}"
                    for name in sorted({re.sub(r"\d+", "*", name) for name in own})
                )
                place = shlex.quote(str(folder))
                lines.append(
                    f'find "$1"/{place} -mindepth 1 -maxdepth 1 {skipped} -exec ln -sft {place} {{}} +'
                )
        return "\n".join([*lines, "shift 2", 'exec "$@"', ""])

    def _checkpoints(self, choices: Choices) -> dict[str, Any]:
        outputs = self.learner.latest.outputs
        if found := outputs.checkpoint:
            comment = "Under the output folder. A checkpoint's step is the last number in its name."
            glob = "run/" * choices.subfolder + found.glob
            return {"glob": Commented(glob, comment), "require": found.require}
        seen = (
            f"The trainer saves to {outputs.unreachable}, and no setting moves that."
            if outputs.unreachable
            else "No trial left a checkpoint, and a PASS needs one."
        )
        remedy = "Add overrides that make it save under {{ output_dir }}, and write here a pattern that matches each checkpoint there."
        return {"glob": to_do("checkpoint*", f"{seen} {remedy}")}

    def _training(self, choices: Choices) -> dict[str, Any]:
        if doubt := choices.doubts.get("resumes"):
            return {"training": to_do({} if choices.resumes is None else {"resumes": choices.resumes}, doubt)}
        if choices.resumes:
            return {
                "training": {"resumes": Commented(True, "It went on from its checkpoint in the rehearsal.")}
            }
        return {}

    def _logs(self) -> dict[str, Any]:
        keys = self.pacing.logs
        if "format" in keys and any(each.trial.lines.with_loss for each in self.learner.results):
            return {"logs": Commented(keys, "The step lines are in a format that Seatrial knows.")}
        if "steps" in keys:
            return {
                "logs": Commented(keys, "No known format fits, so this was made from the trial's own lines.")
            }
        text = (
            "The trial logged no training loss, so a NaN would go unseen. Make the trainer print one (in "
            "Lightning, with `prog_bar=True`), and give its pattern under `logs`, as in "
            r"`steps: 'step (?P<step>\d+) loss (?P<loss>\S+)'`."
        )
        return {"logs": to_do(keys, text)}
