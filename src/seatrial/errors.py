"""Errors that are shown to the user as they are, with no traceback."""

from seatrial.secrets import hide


class InputError(Exception):
    """Something that the user can put right. Each problem says what is wrong, where, and what to do.

    A problem may quote what the user typed, so any secret in it is hidden.
    """

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(map(hide, problems))
        super().__init__("\n".join(self.problems))
