"""The settings whose roles the user has named, so that they need not be guessed."""

from dataclasses import dataclass, field

from seatrial.errors import InputError
from seatrial.onboarding.settings import Program, Setting
from seatrial.plan.templates import render
from seatrial.text import some

_RESUME_VARIABLES = {"resume_path": "/RESUME_PATH", "output_dir": "/OUTPUT_DIR"}


@dataclass(frozen=True)
class KnownFlags:
    """Each is as the user wrote it: `--max-steps`, `max_steps` or `trainer.max_steps`."""

    steps: str | None = None
    epochs: str | None = None
    save: str | None = None
    log: str | None = None
    output: str | None = None
    resume: list[str] = field(default_factory=list)
    """Each is `NAME` or `NAME=TEMPLATE`. All are given at once."""

    def __post_init__(self) -> None:
        if self.steps and self.epochs:
            raise InputError("Give either --steps-flag or --epochs-flag, whichever is to end the training.")
        for text in self.resume:
            render(text, _RESUME_VARIABLES)

    @property
    def names_a_role(self) -> bool:
        """Tell whether any but the resume's are named."""
        return any((self.steps, self.epochs, self.save, self.log, self.output))


def normalised(key: str) -> str:
    """Return what the spellings of one key have in common."""
    return key.strip().lstrip("-+").replace("-", "_").lower()


def setting_named(name: str, program: Program) -> Setting:
    """Return the trainer's setting of this name. One that was not seen is taken on the user's word."""
    wanted = normalised(name)
    for settings in ([each for each in program.settings if each.declared], program.settings):
        for setting in settings:
            if wanted in (normalised(setting.key), normalised(setting.name)):
                return setting
    if not wanted or any(each.isspace() for each in wanted):
        flags = [each.key for each in program.settings if each.given]
        raise InputError(f"{name!r} is no name of a setting. Give one like the command's: {some(flags, 3)}.")
    takes_pairs = program.hydra or any(each.place == "pair" for each in program.settings)
    if takes_pairs and not name.startswith("-"):
        return Setting(name, "pair", None, wanted)
    return Setting(name if name.startswith("-") else f"--{name}", "flag", None, wanted)
