"""The words that go before the trainer's command: who starts its ranks, and in which folder."""

import re
import shlex
from pathlib import Path
from typing import Any, Literal

from seatrial.onboarding.commented import Commented, to_do
from seatrial.onboarding.variations import Variations, rank_starter

Starter = Literal["torchrun", "torchrun_above_one", "itself", "per_gpu", "alone"]
"""Who starts the ranks. `alone` is the command as it was, at the one shape that it is known to run at."""

_TORCHRUN = [
    "{{ python }}",
    "-m",
    "torch.distributed.run",
    "--nnodes={{ nodes }}",
    "--nproc-per-node={{ gpus_per_node }}",
    "--node-rank=<node_rank>",
    "--master-addr=<master_addr>",
    "--master-port=<port>",
]
_SCRIPT = "in_output.sh"


def launcher_keys(
    variations: Variations, starter: Starter, strays: list[Path], doubt: str | None
) -> dict[str, Any]:
    """Return the recipe's `launch.kind`, `launch.files` and `launch.launcher`."""
    keys: dict[str, Any] = {"kind": "per_gpu"} if starter == "per_gpu" else {}
    words: list[Any] = [*_TORCHRUN, *rank_starter(variations.program)] if "torchrun" in starter else []
    if starter == "torchrun_above_one":
        words = [f"{{% if gpus > 1 %}}{word}{{% endif %}}" for word in words]
    if words and (given := variations.first.launcher) not in (None, "torchrun"):
        words[0] = Commented(words[0], f"torchrun takes the place of {given}, with what that gave each rank.")
    if strays:
        comment = f"No setting moves {strays[0]}, so the trainer runs in the output folder, among links."
        keys["files"] = Commented({_SCRIPT: _in_output_script(variations)}, comment)
        words = ["bash", f"{{{{ files_dir }}}}/{_SCRIPT}", "{{ workdir }}", "{{ output_dir }}", *words]
    return keys | {"launcher": to_do(words, doubt) if doubt else words}


def constraints(starter: Starter, world: int) -> list[dict[str, str]]:
    if starter == "itself":
        return [{"holds": "{{ nodes == 1 }}", "message": "the trainer starts its own ranks, on one node"}]
    if starter == "alone":
        return [
            {"holds": f"{{{{ gpus == {world} }}}}", "message": f"the recipe starts a world of {world} only"}
        ]
    return []


def _in_output_script(variations: Variations) -> str:
    """Return a script that fills the output folder with links to all of the release that is not written."""
    workspace, outputs = variations.workspace, variations.outputs
    starts = [each.start for each in variations.results]
    inputs = {path for start in starts for path in start.files_read - start.files.keys()}
    inputs |= {Path(file) for start in starts for each in start.programs for file in each.modules}
    written = {part for path in outputs.strays for part in [path, *path.parents]}
    lines = ["set -euo pipefail", 'cd "$2"']
    for folder in sorted(path for path in written if (workspace.release / workspace.workdir / path).is_dir()):
        place = shlex.quote(str(folder))
        lines += [f"mkdir -p {place}"] if folder.parts else []
        own = {re.sub(r"\d+", "*", path.name) for path in written if path.parts and path.parent == folder}
        if not folder.parts:
            own |= {Path(outputs.checkpoints.glob).parts[0]} - {"*"} if outputs.checkpoints else set()
        elif not any(path.is_relative_to(workspace.cwd / folder) for path in inputs):
            continue
        others = " ".join(f"! -name {shlex.quote(name)}" for name in sorted(own))
        lines.append(f'find "$1"/{place} -mindepth 1 -maxdepth 1 {others} -exec ln -sft {place} {{}} +')
    return "\n".join([*lines, "shift 2", 'exec "$@"', ""])
