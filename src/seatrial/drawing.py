"""Vega-Lite plots as SVG, drawn in a process of their own.

vl-convert's JavaScript engine aborts its process under a limit on virtual memory (`ulimit -v`), which many
login nodes set. That may cost a page its plots, but never its findings.
"""

import json
import subprocess
import sys
from typing import Any


def draw(specs: list[dict[str, Any]]) -> list[str] | None:
    """Return an SVG for each Vega-Lite specification, or None if they cannot be drawn here."""
    if not specs:
        return []
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__], input=json.dumps(specs).encode(), capture_output=True
    )
    return None if child.returncode else list(json.loads(child.stdout))


def main() -> None:
    import resource

    import vl_convert

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    specs = json.load(sys.stdin)
    json.dump([vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]) for spec in specs], sys.stdout)


if __name__ == "__main__":
    main()
