"""Settling by rehearsals how the ranks are started at another shape, and how the trainer resumes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from seatrial.onboarding.commented import as_yaml
from seatrial.onboarding.draft import Choices, Draft, Start
from seatrial.onboarding.rehearsal import Rehearsal, rehearse
from seatrial.onboarding.settings import Setting
from seatrial.plan.machine import local_gpus

_MOST_RESUMES = 3
_HOW_TO_RESUME = 'give its flag under `launch`, as in `resume: ["resume_from={{ resume_path }}"]`.'


@dataclass(frozen=True)
class Chooser:
    draft: Draft

    def choose(self) -> Choices:
        starts, resumes = list(self._starts()), [*list(self._resumes())[:_MOST_RESUMES], None]
        if not self.draft.can_pass:
            return Choices(starts[0][0], resume=resumes[0], summary="It has not been rehearsed.")
        failures: list[Rehearsal] = []
        subfolder = False
        for start, gpus in starts:
            start = (
                "alone" if start == "torchrun_above_one" and any(each.apart for each in failures) else start
            )
            choices = Choices(start, resume=resumes[0], subfolder=subfolder)
            rehearsal = self._rehearse(choices, gpus)
            if not (rehearsal.trained or subfolder) and "exists" in rehearsal.summary.lower():
                choices, subfolder = replace(choices, subfolder=True), True
                rehearsal = self._rehearse(choices, gpus)
            if rehearsal.trained and not rehearsal.apart:
                return self._with_resume(self._with_shapes(choices, gpus, failures), rehearsal, resumes[1:])
            failures.append(rehearsal)
        doubt = f"The rehearsal {self._on(failures[-1].gpus)} failed. {failures[-1].summary} Correct the keys that this names."
        return Choices(starts[0][0], resume=resumes[0], doubts={"name": doubt})

    def _on(self, gpus: int) -> str:
        return f"on {gpus} {'CPU rank' if self.draft.on_cpu else 'GPU'}{'s' * (gpus > 1)}"

    def _rehearse(self, choices: Choices, gpus: int) -> Rehearsal:
        learner = self.draft.learner
        resuming = f", resuming with {choices.resume[0].title}" if choices.resume else ""
        print(f"Rehearsing the recipe {self._on(gpus)}{resuming}.", flush=True)
        text = as_yaml(self.draft.sections(replace(choices, min_gpus=1)))
        return rehearse(text, gpus, self.draft.on_cpu, learner.workspace, learner.first, learner.seconds)

    def _starts(self) -> Iterator[tuple[Start, int]]:
        """Yield the ways to start the trainer, best first. The last is at the shape that the trial had."""
        first, hints = self.draft.learner.first, self.draft.learner.hints
        world, trainer = first.trial.world, first.trainer
        other = 1 if world > 1 or not (self.draft.on_cpu or len(local_gpus()) > 1) else 2
        shapes = dict.fromkeys([other, world])
        is_lightning = trainer.uses("lightning") or trainer.uses("pytorch_lightning")
        has_size = bool({"gpus", "gpus_per_node"} & {*hints.sizes(world).values()})
        spawns = world > 1 or "spawn" in hints.usage.called
        if first.launcher:
            yield from (("torchrun", gpus) for gpus in shapes)
            return
        if has_size and spawns and not is_lightning:
            yield "itself", other
        elif trainer.uses("torch") and (world == 1 or is_lightning):
            yield "torchrun", other
        elif any(event["name"] in ("RANK", "WORLD_SIZE") for event in trainer.events["variable"]):
            yield "per_gpu", other
        yield "torchrun_above_one" if world == 1 and trainer.uses("torch") and not spawns else "alone", world

    def _resumes(self) -> Iterator[tuple[Setting, str]]:
        learner = self.draft.learner
        taken = {*learner.roles.values(), *learner.fixed, *learner.latest.outputs.settings}
        for setting in (each for each in learner.hints.resumes if each not in taken):
            words = learner.hints.resume_words(setting)
            if setting.is_off:
                yield setting, "True"
            elif words and not setting.is_unset:
                yield setting, words[-1]
            else:
                yield from ((setting, value) for value in ("{{ resume_path }}", "{{ output_dir }}"))

    def _with_shapes(self, choices: Choices, gpus: int, failures: list[Rehearsal]) -> Choices:
        """Mark the launcher if the trainer ran only at the trial's own shape."""
        if failures and failures[0].apart:
            doubt = "Under torchrun the ranks joined no process group, so each trained alone."
        elif failures:
            doubt = f"The rehearsal {self._on(failures[0].gpus)} failed. {failures[0].summary}"
        elif choices.start == "alone":
            doubt = "No way was found to set the number of ranks."
        else:
            return replace(choices, min_gpus=1)
        remedy = "If the trainer has a way to run at other shapes, write its launcher or its flags here."
        limited = " Then remove `constraints`." * (choices.start == "alone")
        return replace(choices, min_gpus=gpus, doubts={"launcher": f"{doubt} {remedy}{limited}"})

    def _with_resume(
        self, choices: Choices, rehearsal: Rehearsal, others: list[tuple[Setting, str] | None]
    ) -> Choices:
        """Go through the other ways to resume until one holds. A guess that fails is not held against anyone."""
        complaint = None
        for resume in [*others, None]:
            check = rehearsal.resume
            if check and check.status == "fail":
                tried = f"With {choices.resume[0].title}: " if choices.resume else ""
                complaint = complaint or f"{tried}{check.detail}"
            if (
                rehearsal.trained
                and check
                and (check.status in ("pass", "note") or (check.status == "not_measured" and choices.resume))
            ):
                return self._concluded(replace(choices, resumes=True), rehearsal)
            if choices.resume is None:
                break
            choices = replace(choices, resume=resume)
            rehearsal = self._rehearse(choices, rehearsal.gpus)
        if check and "went on at step" in check.detail:
            return self._concluded(replace(choices, resumes=True), rehearsal)
        if complaint:
            doubt = f"No resume held, so that check is off. {complaint} If the trainer should resume, remove `resumes` and {_HOW_TO_RESUME}"
        else:
            doubt = f"No way to resume was found, so that check is not measured. If there is one, {_HOW_TO_RESUME}"
        doubts = choices.doubts | {"resumes": doubt}
        return self._concluded(
            replace(choices, resumes=False if complaint else None, doubts=doubts), rehearsal
        )

    def _concluded(self, choices: Choices, rehearsal: Rehearsal) -> Choices:
        if failed := rehearsal.other_failures:
            findings = " ".join(f"`{each.name}`: {each.detail}" for each in failed)
            doubt = (
                f"The trainer ran {self._on(rehearsal.gpus)}, but failed a check. {findings} "
                "Put the trainer right, or set that check to `warn` under `checks` in the config."
            )
            return replace(choices, doubts=choices.doubts | {"name": doubt})
        return replace(choices, summary=f"It passed a rehearsal {self._on(rehearsal.gpus)}.")
