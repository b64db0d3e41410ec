"""The interface of a runtime: what a trainer's command runs inside."""

from pathlib import Path

from seatrial.config.site import ContainerRuntime
from seatrial.records import Frozen

# An empty entry in a search path would mean the current folder, so the colons around one are dropped.
# A path to the host's certificates that the image lacks would make every HTTP client fail as it is made.
_SET_VARIABLES = """
for name in SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE; do
    [ -e "$(printenv $name)" ] || unset $name
done
while [ "$1" != -- ]; do
    name=${1%%=*} value=${1#*=}
    case $value in *"<inherited>"*)
        value=${value%%"<inherited>"*}$(printenv "$name")${value#*"<inherited>"}
        value=${value#:} && value=${value%:}
    esac
    export "$name=$value" && shift
done
shift && exec "$@"
"""


class Image(Frozen):
    """A container as an attempt uses it."""

    runtime: ContainerRuntime = "pyxis"
    path: Path
    mounts: list[str] = []
    """Each is SOURCE:TARGET, and may have flags after another colon."""
    workdir: Path
    options: list[str] = []


def binds(image: Image, mounts: list[Path]) -> str:
    """Return the mounts as both container runtimes take them."""
    return ",".join(dict.fromkeys([*(f"{folder}:{folder}" for folder in mounts), *image.mounts]))


def with_variables(variables: dict[str, str], argv: list[str]) -> list[str]:
    """Return a command that sets the variables and then runs `argv`, with nothing but a POSIX shell."""
    return [
        "sh",
        "-c",
        _SET_VARIABLES,
        "sh",
        *(f"{name}={value}" for name, value in variables.items()),
        "--",
        *argv,
    ]


class Runtime:
    """The bare runtime, which leaves a command as it is. The others derive from it."""

    isolated = False
    """Whether a command inside has an environment and files of its own."""
    detached = False
    """Whether a command inside is no descendant of the one that `wrap` returns.

    The first command to start in such a runtime must stay up, and the later ones join it.
    """

    def wrap(self, argv: list[str], variables: dict[str, str], mounts: list[Path]) -> list[str]:
        """Return a command that runs `argv` inside, where it sees `mounts` at their own paths.

        An isolated runtime sets `variables` inside, and `<inherited>` in a value stands for the value there.
        For any other, the caller sets them.
        """
        return argv

    def removal(self) -> list[str]:
        """Return the command that removes what the runtime has left on the node, if it leaves anything."""
        return []
