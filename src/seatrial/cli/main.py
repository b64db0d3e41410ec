"""The `seatrial` command. Exit 0 is success or PASS, 1 is FAIL, 2 is bad input or our own fault."""

import importlib
import sys
import traceback

import typer

from seatrial.errors import InputError

# Each command is the function, or the group of commands, of its own name in the module of its own name.
COMMANDS = (
    "init",
    "recipe",
    "run",
    "plan",
    "rehearse",
    "doctor",
    "status",
    "retry",
    "update",
    "compare",
    "bisect",
    "golden",
    "validate",
    "nightly",
    "history",
    "logs",
    "cancel",
    "clean",
    "judge",
    "explain",
    "transcode",
    "audit",
    "drop-episodes",
)


def build(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def seatrial() -> None:
        """Validate a release of a distributed training codebase."""

    # Importing only the command that was asked for keeps start-up short.
    for command in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        name = command.replace("-", "_")
        found = getattr(importlib.import_module(f"seatrial.cli.{name}"), name)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=command)
        else:
            app.command(command)(found)
    return app


def spread(arguments: list[str]) -> list[str]:
    """Repeat the flag before each value. Snakemake takes `--config a=1 b=2`, which our parser does not."""
    words: list[str] = []
    for index, word in enumerate(arguments):
        if word == "--":  # another program's arguments follow
            return words + arguments[index:]
        follows_a_value = len(words) >= 2 and words[-2] in ("--config", "--configfile")
        if follows_a_value and not word.startswith("-"):
            words.append(words[-2])
        words.append(word)
    return words


def main() -> None:
    try:
        build(sys.argv[1:])(spread(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"{error}. Check the path, its permissions and the free space there.", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python's own exit code would be 1, which means that the release has failed.
        traceback.print_exc()
        print("Seatrial itself failed; the release is not at fault. Report the above.", file=sys.stderr)
        sys.exit(2)
