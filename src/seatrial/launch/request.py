"""What a job asks Slurm for, in the executor plugin's terms and in sbatch's."""

import shlex
from dataclasses import dataclass

from seatrial.config.site import Slurm
from seatrial.plan.matrix import Plan, Run


@dataclass(frozen=True)
class Request:
    slurm: Slurm
    nodes: int
    cpus_per_node: int
    gpus_per_node: int
    minutes: int

    def _options(self) -> list[str]:
        """Those for which the plugin has no resource that works on several nodes."""
        slurm = self.slurm
        gpus = ":".join(filter(None, [slurm.gpu_type, str(self.gpus_per_node)]))
        values = {
            "gpus-per-node": self.gpus_per_node and gpus,
            "reservation": slurm.reservation,
            "nodelist": ",".join(slurm.nodelist),
            "exclude": ",".join(slurm.exclude),
        }
        extra = [word for option in slurm.extra for word in shlex.split(option)]
        return [f"--{name}={value}" for name, value in values.items() if value] + extra

    def _named(self) -> list[tuple[str, str, str | int]]:
        """Each setting that both have: the plugin's name for it, sbatch's, and its value."""
        settings = [
            ("slurm_account", "account", self.slurm.account),
            ("slurm_partition", "partition", self.slurm.partition),
            ("qos", "qos", self.slurm.qos),
            ("constraint", "constraint", self.slurm.constraint),
            ("mem_mb", "mem", self.slurm.memory),
            ("nodes", "nodes", self.nodes),
            ("tasks", "ntasks", self.nodes),
            ("cpus_per_task", "cpus-per-task", self.cpus_per_node),
            ("runtime", "time", self.minutes),
        ]
        return [(resource, option, value) for resource, option, value in settings if value]

    def resources(self) -> dict[str, str | int]:
        resources = {resource: value for resource, _, value in self._named()}
        # With this key the plugin runs our command once, outside srun. For one task it must be false.
        resources["mpi"] = "srun" if self.nodes > 1 else 0
        if options := self._options():
            resources["slurm_extra"] = shlex.join(options)
        return resources

    def sbatch_options(self) -> list[str]:
        """The same request, for `sbatch --test-only`."""
        return [f"--{option}={value}" for _, option, value in self._named()] + self._options()


def training_request(plan: Plan, run: Run) -> Request:
    slurm, shape = plan.settings.slurm or Slurm(), run.shape
    cpus_per_gpu = slurm.cpus_per_gpu or (plan.recipe.cpus_per_gpu if plan.device == "gpu" else 1)
    return Request(
        slurm=slurm,
        nodes=shape.nodes,
        cpus_per_node=slurm.cpus_per_task or cpus_per_gpu * shape.gpus_per_node,
        gpus_per_node=shape.gpus_per_node if plan.device == "gpu" else 0,
        minutes=plan.minutes,
    )


def transcoding_request(plan: Plan) -> Request:
    given = plan.settings.slurm or Slurm()
    slurm = Slurm(
        account=given.account,
        partition=given.cpu_partition or given.partition,
        exclude=given.exclude,
        poll_seconds=given.poll_seconds,
    )
    if not given.cpu_partition:
        slurm = slurm.model_copy(update={"qos": given.qos})
    return Request(
        slurm, nodes=1, cpus_per_node=given.transcode_cpus, gpus_per_node=0, minutes=given.transcode_time
    )
