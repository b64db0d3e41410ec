"""Short trainings under the real probe, forked from one warm torch, for their traces."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from seatrial.checks.traces.comparison import Rules, TraceComparison, compare_traces
from seatrial.checks.traces.reading import read_trace
from seatrial.probe.schema import Options
from seatrial.runs.probe import save_options
from tests.support.planted.trace_cases import sides_of


@dataclass
class Traced:
    """`server` runs planted/forked.py. A training that is in `folder` already is not made again."""

    server: subprocess.Popen | None
    folder: Path

    def train(self, trainer, words, options=None, steps=4, probed=True):
        """Return the folder of the training's logs, which holds the probe's."""
        folder = (
            self.folder
            / trainer
            / f"{words.replace('+', '-') or 'plain'}-{steps}{'' if probed else '-unprobed'}"
        )
        if not (folder / "done").exists():
            folder.mkdir(parents=True)
            if probed:
                save_options(folder / "probe", options or Options(training=True))
            world = 2 if "two" in words.split("+") else 1
            argv = [f"{trainer}.py", f"case={words}", f"steps={steps}", f"out={folder}"]
            print(json.dumps({"folder": str(folder), "world": world, "argv": argv}), file=self.server.stdin)
            assert json.loads(self.server.stdout.readline()) == [0] * world, (folder / "job.err").read_text()[
                -2000:
            ]
            (folder / "done").touch()
        return folder

    def compare(self, trainer, case) -> TraceComparison:
        new, old = (read_trace(self.train(trainer, words) / "probe") for words in sides_of(case))
        assert new and old, "The probe left no trace."
        return compare_traces(new, old, "the baseline", Rules(same_precision=True))
