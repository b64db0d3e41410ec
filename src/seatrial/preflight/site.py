"""Whether the trainer's environment and container suit the nodes."""

from collections.abc import Iterator

from seatrial.findings import Finding
from seatrial.inputs.environment.packages import cuda_of
from seatrial.inputs.inventory import Inputs
from seatrial.plan.machine import driver_needed
from seatrial.plan.matrix import Plan


def driver(inputs: Inputs) -> Iterator[Finding]:
    plan = inputs.plan
    cuda = cuda_of(inputs.environment.packages) if inputs.environment and plan.device == "gpu" else None
    # An image may bring NVIDIA's compatibility libraries.
    if cuda is None or plan.settings.site.container:
        return
    if needed := driver_needed(cuda, plan.driver):
        fits = plan.recipe.environment.older_cuda and inputs.trainer.is_ours
        remedy = (
            "Run `seatrial update` to stage a build that fits" if fits else "Use a build for an older CUDA"
        )
        yield Finding(
            f"The trainer's packages are built for CUDA {cuda}, which needs driver {needed}, "
            f"and the nodes have {plan.driver}. {remedy}. "
            f"With NVIDIA's compatibility libraries, set `site.driver: {needed}`."
        )
    elif plan.driver is None and cuda >= 13:
        advice = "`seatrial doctor --on-nodes` finds the nodes' driver."
        yield Finding(f"The trainer's packages need driver 580 or newer. {advice}", blocks=False)


def mounts(plan: Plan) -> Iterator[Finding]:
    if plan.settings.site.container:
        for key, folder in (plan.settings.written_folders | {"release_dir": plan.release_dir}).items():
            if set(',:"') & set(str(folder)):
                yield Finding(f'`{key}`: a container cannot mount {folder}. Use a path with no , : or ".')
