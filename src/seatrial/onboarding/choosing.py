"""Settling by supervised runs how the ranks are started at another shape, and how the trainer resumes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from seatrial.onboarding.command_line import ResumeSetting
from seatrial.onboarding.commented import as_yaml
from seatrial.onboarding.draft import Choices, Draft
from seatrial.onboarding.launching import Starter
from seatrial.onboarding.supervised_run import SupervisedRun, run_supervised
from seatrial.plan.machine import local_gpus
from seatrial.text import counted

_MOST_RESUMES = 3
_MOST_TRIES = 4
"""How often one draft is run, if its runs do not end alike."""
_HOW_TO_RESUME = 'give its setting under `launch`, as in `resume: ["resume_from={{ resume_path }}"]`.'
_OTHER_SHAPES = "If the trainer can run at other shapes, give that launcher or those flags under `launch`"


def repeated_if_failed(make_run: Callable[[], SupervisedRun]) -> SupervisedRun:
    """Return a run that went well, or a failure that has happened twice.

    A race or a busy machine can fail any run once, and that must not decide what the recipe says.
    """
    seen: set[tuple[object, ...]] = set()
    for _ in range(_MOST_TRIES):
        if seen:
            print("It failed. Making that run again, in case that was chance.", flush=True)
        run = make_run()
        went_well = run.trained and not run.resume_failure
        if went_well or (run.has_verdict and run.outcome in seen):
            return run
        seen.add(run.outcome)
    return replace(run, has_verdict=False)


@dataclass(frozen=True)
class Chooser:
    """Tries the drafts of a recipe in supervised runs, the likeliest first."""

    draft: Draft

    def choose(self) -> Choices:
        starters, resumes = list(self._starters()), [*list(self._resumes())[:_MOST_RESUMES], None]
        untried = Choices(starters[0][0], resumes[0])
        if not self.draft.can_pass:
            return replace(untried, summary="It has had no supervised run.")
        choices, failures = untried, list[SupervisedRun]()
        for starter, gpus in starters:
            trains_alone = any(each.ranks_trained_alone for each in failures)
            choices = replace(choices, starter="alone" if trains_alone else starter)
            choices, run = self._with_output_folder(choices, gpus)
            if run.trained and not run.ranks_trained_alone:
                return self._with_resume(self._with_shapes(choices, gpus, failures), run, resumes[1:])
            failures.append(run)
            if not run.has_verdict:
                break
        doubt = f"{self._failed(failures[-1])} Correct the trainer or the keys below."
        return replace(untried, doubts={"verdict": doubt})

    def _with_output_folder(self, choices: Choices, gpus: int) -> tuple[Choices, SupervisedRun]:
        """Run a draft. A trainer that makes its output folder may refuse one that is there already."""
        run = self._run(choices, gpus)
        failed_at_the_start = run.has_verdict and not (run.trained or run.made_steps)
        makes_its_folder = self.draft.variations.outputs.made_by_the_trainer
        if failed_at_the_start and makes_its_folder and not choices.subfolder:
            in_subfolder = self._run(replace(choices, subfolder=True), gpus)
            if in_subfolder.trained or in_subfolder.made_steps:
                return replace(choices, subfolder=True), in_subfolder
        return choices, run

    def _on(self, gpus: int) -> str:
        return "on " + counted(gpus, "CPU rank" if self.draft.on_cpu else "GPU")

    def _failed(self, run: SupervisedRun) -> str:
        if run.ranks_trained_alone:
            return "Under torchrun the ranks joined no process group, so each trained alone."
        return f"The supervised run {self._on(run.gpus)} failed. {run.summary}"

    def _run(self, choices: Choices, gpus: int) -> SupervisedRun:
        draft = self.draft
        resuming = f", with {choices.resume.setting.title} to resume" if choices.resume else ""
        print(f"Making a supervised run {self._on(gpus)}{resuming}.", flush=True)
        text = as_yaml(draft.sections(choices))
        return repeated_if_failed(
            lambda: run_supervised(text, gpus, draft.on_cpu, draft.variations, draft.learner.seconds)
        )

    def _starters(self) -> Iterator[tuple[Starter, int]]:
        """Yield the ways to start the trainer, best first. The last has the first test start's shape."""
        first, hints = self.draft.variations.first, self.draft.learner.hints
        world, trainer = first.start.world, first.trainer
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
        elif not spawns and "RANK" in trainer.variables_read:
            yield from (("per_gpu", gpus) for gpus in dict.fromkeys([other, world]))
            return
        yield "torchrun_above_one" if with_torch and not spawns else "alone", world

    def _resumes(self) -> Iterator[ResumeSetting]:
        learner = self.draft.learner
        taken = {*learner.roles.values(), *learner.fixed, *self.draft.variations.outputs.settings}
        for setting in (each for each in learner.hints.resumes if each not in taken):
            words = learner.hints.resume_words(setting)
            if setting.is_off:
                yield ResumeSetting(setting, "True")
            elif words and not setting.is_unset:
                yield ResumeSetting(setting, words[-1])
            else:
                values = ["{{ resume_path }}", *words[-1:], "{{ output_dir }}"]
                yield from (ResumeSetting(setting, value) for value in values)

    def _with_shapes(self, choices: Choices, gpus: int, failures: list[SupervisedRun]) -> Choices:
        """Mark the launcher if the trainer ran only at the test start's own shape."""
        if not failures and choices.starter != "alone":
            return choices
        seen = self._failed(failures[0]) if failures else "No way was found to set the number of ranks."
        remedy = f"{_OTHER_SHAPES}, and remove `constraints`" if choices.starter == "alone" else _OTHER_SHAPES
        return replace(choices, min_gpus=gpus, doubts={"launcher": f"{seen} {remedy}."})

    def _with_resume(
        self, choices: Choices, first: SupervisedRun, others: list[ResumeSetting | None]
    ) -> Choices:
        """Try the other ways to resume until one holds. A guess that fails must not fail a release."""
        run, complaints = first, []
        while not run.resumed:
            if run.resume_failure:
                tried = f"With {choices.resume.setting.title}: " if choices.resume else ""
                complaints.append(tried + run.resume_failure)
            if not others:
                break
            choices, others = replace(choices, resume=others[0]), others[1:]
            run = self._run(choices, first.gpus)
        if run.resumed:
            return self._concluded(replace(choices, resumes=True), run)
        doubt = (
            f"No way to resume was found, so that check is not measured. If there is one, {_HOW_TO_RESUME}"
        )
        if complaints:
            doubt = f"No resume held, so that check is off. {complaints[0]} "
            doubt += f"If the trainer should resume, remove `training.resumes` and {_HOW_TO_RESUME}"
        choices = replace(choices, resumes=False if complaints else None)
        return self._concluded(replace(choices, doubts=choices.doubts | {"resume": doubt}), first)

    def _concluded(self, choices: Choices, run: SupervisedRun) -> Choices:
        if not run.findings:
            return replace(choices, summary=f"It passed a supervised run {self._on(run.gpus)}.")
        doubt = (
            f"The trainer ran {self._on(run.gpus)}, but failed a check. {' '.join(run.findings)} "
            "Put the trainer right, or set that check to `warn` under `checks` in the config."
        )
        return replace(choices, doubts=choices.doubts | {"verdict": doubt})
