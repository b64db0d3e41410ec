"""Errors that are shown to the user as they are, with no traceback."""


class InputError(Exception):
    """Something that the user can put right. Each problem says what is wrong, where, and what to do."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
