"""Putting all that was learnt together as a recipe."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from seatrial.config.launch import Launch
from seatrial.onboarding.command_line import CommandLine, Resume, SettingTemplate
from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.data_paths import data_paths
from seatrial.onboarding.first_start import LIVE_RICH
from seatrial.onboarding.known_flags import KnownFlags
from seatrial.onboarding.launching import Starter, constraints, launcher_keys
from seatrial.onboarding.learning import Learner, Role
from seatrial.onboarding.pacing import Pacing, find_pacing
from seatrial.onboarding.packages import Packages, hub_assets
from seatrial.onboarding.resumes import BY_ITSELF, given_resume, likely_resumes
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.twins import proposed_twins
from seatrial.onboarding.variations import Variations
from seatrial.probe.schema import GpuUsed
from seatrial.text import some

_GPU_VALUES = {"cpu": ("device|accelerator|device_type", "cuda"), "gloo": (r"\w*backend", "nccl")}
"""By a value for the CPU: the settings that take it, and their value for GPUs."""
_CPU_SWITCHES = ("cpu", "use_cpu", "no_cuda", "no_accel")
_CPU_VARIABLES = {"accelerate": ("ACCELERATE_USE_CPU", "true"), "deepspeed": ("DS_ACCELERATOR", "cpu")}
_ROLES: dict[Role, str] = {
    "steps": "Ends a short run at its floor. `stop_step` is no part of a run's identity.",
    "epochs": "Enough epochs for the floor. The run is stopped once it has that and a checkpoint.",
    "save_steps": "A save shortly before the end gives the resume check later steps to compare.",
    "save_epochs": "A checkpoint after each epoch.",
    "log_steps": "A loss for every step.",
}
_NO_LIMIT = (
    "No setting was found that ends the training, so a run goes on until it has its floor and a checkpoint. "
    "If there is one, add it under `launch.overrides`, as in `max_steps={{ stop_step or 1000 }}`."
)
_NO_CHECKPOINT = (
    "Add overrides that make the trainer save under {{ output_dir }}, and write under `checkpoints.glob` a "
    "pattern that matches each checkpoint there."
)
_UNMOVED = (
    "The trainer writes to {}, and no setting was found that moves that. The test starts had a stand-in "
    "there, but a real run has none. Make the trainer write under its output folder."
)
_HUB_DATASET = (
    "The trainer loads a hub dataset by its name, which an offline job cannot do. Add "
    "`dataset: {layout: files, source: {repo: ORG/NAME}}`, and pass {{ data_root }} in place of the name."
)
_NO_LOSS = (
    "The test start logged no training loss, so a NaN would go unseen. Make the trainer print one (in "
    "Lightning, with `prog_bar=True`). If no known format fits it, write "
    r"`logs: {steps: 'step (?P<step>\d+) loss (?P<loss>\S+)'}` in its words."
)


@dataclass(frozen=True)
class Choices:
    """What only a supervised run can settle, and what the supervised runs showed."""

    starter: Starter
    resume: Resume = BY_ITSELF
    resumes: bool = False
    """Whether the trainer is held to `resume`."""
    min_gpus: int = 1
    subfolder: bool = False
    """For a trainer that refuses an output folder that is there already."""
    failed_twins: frozenset[str] = frozenset()
    doubts: dict[Literal["verdict", "launcher", "resume", "twins"], str] = field(default_factory=dict)
    never_stepped: bool = False
    """Whether every supervised run failed before its first step."""
    summary: str = ""


@dataclass(frozen=True)
class Draft:
    variations: Variations
    learner: Learner
    name: str

    @cached_property
    def pacing(self) -> Pacing:
        return find_pacing(self.learner)

    @property
    def on_cpu(self) -> bool:
        return not self.variations.first.start.all(GpuUsed)

    @property
    def can_pass(self) -> bool:
        return bool(self.pacing.logs and self.variations.outputs.checkpoints)

    @property
    def has_a_limit(self) -> bool:
        return self.learner.limit is not None

    @property
    def may_refuse_its_folder(self) -> bool:
        return self.variations.outputs.made_by_the_trainer

    @property
    def strays(self) -> list[Path]:
        """What the trainer writes into its working folder, wherever its settings send the rest."""
        return self.variations.outputs.strays

    @property
    def known(self) -> KnownFlags:
        return self.learner.known

    @property
    def resumes(self) -> list[Resume]:
        """The ways to resume that are to be tried."""
        if self.known.resume:
            return [given_resume(self.known.resume, self.variations.program)]
        return likely_resumes(self.learner)

    @cached_property
    def twins(self) -> dict[str, Any]:
        return self._proposed_twins()

    def _proposed_twins(self) -> dict[str, Any]:
        return proposed_twins(self._line(Choices("alone", self.resumes[0])), self.on_cpu)

    def _line(self, choices: Choices) -> CommandLine:
        return CommandLine(self.variations, self._changes(choices), choices.resume)

    @cached_property
    def _packages(self) -> Packages:
        workspace, first = self.variations.workspace, self.variations.first
        programs = [each for result in self.variations.results for each in result.start.programs]
        modules = {file for each in programs if not each.launcher for file in each.modules}
        return Packages(
            workspace, first.trainer, modules, self.learner.hints.usage.imported, bool(first.launcher)
        )

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        read = {path for each in self.variations.results for path in each.start.files_read}
        assets: Any = hub_assets(read)
        if assets:
            assets = Commented(assets, "Jobs are offline, so what the trainer read from the hub is staged.")
        # The datasets library keeps org/name as org___name.
        if any(re.search(r"/datasets/[^/]+___", str(path)) for path in read):
            assets = to_do(assets, _HUB_DATASET)
        return {"environment": self._packages.section(), "assets": assets}

    def sections(self, choices: Choices) -> list[dict[str, Any]]:
        variations = self.variations
        line = self._line(choices)
        floor = Commented(self.pacing.floor, "The iterations that a PASS needs, as the log counts them.")
        return [
            self._heading(choices),
            {"todo": self._open_points(choices)},
            self._inputs,
            {"fingerprint": self._fingerprint(line)},
            {"variables": line.variables() | self._variables(line)},
            {"experiments": {"train": {"floor": floor}}},
            {
                "constraints": constraints(choices.starter, variations.first.start.world)
                + self.pacing.constraints
            },
            {"launch": self._launch(choices, line)},
            {"checkpoints": self._checkpoints(choices)},
            {"training": self._training(choices)},
            {"twins": self._twins(choices)},
            {"logs": self._logs()},
        ]

    @cached_property
    def _data_paths(self) -> list[Path]:
        return data_paths(self.variations)

    def _fingerprint(self, line: CommandLine) -> Commented | None:
        paths = [line.literal(str(path)) for path in self._data_paths]
        comment = "The data that the trainer reads in place. A stored run counts while it stays the same."
        return Commented(paths, comment) if paths else None

    def _open_points(self, choices: Choices) -> Commented | None:
        """Return the TODO marks that keep a check from seeing the trainer."""
        points = {
            "Only one shape can run, so no shapes are compared.": choices.starter == "alone",
            "No way to resume is known.": "resume" in choices.doubts and not choices.resumes,
            "A twin that failed is left out.": "twins" in choices.doubts,
        }
        found = [text for text, is_open in points.items() if is_open]
        comment = "The gate stays shut until these are removed. The marks below say how to settle each."
        return Commented(found, comment) if found else None

    def _twins(self, choices: Choices) -> Any:
        twins = {name: twin for name, twin in self.twins.items() if name not in choices.failed_twins}
        if doubt := choices.doubts.get("twins"):
            return to_do(twins, doubt)
        comment = "Overrides that must not change the training, or must. Each costs one more start."
        return twins and Commented(twins, comment)

    def _training(self, choices: Choices) -> Any:
        keys: dict[str, Any] = self._claims | ({"resumes": True} if choices.resumes else {})
        if doubt := choices.doubts.get("resume"):
            return to_do(keys, doubt)
        if choices.resumes:
            how = "" if choices.resume.settings or choices.resume.is_certain else ", with no setting for that"
            keys["resumes"] = Commented(True, f"It went on from its checkpoint in the supervised run{how}.")
        return keys

    @property
    def _claims(self) -> dict[str, Any]:
        """What else the checks may expect of the trainer."""
        return {}

    def _heading(self, choices: Choices) -> dict[str, Any]:
        name = to_do(self.name, doubt) if (doubt := choices.doubts.get("verdict")) else self.name
        heading: dict[str, Any] = {
            "name": Commented(name, f"Written by `seatrial recipe new`. {choices.summary}")
        }
        if (workdir := self.variations.workspace.workdir).parts:
            heading["workdir"] = str(workdir)
        if self.on_cpu:
            heading["cpu"] = Commented(
                True, "The test start trained on the CPU, so a machine with no GPU may too."
            )
        return heading | ({"min_gpus": choices.min_gpus} if choices.min_gpus > 1 else {})

    def _changes(self, choices: Choices) -> dict[Setting, SettingTemplate]:
        learner = self.learner
        changes = self._for_either_device() if self.on_cpu else {}
        changes |= {each: SettingTemplate(value) for each, value in learner.fixed.items()}
        if choices.starter != "alone":
            sizes = learner.hints.sizes(self.variations.first.start.world)
            changes |= {each: SettingTemplate(f"{{{{ {variable} }}}}") for each, variable in sizes.items()}
        comments = {setting: _ROLES[role] for role, setting in learner.roles.items()}
        changes |= {
            each: SettingTemplate(text, comments.get(each, ""))
            for each, text in self.pacing.templates.items()
        }
        folder = "{{ output_dir }}/run" if choices.subfolder else "{{ output_dir }}"
        for setting, name in self.variations.outputs.settings.items():
            changes[setting] = SettingTemplate(
                f"{folder}/{name}" if name else folder, "The test start wrote here."
            )
        return changes

    def _for_either_device(self) -> dict[Setting, SettingTemplate]:
        """Undo on a GPU what the command did to keep the trainer on the CPU."""
        changes = {}
        for setting in (each for each in self.variations.program.settings if each.given):
            name, value = setting.name.rpartition(".")[2].lower(), setting.value or ""
            names, on_gpu = _GPU_VALUES.get(value, ("", ""))
            if on_gpu and re.fullmatch(names, name):
                changes[setting] = SettingTemplate(f"{{{{ '{on_gpu}' if device == 'gpu' else '{value}' }}}}")
            elif name in _CPU_SWITCHES and value.lower() == "true":
                changes[setting] = SettingTemplate(value, when="device == 'cpu'")
        return changes

    def _variables(self, line: CommandLine) -> dict[str, Any]:
        trainer = self.variations.first.trainer
        variables: dict[str, Any] = {
            name: f"{{{{ '{value}' if device == 'cpu' }}}}"
            for package, (name, value) in _CPU_VARIABLES.items()
            if self.on_cpu and trainer.uses(package)
        }
        has_bar = trainer.uses("rich") and self.pacing.logs.get("format") == "lightning"
        if has_bar or any(file.endswith("/rich/logging.py") for file in trainer.modules):
            comment = "These make Rich write whole lines, and draw its bar at each step."
            variables |= LIVE_RICH | {"TTY_COMPATIBLE": Commented(LIVE_RICH["TTY_COMPATIBLE"], comment)}
        if entries := self._packages.search_path():
            variables["PYTHONPATH"] = ":".join(map(line.literal, entries))
        return variables

    def _launch(self, choices: Choices, line: CommandLine) -> dict[str, Any]:
        launch = (
            launcher_keys(self.variations, choices.starter, self.strays, choices.doubts.get("launcher"))
            | line.launch()
        )
        if not self.has_a_limit:
            launch["overrides"] = to_do(launch["overrides"], _NO_LIMIT)
        if unmoved := self._unmoved_outputs():
            launch["command"] = to_do(launch["command"], _UNMOVED.format(some(unmoved, 2)))
        if self.pacing.spacing > Launch.model_fields["silent_steps"].default:
            launch["silent_steps"] = self.pacing.spacing
        return launch

    def _unmoved_outputs(self) -> list[str]:
        """Return the files of the user's that a run would write, apart from caches and hidden settings."""
        workspace, outputs = self.variations.workspace, self.variations.outputs
        return [
            workspace.as_the_user_knows(str(path))
            for path in outputs.elsewhere
            if not path.is_relative_to(workspace.caches)
            and "/." not in str(path).removeprefix(str(workspace.scratch))
        ]

    def _checkpoints(self, choices: Choices) -> dict[str, Any]:
        outputs = self.variations.outputs
        if found := outputs.checkpoints:
            glob = f"run/{found.glob}" if choices.subfolder else found.glob
            return {
                "glob": Commented(glob, "What the test start saved, from the output folder."),
                "require": found.require,
            }
        seen = "No test start left a checkpoint, and a PASS needs one."
        if outputs.unreachable:
            place = self.variations.workspace.as_the_user_knows(str(outputs.unreachable))
            seen = f"The trainer saves to {place}, and no setting was found that moves that."
        return {"glob": to_do("checkpoint*", f"{seen} {_NO_CHECKPOINT}")}

    def _logs(self) -> Commented:
        keys = self.pacing.logs
        if "steps" in keys:
            return Commented(keys, "No known format fits, so this was made from the test start's own lines.")
        if any(each.start.lines.with_loss for each in self.variations.results):
            return Commented(keys, "The step lines are in a format that Seatrial knows.")
        return to_do(keys, _NO_LOSS)
