"""The changes that a test start tried to make outside its workspace."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path

from seatrial.onboarding.workspace import Workspace
from seatrial.probe.schema import FileAction, FileChanged

_REASONS = "|".join(os.strerror(number) for number in (errno.EACCES, errno.EROFS))
_COMPLAINT = re.compile(rf": (?P<subject>[^:\n]+): (?:{_REASONS})$", re.MULTILINE)
"""How a shell and its tools name a path that they could not change."""
_QUOTED = re.compile("['\"\u2018](.+)['\"\u2019]$")


def refused_changes(changes: Iterable[FileChanged], log: str, workspace: Workspace) -> dict[Path, FileAction]:
    """Return what was refused only because of the confinement. Give the `log` if the start failed."""
    refused = {Path(change.path): change.action for change in changes if change.refused}
    for complaint in _COMPLAINT.finditer(log):
        quoted = _QUOTED.search(complaint["subject"])
        path = workspace.named(quoted[1] if quoted else complaint["subject"])
        if not workspace.located(str(path)).is_relative_to(workspace.scratch):
            refused.setdefault(path, "write")
    return {path: action for path, action in refused.items() if _user_may_change(path)}


def _user_may_change(path: Path) -> bool:
    return os.access(next(each for each in [path, *path.parents] if os.access(each, os.F_OK)), os.W_OK)
