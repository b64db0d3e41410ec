"""Commands inside a test cluster."""

import subprocess

from tests.support.project import ROOT


class Cluster:
    def __init__(self, folder):
        self.script = ["env", f"SEATRIAL_CLUSTER={folder}", str(ROOT / "scripts/cluster")]
        self.prefix = [*self.script, "run"]

    def __call__(self, *command):
        return subprocess.run(
            [*self.prefix, *command], check=True, capture_output=True, text=True
        ).stdout.strip()
