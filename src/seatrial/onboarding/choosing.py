"""Settling by rehearsals how the ranks are started at another shape, and how the trainer resumes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from seatrial.onboarding.command_line import Resume
from seatrial.onboarding.commented import as_yaml
from seatrial.onboarding.draft import Choices, Draft
from seatrial.onboarding.launching import Start
from seatrial.onboarding.rehearsal import Rehearsal, rehearse
from seatrial.plan.machine import local_gpus

_MOST_RESUMES = 3
_HOW_TO_RESUME = 'give its setting under `launch`, as in `resume: ["resume_from={{ resume_path }}"]`.'
_OTHER_SHAPES = "If the trainer can run at other shapes, give that launcher or those flags under `launch`"


@dataclass(frozen=True)
class Chooser:
    draft: Draft

    def choose(self) -> Choices:
        starts, resumes = list(self._starts()), [*list(self._resumes())[:_MOST_RESUMES], None]
        untried = Choices(starts[0][0], resumes[0])
        if not self.draft.can_pass:
            return replace(untried, summary="It has not been rehearsed.")
        choices, failures = untried, list[Rehearsal]()
        for start, gpus in starts:
            choices = replace(choices, start="alone" if any(each.apart for each in failures) else start)
            rehearsal = self._rehearse(choices, gpus)
            if not (rehearsal.trained or choices.subfolder) and "exists" in rehearsal.summary.lower():
                rehearsal = self._rehearse(choices := replace(choices, subfolder=True), gpus)
            if rehearsal.trained and not rehearsal.apart:
                return self._with_resume(self._with_shapes(choices, gpus, failures), rehearsal, resumes[1:])
            failures.append(rehearsal)
        doubt = f"{self._failed(failures[-1])} Correct the trainer or the keys below."
        return replace(untried, doubts={"verdict": doubt})

    def _on(self, gpus: int) -> str:
        return f"on {gpus} {'CPU rank' if self.draft.on_cpu else 'GPU'}{'s' * (gpus > 1)}"

    def _failed(self, rehearsal: Rehearsal) -> str:
        if rehearsal.apart:
            return "Under torchrun the ranks joined no process group, so each trained alone."
        return f"The rehearsal {self._on(rehearsal.gpus)} failed. {rehearsal.summary}"

    def _rehearse(self, choices: Choices, gpus: int) -> Rehearsal:
        draft = self.draft
        resuming = f", with {choices.resume.setting.title} to resume" if choices.resume else ""
        print(f"Rehearsing the recipe {self._on(gpus)}{resuming}.", flush=True)
        text = as_yaml(draft.sections(choices))
        return rehearse(text, gpus, draft.on_cpu, draft.experiments, draft.learner.seconds)

    def _starts(self) -> Iterator[tuple[Start, int]]:
        """Yield the ways to start the trainer, best first. The last is at the shape that the trial had."""
        first, hints = self.draft.experiments.first, self.draft.learner.hints
        world, trainer = first.trial.world, first.trainer
        other = 2 if world == 1 and (self.draft.on_cpu or len(local_gpus()) > 1) else 1
        if first.launcher:
            yield from (("torchrun", gpus) for gpus in dict.fromkeys([other, world]))
            return
        with_torch = trainer.uses("torch")
        is_lightning = trainer.uses("lightning") or trainer.uses("pytorch_lightning")
        spawns = "RANK" not in trainer.variables and (world > 1 or "spawn" in hints.usage.called)
        if spawns and not is_lightning and {"gpus", "gpus_per_node"} & {*hints.sizes(world).values()}:
            yield "itself", other
        elif with_torch and (world == 1 or is_lightning):
            yield "torchrun", other
        elif not spawns and any(event["name"] == "RANK" for event in trainer.events["variable"]):
            yield from (("per_gpu", gpus) for gpus in dict.fromkeys([other, world]))
            return
        yield "torchrun_above_one" if with_torch and not spawns else "alone", world

    def _resumes(self) -> Iterator[Resume]:
        learner = self.draft.learner
        taken = {*learner.roles.values(), *learner.fixed, *self.draft.experiments.outputs.settings}
        for setting in (each for each in learner.hints.resumes if each not in taken):
            words = learner.hints.resume_words(setting)
            if setting.is_off:
                yield Resume(setting, "True")
            elif words and not setting.is_unset:
                yield Resume(setting, words[-1])
            else:
                values = ["{{ resume_path }}", *words[-1:], "{{ output_dir }}"]
                yield from (Resume(setting, value) for value in values)

    def _with_shapes(self, choices: Choices, gpus: int, failures: list[Rehearsal]) -> Choices:
        """Mark the launcher if the trainer ran only at the trial's own shape."""
        if not failures and choices.start != "alone":
            return choices
        seen = self._failed(failures[0]) if failures else "No way was found to set the number of ranks."
        remedy = _OTHER_SHAPES + ", and remove `constraints`" * (choices.start == "alone")
        return replace(choices, min_gpus=gpus, doubts={"launcher": f"{seen} {remedy}."})

    def _with_resume(self, choices: Choices, first: Rehearsal, others: list[Resume | None]) -> Choices:
        """Try the other ways to resume until one holds. A guess that fails must not fail a release."""
        rehearsal, complaints = first, []
        while not rehearsal.resumed:
            if rehearsal.resume_failure:
                tried = f"With {choices.resume.setting.title}: " if choices.resume else ""
                complaints.append(tried + rehearsal.resume_failure)
            if not others:
                break
            choices, others = replace(choices, resume=others[0]), others[1:]
            rehearsal = self._rehearse(choices, first.gpus)
        if rehearsal.resumed:
            return self._concluded(replace(choices, resumes=True), rehearsal)
        doubt = (
            f"No way to resume was found, so that check is not measured. If there is one, {_HOW_TO_RESUME}"
        )
        if complaints:
            doubt = f"No resume held, so that check is off. {complaints[0]} "
            doubt += f"If the trainer should resume, remove `training.resumes` and {_HOW_TO_RESUME}"
        choices = replace(choices, resumes=False if complaints else None)
        return self._concluded(replace(choices, doubts=choices.doubts | {"resume": doubt}), first)

    def _concluded(self, choices: Choices, rehearsal: Rehearsal) -> Choices:
        if not rehearsal.findings:
            return replace(choices, summary=f"It passed a rehearsal {self._on(rehearsal.gpus)}.")
        doubt = (
            f"The trainer ran {self._on(rehearsal.gpus)}, but failed a check. {' '.join(rehearsal.findings)} "
            "Put the trainer right, or set that check to `warn` under `checks` in the config."
        )
        return replace(choices, doubts=choices.doubts | {"verdict": doubt})
