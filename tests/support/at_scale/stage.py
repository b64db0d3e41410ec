"""Rehearses a case, or runs it for real, in forks of a warm torch. The job's own loop picks the ranks."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.rehearsal.judging import JudgedRehearsal
from seatrial.job.rehearsing import remove_checkpoints, start_ranks
from seatrial.plan.matrix import Run
from seatrial.plan.rehearsal import UPDATES
from seatrial.plan.shapes import Shape
from seatrial.probe import HOOK
from seatrial.probe.rehearsal import schema
from seatrial.probe.rehearsal.launchers import rank_variables
from seatrial.runs.rehearsals import RankStart

HERE = Path(__file__).parent
FLOOR = 10
_STEP = re.compile(r"^(?:step|.*Iteration) (\d+)", re.MULTILINE)
_CHECKPOINTS = Checkpoints(glob="c*[_-][0-9]*")


class Ended(NamedTuple):
    code: int
    cpu_seconds: float
    peak_kb: int


def run_of(case):
    per_node = 8 if case.world % 8 == 0 else min(case.world, 4)
    shape = Shape(
        gpus=case.world, nodes=case.world // per_node, gpus_per_node=per_node, fsdp=1, cp=1, pp=case.pp
    )
    return Run(experiment=case.name, shape=shape, floor=FLOOR)


@dataclass
class Stage:
    server: subprocess.Popen
    start_up_seconds: float
    reference: list[str] = field(default_factory=list)
    """The reference trainer's command, without a case's words."""
    last: list[Ended] = field(default_factory=list)
    """The ranks of the last rehearsal or run."""

    def rehearse(self, case, folder, *words):
        run, self.last = run_of(case), []
        output, messages = (owned.make_folder(folder / name) for name in ("output", "messages"))

        def start(rank, name, is_repeat):
            remove_checkpoints(output, _CHECKPOINTS)
            options = _options(case, rank, output, messages)
            (folder / name).mkdir()
            (folder / name / schema.OPTIONS_FILE).write_text(json.dumps(asdict(options)))
            variables = rank_variables(options) | {schema.VARIABLE: str(folder / name)}
            self.last += self._fork(case, folder / name, output, [variables], words)
            code = self.last[-1].code
            return RankStart(
                rank=rank,
                name=name,
                is_repeat=is_repeat,
                ending="crashed" if code else "exited",
                detail=f"it exited with code {code}",
                logged_steps=_logged_steps(folder / name),
            )

        return JudgedRehearsal(
            run, folder, start_ranks(run, folder, LogFormat(), start), LogFormat()
        ).rehearsal

    def run(self, case, folder, *words, steps=FLOOR):
        """Tell whether real ranks over gloo make all their steps."""
        output, meeting = owned.make_folder(folder / "output"), {"MEETING_PLACE": (folder / "store").as_uri()}
        ranks = [rank_variables(_options(case, rank, output, "")) | meeting for rank in range(case.world)]
        self.last = self._fork(case, folder, output, ranks, (*words, f"steps={steps}"))
        return not any(each.code for each in self.last) and _logged_steps(folder) >= steps

    def _fork(self, case, folder, output, ranks, words):
        argv = [
            str(HERE / f"{case.trainer}.py"),
            f"case={case.name}",
            f"out={output}",
            f"pp={case.pp}",
            *words,
        ]
        if case.trainer == "reference":
            argv = [*self.reference, *case.words]
        shared = {"IMAGINAIRE_OUTPUT_ROOT": str(output), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        job = {
            "folder": str(folder),
            "argv": argv,
            "ranks": [each | shared for each in ranks],
            # A real rank with a planted fault may spin for ever.
            "cpu_seconds": 4 if case.causes and len(ranks) > 1 else 0,
        }
        print(json.dumps(job), file=self.server.stdin)
        return [Ended(*each) for each in json.loads(self.server.stdout.readline())]


def _options(case, rank, output, messages):
    per_node = run_of(case).shape.gpus_per_node
    return schema.Options(rank, case.world, per_node, False, UPDATES, str(output), str(messages))


def _logged_steps(folder):
    return max(map(int, _STEP.findall((folder / "job.out").read_text())), default=0)


@contextmanager
def warm_stage(python, home, modules=(), paths=()):
    """`modules` are imported once for all forks, and `paths` are searched for them."""
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [HOOK, *paths])), "PATH": os.environ["PATH"]}
    variables |= {"HOME": str(home), "TMPDIR": str(home), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    variables |= {"HF_HOME": str(home / "hf"), "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([python, HERE / "forks.py", *modules], cwd=home, env=variables, **pipes) as server:
        yield Stage(server, json.loads(server.stdout.readline()))
