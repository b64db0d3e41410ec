"""Running a command with a site's environment modules loaded."""

from dataclasses import dataclass
from pathlib import Path

from seatrial.runtimes.base import Runtime

# `module` is a shell function, which most sites export and the rest define in /etc/profile. A login shell
# would also read the user's own profile, which may set HF_HOME or change folder under the trainer.
# The names arrive as arguments, never as shell text.
_SCRIPT = """
words=("$@") path=$PATH
type module >/dev/null 2>&1 || { set --; . /etc/profile >/dev/null; PATH="$path:$PATH"; }
set -- "${words[@]}"
while [ "$1" != -- ]; do module load "$1" || exit 127; shift; done
shift
[ -z "$VIRTUAL_ENV" ] || PATH="$VIRTUAL_ENV/bin:$PATH"
exec "$@"
"""


@dataclass(frozen=True)
class Modules(Runtime):
    names: list[str]
    inner: Runtime

    @property
    def isolated(self) -> bool:  # type: ignore[override]
        return self.inner.isolated

    @property
    def detached(self) -> bool:  # type: ignore[override]
        return self.inner.detached

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        return self._loaded(self.inner.wrap(argv, variables, mounts))

    def removal(self) -> list[str]:
        return self.inner.removal() and self._loaded(self.inner.removal())

    def _loaded(self, argv: list[str]) -> list[str]:
        return ["bash", "-c", _SCRIPT, "bash", *self.names, "--", *argv]
