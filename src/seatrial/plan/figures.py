"""The work in one step, as a recipe states it, and the share of a GPU's peak that a run reaches."""

import re

from seatrial.plan.command import Derived, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.templates import render_number

# Dense bf16 TFLOP/s, by NVML's whole name: a MIG slice, a mix of models or an unlisted variant has no peak.
_PEAKS = {
    r"H100 80GB HBM3|H100[- ]SXM5?([- ]80GB)?|H200|GH200( \d+GB?)?( HBM3e?)?": 989.4,
    r"H[12]00 NVL": 835.5,
    r"H100 PCIe": 756.0,
    r"A100([- ](SXM4|PCIe|[48]0GB))*": 312.0,
    r"B200": 2250.0,
}


def peak_flops(gpu_model: str | None) -> float | None:
    for names, peak in _PEAKS.items():
        if re.fullmatch(f"(NVIDIA )?({names})", gpu_model or "", re.IGNORECASE):
            return peak * 1e12
    return None


def recipe_figures(plan: Plan, run: Run) -> dict[str, float]:
    """Return `flops_per_step` and `samples_per_step`, as far as the recipe gives them."""
    templates = plan.recipe.experiments[run.experiment].model_dump(
        include={"flops_per_step", "samples_per_step"}, exclude_none=True
    )
    context = run_context(plan, run, Derived.for_display(plan, run)) if templates else {}
    return {name: figure for name, text in templates.items() if (figure := render_number(text, context))}
