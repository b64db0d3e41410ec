"""The steps of the `stage` or `report` target in one process, without Snakemake and with report.json alone.

It is for tests of what the steps do, and takes a third of the time.
"""

import logging
import sys

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.plan.matrix import load_plan
from seatrial.validation.states import Validation
from seatrial.workflow.outputs import Verdicts
from seatrial.workflow.steps import Steps
from tests.support.caches import share_bytecode


def main(target, profile=None):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("seatrial").setLevel(logging.INFO)
    plan = load_plan(Sources(profile=profile))
    first = Steps(plan)
    first.invocation.open(trains=target != "stage")
    if target == "stage" or Validation(first.inputs).to_train:
        for step in ("provision", *first.inputs.lacks):
            getattr(Steps(plan), step)(*["1"] * (step == "dataset"))
        share_bytecode(first.inputs.cache / "bytecode", *first.inputs.cache.glob("envs/*/"))
        if target == "stage":
            return
        Steps(plan).preflight()
    Steps(plan).train("4")
    Steps(plan).check()
    Verdicts.load(first.outputs.verdicts).report.save(first.inputs.results / "report.json")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
