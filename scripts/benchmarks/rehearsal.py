"""Rehearsals on the CPU: planted faults, healthy shapes, agreement with real ranks, and their cost.

Arguments narrow it to some of its parts, or to cases given as TRAINER:NAME.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from huggingface_hub import hf_hub_download
from uv import find_uv_bin

from seatrial.plan.rehearsal import UPDATES
from tests.support.at_scale.cases import FAULTS, HEALTHY, Case
from tests.support.at_scale.stage import Stage, warm_stage
from tests.support.caches import torch_environment
from tests.support.project import ROOT
from tests.trainer.clips import write_clip

REFERENCE = ROOT / "trainers/reference"
WARM = ("transformers.trainer", "transformers.models.gpt2.modeling_gpt2", "reference_trainer.loop")
CLIPS = 32
SMALL = ("fits=2", "timeout=3")
"""With these, most faults show at three ranks, and a hang ends soon."""
LARGE = ("width=512", "batch=64")
"""With these, the model takes more time and memory than torch's own upkeep."""


def folder_for(root: Path, case: Case) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{str(case).replace(':', '-')}-", dir=root))


def faults(stage: Stage, root: Path, cases: list[Case]) -> None:
    found, cases = 0, [case for case in cases if case.causes]
    for case in cases:
        result = stage.rehearse(case, folder_for(root, case))
        found += result.cause in case.causes
        print(f"{'' if result.cause in case.causes else 'MISSED '}{case}: {result.line}", flush=True)
    print(f"planted faults that fail with a right cause: {found} of {len(cases)} (target: 90%)")


def healthy(stage: Stage, root: Path, cases: list[Case]) -> None:
    outcomes = Counter[str]()
    for case in (case for case in cases if not case.causes):
        result = stage.rehearse(case, folder_for(root, case))
        outcomes[result.outcome] += 1
        print(f"{'WRONG ' if result.outcome == 'fails' else ''}{case}: {result.line}", flush=True)
    print(f"healthy shapes said to fail: {outcomes['fails']} of {outcomes.total()} (target: none)")
    print(f"healthy shapes that are unknown: {outcomes['unknown']}")


def agreement(stage: Stage, root: Path, cases: list[Case]) -> None:
    counts = Counter[str]()
    for case in dict.fromkeys(at_a_small_shape(case) for case in cases if case.trainer != "reference"):
        outcome = stage.rehearse(case, folder_for(root, case), *SMALL).outcome
        real = "ok" if stage.run(case, folder_for(root, case), *SMALL) else "fails"
        counts["agree" if outcome == real else "are unknown" if outcome == "unknown" else "disagree"] += 1
        if outcome != real:
            print(f"{case}: {outcome} when rehearsed, {real} for real", flush=True)
    print("rehearsals against real runs:", ", ".join(f"{count} {word}" for word, count in counts.items()))


def at_a_small_shape(case: Case) -> Case:
    needs_an_even_world = case.pp > 1 or case.name in ("hybrid", "tensor_parallel", "compiles")
    return case._replace(world=4 if needs_an_even_world else 3)


def cost(stage: Stage, root: Path, _: list[Case]) -> None:
    """CPU seconds, since real ranks here also wait for each other's cores."""
    for case in (Case(trainer, "plain", 2) for trainer in ("ddp", "fsdp2", "huggingface")):
        stage.rehearse(case, folder_for(root, case), *LARGE)
        faked = stage.last
        stage.run(case, folder_for(root, case), *LARGE, steps=UPDATES)
        seconds, real_seconds = (max(each.cpu_seconds for each in ranks) for ranks in (faked, stage.last))
        peak, real_peak = (max(each.peak_kb for each in ranks) for ranks in (faked, stage.last))
        whole = (seconds + stage.start_up_seconds) / (real_seconds + stage.start_up_seconds)
        print(
            f"{case.trainer}: a rehearsed rank takes {seconds / real_seconds:.2f}x a real one's time, "
            f"or {whole:.2f}x with the imports (target: 1.5x), and {peak / real_peak:.2f}x its peak RAM"
        )


def prepare_reference(root: Path, python: str) -> list[str]:
    """Give the reference trainer its packages, its tokenizer and its clips. Return its command."""
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", python, "--target", root / "packages"]
    subprocess.run([*install, "av", "hydra-core", "--constraint", REFERENCE / "requirements.txt"], check=True)
    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", cache_dir=root / "hf/hub")
    write_clip(root / "data", 0)
    for file in [path for path in (root / "data").rglob("*") if path.is_file()]:
        for number in range(1, CLIPS):
            shutil.copy(file, file.with_stem(f"copy{number}"))
    words = ["job.name=rehearsal", "trainer.device=cpu", f"dataloader_train.data_root={root / 'data'}"]
    return [str(REFERENCE / "reference_trainer/train.py"), "trainer.max_iter=10", *words]


def main() -> None:
    known = {part.__name__: part for part in (faults, healthy, agreement, cost)}
    parts = [known[word] for word in sys.argv[1:] if word in known] or known.values()
    wanted = tuple(word for word in sys.argv[1:] if word not in known) or ("",)
    cases = [case for case in FAULTS + HEALTHY if str(case).startswith(wanted)]
    python = os.environ.get("SEATRIAL_TEST_PYTHON") or str(torch_environment())
    root = Path(tempfile.mkdtemp(prefix="rehearsal-"))
    reference = prepare_reference(root, python)
    with warm_stage(python, root, WARM, [REFERENCE, root / "packages"]) as stage:
        stage.reference = reference
        for part in parts:
            part(stage, root, cases)
    print(f"The ranks' logs are in {root}.")


if __name__ == "__main__":
    main()
