"""Proving that a node has the pipeline's folders at the same paths, and can run Seatrial from them."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seatrial import owned
from seatrial.files import source_digest
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan

# It needs only a POSIX shell, so that it can say what is wrong on a node where Python does not start.
SCRIPT = """
python=$1 witness=$2 && shift 2
while [ $# -gt 0 ]; do
    state=ok
    if [ "$2" = read ]; then [ -r "$3" ] || state=unseen
    elif [ ! -e "$3/$witness" ]; then state=unseen
    else copy=$(mktemp "$3/$witness-XXXXXX" 2>/dev/null) && rm "$copy" || state=unwritable
    fi
    echo "[seatrial] $1 $state" && shift 3
done
code='import seatrial.job.supervisor, seatrial.files as f; print(f.source_digest("job"))'
echo "[seatrial] python $("$python" -EPc "$code" 2>&1 | tail -n 1)"
"""
_ANSWER = re.compile(r"\[seatrial\] (\S+) (.*)")


def needed_folders(plan: Plan) -> dict[str, Path]:
    """Return, by config key, the folders that a job writes to or reads."""
    settings = plan.settings
    read = {
        "release_dir": plan.release_dir,
        "dataset": settings.dataset.path,
        "site.environment": settings.site.environment,
    }
    return settings.written_folders | {key: path for key, path in read.items() if path and path.exists()}


@dataclass(frozen=True)
class SharingTest:
    arguments: list[str]
    """The arguments of SCRIPT."""
    folders: dict[str, Path]

    def findings(self, outputs: dict[str, str], remedy: str) -> Iterator[Finding]:
        """Read what the script printed on each node. Nodes with the same problem share a finding."""
        nodes_by_problem: dict[str, list[str]] = {}
        for node, output in outputs.items():
            for problem in self._problems(output, remedy):
                nodes_by_problem.setdefault(problem, []).append(node)
        for problem, nodes in nodes_by_problem.items():
            yield Finding(f"On {', '.join(nodes)}, {problem}")

    @staticmethod
    def starts_seatrial(output: str) -> bool:
        return source_digest("job") in output

    def _problems(self, output: str, remedy: str) -> Iterator[str]:
        states = dict(_ANSWER.findall(output))
        if "python" not in states:
            yield f"the test of the folders did not run: {' '.join(output.split())[-300:] or 'no output'}."
            return
        for key, folder in self.folders.items():
            if states.get(key) == "unwritable":
                yield f"`{key}` ({folder}) cannot be written to. Let the job's user write there."
            elif states.get(key) != "ok":
                yield f"`{key}` ({folder}) is not shared with this machine. {remedy}"
        if self.starts_seatrial(output):
            return
        if re.fullmatch(r"[\da-f]{64}", said := states["python"].strip()):
            yield f"{sys.prefix} holds another Seatrial than here. Install it once, on shared storage."
        else:
            yield (
                f"Seatrial does not start ({said[-300:]}). Its environment, {sys.prefix}, and that one's "
                f"Python, {sys.base_prefix}, must both be there at the same paths. {remedy}"
            )


@contextmanager
def sharing_test(plan: Plan) -> Iterator[SharingTest]:
    """Put a file with a new name in each folder that jobs write to, or else in its nearest parent."""
    witness, folders = f".seatrial-witness-{os.urandom(6).hex()}", dict[str, Path]()
    arguments = [sys.executable, witness]
    with ExitStack() as stack:
        for key, folder in needed_folders(plan).items():
            is_written = key in plan.settings.written_folders
            there = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
            with suppress(OSError):  # another check names a folder that this machine cannot write to
                if is_written:
                    stack.callback(owned.discard, there / witness)
                    owned.write(there / witness, "")
                folders[key] = folder
                arguments += [key, "written" if is_written else "read", str(there)]
        yield SharingTest(arguments, folders)
