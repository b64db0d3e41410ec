"""Running a command with a site's environment modules loaded."""

# `module` is a shell function that login shells define. The names arrive as arguments, never as shell text.
_SCRIPT = """
while [ "$1" != -- ]; do module load "$1" || exit 127; shift; done
shift
[ -z "$VIRTUAL_ENV" ] || PATH="$VIRTUAL_ENV/bin:$PATH"
exec "$@"
"""


def with_modules(modules: list[str], command: list[str]) -> list[str]:
    return ["bash", "-lc", _SCRIPT, "bash", *modules, "--", *command] if modules else command
