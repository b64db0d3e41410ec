"""Settling by supervised runs how the ranks are started at another shape, and how the trainer resumes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from seatrial.onboarding.command_line import Resume
from seatrial.onboarding.commented import as_yaml
from seatrial.onboarding.draft import Choices, Draft
from seatrial.onboarding.launching import Starter
from seatrial.onboarding.resumes import BY_ITSELF
from seatrial.onboarding.supervised_run import SupervisedRun, run_supervised
from seatrial.plan.machine import local_gpus
from seatrial.text import counted

_MOST_TRIES = 4
"""How often one draft is run, if its runs do not end alike."""
_HOW_TO_RESUME = 'give its settings under `launch`, as in `resume: ["resume_from={{ resume_path }}"]`'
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
        went_well = run.trained and not run.trial_may_be_chance
        if went_well or (run.has_verdict and run.outcome in seen):
            return run
        seen.add(run.outcome)
    return replace(run, has_verdict=False)


@dataclass
class Chooser:
    """Tries the drafts of a recipe in supervised runs, the likeliest first."""

    draft: Draft
    log_folder: str
    """The name, beside the recipe, of the folder for `logs`."""
    logs: dict[str, str] = field(default_factory=dict)
    """Those of the runs that a TODO names, by their paths in that folder."""

    def choose(self) -> Choices:
        starters = list(self._starters())
        untried = Choices(starters[0][0], self.draft.resumes[0])
        if not self.draft.can_pass:
            return replace(untried, summary="It has had no supervised run.")
        choices, failures = untried, list[SupervisedRun]()
        for starter, gpus in starters:
            trains_alone = any(each.ranks_trained_alone for each in failures)
            choices = replace(choices, starter="alone" if trains_alone else starter)
            choices, run = self._with_output_folder(choices, gpus)
            if run.trained and not run.ranks_trained_alone:
                choices = self._with_twins(self._with_shapes(choices, gpus, failures), run)
                return self._concluded(self._with_resume(choices, run), run)
            failures.append(run)
            if not run.has_verdict:
                break
        doubt = f"{self._failed(failures[-1])} Correct the trainer or the keys below."
        return replace(
            untried, doubts={"verdict": doubt}, never_stepped=not any(each.made_steps for each in failures)
        )

    def _with_output_folder(self, choices: Choices, gpus: int) -> tuple[Choices, SupervisedRun]:
        """Run a draft. A trainer that makes its output folder may refuse one that is there already."""
        run = self._run(choices, gpus)
        failed_at_the_start = run.has_verdict and not (run.trained or run.made_steps or run.made_an_optimizer)
        if failed_at_the_start and self.draft.may_refuse_its_folder and not choices.subfolder:
            in_subfolder = self._run(replace(choices, subfolder=True), gpus)
            if in_subfolder.trained or in_subfolder.made_steps:
                return replace(choices, subfolder=True), in_subfolder
        return choices, run

    def _on(self, gpus: int) -> str:
        return "on " + counted(gpus, "CPU rank" if self.draft.on_cpu else "GPU")

    def _where(self, run: SupervisedRun) -> str:
        """Keep a run's logs, and say where they are."""
        name = f"run-{run.number}"
        self.logs |= {f"{name}/{path}": text for path, text in run.logs.items()}
        return f"That run's logs are in {self.log_folder}/{name}, beside this file."

    def _failed(self, run: SupervisedRun) -> str:
        if run.ranks_trained_alone:
            return "Under torchrun the ranks joined no process group, so each trained alone."
        return f"The supervised run {self._on(run.gpus)} failed. {run.summary} {self._where(run)}"

    def _run(self, choices: Choices, gpus: int, with_twins: bool = True) -> SupervisedRun:
        draft = self.draft
        resuming = f", with {choices.resume.title} to resume" if choices.resume.settings else ""
        print(f"Making a supervised run {self._on(gpus)}{resuming}.", flush=True)
        # A trainer without torch gets a resume trial only if the recipe says that it resumes.
        expects_a_resume = bool(choices.resume.settings) or draft.variations.first.start.rank is None
        sections = draft.sections(replace(choices, resumes=expects_a_resume))
        text = as_yaml([each for each in sections if with_twins or "twins" not in each])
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

    def _with_shapes(self, choices: Choices, gpus: int, failures: list[SupervisedRun]) -> Choices:
        """Mark the launcher if the trainer ran only at the test start's own shape."""
        if not failures and choices.starter != "alone":
            return choices
        seen = self._failed(failures[0]) if failures else "No way was found to set the number of ranks."
        remedy = f"{_OTHER_SHAPES}, and remove `constraints`" if choices.starter == "alone" else _OTHER_SHAPES
        return replace(choices, min_gpus=gpus, doubts={"launcher": f"{seen} {remedy}."})

    def _with_twins(self, choices: Choices, run: SupervisedRun) -> Choices:
        """Leave out a twin that failed. It was our guess, and so must not fail a release.

        One that crashed asked for something that the trainer cannot do. One that differs may show a bug.
        """
        failed = {name for name in self.draft.twins if f"`{name}`" in (run.twins_failure or "")}
        choices = replace(choices, failed_twins=run.crashed_twins | failed)
        if failed <= run.crashed_twins:
            return choices
        doubt = f"{run.twins_failure} {self._where(run)} Add that twin here if the trainer is at fault."
        return replace(choices, doubts=choices.doubts | {"twins": doubt})

    def _with_resume(self, choices: Choices, first: SupervisedRun) -> Choices:
        """Try the ways to resume until the trainer takes one up. If it then fails, that is its own fault."""
        tried: list[tuple[Resume, SupervisedRun]] = []
        for resume in self.draft.resumes:
            run = self._run(replace(choices, resume=resume), first.gpus, with_twins=False) if tried else first
            if run.resumed:
                return replace(choices, resume=resume, resumes=True)
            if run.resume_failure and (run.took_up_its_state or resume.is_certain):
                return self._with_failing_resume(choices, resume, run)
            tried.append((resume, run))
        for resume, run in tried:
            if resume.is_named and run.resume_failure and not run.ignored_its_checkpoint:
                return self._with_failing_resume(choices, resume, run)
        resume, run = tried[0]
        seen = f"With {resume.title}: {run.resume_detail} {self._where(run)} " if resume.settings else ""
        doubt = (
            f"No way to resume was found, so that check is not measured. {seen}If there is one, "
            f"{_HOW_TO_RESUME}. If the trainer is not meant to resume, write `resumes: false` here."
        )
        kept = resume if resume.is_certain else BY_ITSELF
        return replace(choices, resume=kept, doubts=choices.doubts | {"resume": doubt})

    def _with_failing_resume(self, choices: Choices, resume: Resume, run: SupervisedRun) -> Choices:
        how = f"With {resume.title}, the" if resume.settings else "The"
        doubt = (
            f"{how} trainer fails to resume, and so every run will fail. {run.resume_failure} "
            f"{self._where(run)} Put the trainer right. If it resumes in another way, {_HOW_TO_RESUME}."
        )
        return replace(choices, resume=resume, resumes=True, doubts=choices.doubts | {"resume": doubt})

    def _concluded(self, choices: Choices, run: SupervisedRun) -> Choices:
        if not run.findings:
            fails_to_resume = choices.resumes and "resume" in choices.doubts
            how = "failed the resume check in" if fails_to_resume else "passed"
            return replace(choices, summary=f"It {how} a supervised run {self._on(run.gpus)}.")
        doubt = (
            f"The trainer ran {self._on(run.gpus)}, but failed a check. {' '.join(run.findings)} "
            f"{self._where(run)} Put the trainer right, or set that check to `warn` in the config's `checks`."
        )
        return replace(choices, doubts=choices.doubts | {"verdict": doubt})
