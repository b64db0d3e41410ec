"""Planted bugs and healthy variants, each through the supervisor and the checks.

With a GPU the ranks share it over NCCL. SEATRIAL_TEST_PYTHON names an interpreter with another torch or
other frameworks. Arguments narrow it to those trainers, or to cases given as TRAINER:CASE.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from seatrial.plan.machine import local_gpus
from tests.support.caches import torch_environment
from tests.support.planted.cases import REFERENCE, expected
from tests.support.planted_project import first_causes, planted, planted_reference

OWN_PYTHON = os.environ.get("SEATRIAL_TEST_PYTHON")
TRAINERS = ("reference", "huggingface", "lit", "plain")


class Case(NamedTuple):
    trainer: str
    name: str
    cause: str | None


def cases_of(word: str) -> list[Case]:
    trainer, _, only = word.partition(":")
    causes = (
        {name: each[0] for name, each in REFERENCE.items()} if trainer == "reference" else expected(trainer)
    )
    return [Case(trainer, name, cause) for name, cause in causes.items() if only in ("", name)]


def cause_found(case: Case, root: Path, python: str) -> str | None:
    folder = root / f"{case.trainer}-{case.name}" / "work"
    config = {
        # One shape is enough to show any other bug.
        "gpus": [1, 2] if case.cause in (None, "gradient_mismatch") else [2],
        "cache_dir": str(root / "cache"),
        "share_gpu": bool(local_gpus()),
        "checks": {"resume": {"shapes": "all"}, "gradients": {"same_batch": case.trainer == "reference"}},
    }
    if case.trainer == "reference":
        site = {"environment": str(Path(python).parents[1])} if OWN_PYTHON else None
        project = planted_reference(folder, case.name, site=site, dataset={"audit": False}, **config)
    else:
        project = planted(folder, case.trainer, [case.name], python, **config)
    # The lock on a GPU is kept in TMPDIR, so with one each the cases do not wait for each other.
    project.variables["TMPDIR"] = str(folder.parent)
    project.validate()
    (found,) = first_causes(project).values()
    largest = project.report()["runs"][-1]
    doubts = [f"{each['name']} {each['status']}" for each in largest["checks"] if each["status"] != "pass"]
    remark = f" ({', '.join(doubts)})" if doubts and not found else ""
    print(
        f"{'' if found == case.cause else 'WRONG '}{case.trainer} {case.name}: {found or 'PASS'}{remark}",
        flush=True,
    )
    return found


def main() -> None:
    cases = [case for word in sys.argv[1:] or TRAINERS for case in cases_of(word)]
    python, root = OWN_PYTHON or str(torch_environment()), Path(tempfile.mkdtemp(prefix="bugs-"))
    with ThreadPoolExecutor(max((os.cpu_count() or 1) * 5 // 8, 1)) as pool:
        found = dict(zip(cases, pool.map(lambda case: cause_found(case, root, python), cases), strict=True))
    bugs, healthy = [case for case in cases if case.cause], [case for case in cases if not case.cause]
    right = sum(found[case] == case.cause for case in bugs)
    alarms = sum(bool(found[case]) for case in healthy)
    print(f"planted bugs that FAIL with the right cause: {right} of {len(bugs)} (target: 95%)")
    print(f"false alarms: {alarms} of {len(healthy)} healthy variants (target: none)")
    print(f"The working folders are in {root}.")


if __name__ == "__main__":
    main()
