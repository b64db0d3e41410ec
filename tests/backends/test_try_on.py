"""The reference trainer over two nodes of Kubernetes and of ssh hosts, as `scripts/try-on` runs it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.caches import SHARED, link_to_shared
from tests.support.project import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["ssh", "kubernetes"])
def test_the_reference_trainer_is_probed_and_resumed_over_two_nodes_and_nothing_is_left(kind, tmp_path):
    if not (os.environ.get("CI") or (os.geteuid() == 0 and (ROOT / ".tools" / kind / "installed").exists())):
        pytest.skip(f"needs root, and `scripts/hosts {kind} install`")
    results, cache = tmp_path / "any: where, really", SHARED / "try-on"
    link_to_shared(cache / "uv", "uv")
    command = [ROOT / "scripts/try-on", kind, results.name, "experiments=E1", f"cache_dir={cache}"]
    command.append("dataset={audit: false}")
    if kind == "kubernetes":  # both back ends make further starts alike
        command.append("checks={twins: 'off', metrics: 'off'}")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    (run,) = json.loads((results / "report.json").read_text())["runs"]
    assert (run["verdict"], run["backend"], run["nodes"], run["ranks_seen"]) == ("PASS", kind, 2, 2)
    statuses = {check["name"]: check["status"] for check in run["checks"]}
    assert [statuses[name] for name in ("updates", "data", "resume")] == ["pass"] * 3, run["checks"]
    attempt = results / run["folder"]
    assert sorted(json.loads((attempt / "run.json").read_text())["nodes"]) == ["node-1", "node-2"]
    output = Path(json.loads((attempt / "spec.json").read_text())["output_dir"])
    (scratch,) = [folder for folder in output.parents if folder.parent == Path("/var/tmp")]
    assert not scratch.exists()
