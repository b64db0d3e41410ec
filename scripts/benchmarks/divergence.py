"""Bugs and harmless refactors in a small language model and in Transformers' Llama, found by their traces.

SEATRIAL_TEST_PYTHON names an interpreter with another torch. Arguments narrow it to those trainers. With
SEATRIAL_TEST_TRACES, the trainings are kept in that folder, and a second run only compares them again.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from seatrial.probe import HOOK
from tests.support.caches import torch_environment
from tests.support.planted.trace_cases import TRAINERS
from tests.support.project import ROOT
from tests.support.traced import Traced

IMPORTS = {"language": "", "llama": "from transformers import LlamaForCausalLM, Phi3ForCausalLM, Trainer; "}


def score(traced: Traced, trainer: str) -> None:
    cases, right = TRAINERS[trainer], {}
    for case, expected in cases.items():
        found = traced.compare(trainer, case).divergence
        right[case] = expected.is_met_by(found) if expected else found is None
        print(
            f"{'' if right[case] else 'WRONG '}{trainer} {case}: {found.detail if found else 'agrees'}",
            flush=True,
        )
    bugs = [right[case] for case, expected in cases.items() if expected]
    refactors = [right[case] for case, expected in cases.items() if not expected]
    print(f"{trainer}: bugs at the right step, stage and place: {sum(bugs)} of {len(bugs)} (target: 85%)")
    print(f"{trainer}: false alarms: {refactors.count(False)} of {len(refactors)} refactors (target: none)")


def main() -> None:
    python = os.environ.get("SEATRIAL_TEST_PYTHON") or str(torch_environment())
    variables = os.environ | {"PYTHONPATH": str(HOOK), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as root:
        for trainer in sys.argv[1:] or TRAINERS:
            code = f"{IMPORTS[trainer]}import runpy; runpy.run_path('forked.py', run_name='__main__')"
            with subprocess.Popen(
                [python, "-c", code],
                cwd=ROOT / "tests/support/planted",
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                bufsize=1,
            ) as server:
                score(Traced(server, Path(os.environ.get("SEATRIAL_TEST_TRACES", root)).resolve()), trainer)


if __name__ == "__main__":
    main()
