"""The ways in which a trainer may be told to resume, likeliest first."""

from collections.abc import Iterator
from itertools import islice

from seatrial.onboarding.command_line import Resume, ResumeSetting
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.known_flags import setting_named
from seatrial.onboarding.learning import Learner
from seatrial.onboarding.settings import Program, Setting

_PATH, _FOLDER = "{{ resume_path }}", "{{ output_dir }}"
_MOST_NAMED, _MOST_OTHERS = 3, 2

BY_ITSELF = Resume()
"""Some trainers go on from what they find in their output folder."""


def given_resume(texts: list[str], program: Program) -> Resume:
    """Return the resume that the user has given. A name alone is a switch, or else takes the checkpoint."""
    settings = []
    for name, has_value, value in (text.partition("=") for text in texts):
        setting = setting_named(name, program)
        settings.append(ResumeSetting(setting, value if has_value else "True" if setting.is_off else _PATH))
    return Resume(tuple(settings), is_named=True, is_certain=True)


def likely_resumes(learner: Learner) -> list[Resume]:
    """A trainer that resumes by itself does so under any setting, so that is tried before doubtful ones."""
    hints = learner.hints
    taken = {*learner.roles.values(), *learner.fixed, *learner.variations.outputs.settings}
    settings = [each for each in hints.resumes if each not in taken]
    named = [each for each in settings if hints.is_named_for_resuming(each)]
    others = [each for each in settings if each not in named]
    paths = [each for each in settings if each.is_unset]

    def ways(chosen: list[Setting], most: int) -> list[Resume]:
        found = (way for setting in chosen for way in _ways(setting, hints, paths))
        return [Resume(way, is_named=way[0].setting in named) for way in islice(found, most)]

    return [*ways(named, _MOST_NAMED), BY_ITSELF, *ways(others, _MOST_OTHERS)]


def _ways(setting: Setting, hints: Hints, paths: list[Setting]) -> Iterator[tuple[ResumeSetting, ...]]:
    """A switch or a word may only turn resuming on, while another setting names the checkpoint."""
    words = hints.resume_words(setting)
    if setting.is_off or (words and not setting.is_unset):
        turned_on = ResumeSetting(setting, "True" if setting.is_off else words[-1])
        yield from ((turned_on, ResumeSetting(path, _PATH)) for path in paths[:1])
        yield (turned_on,)
    else:
        yield from ((ResumeSetting(setting, value),) for value in (_PATH, *words[-1:], _FOLDER))
