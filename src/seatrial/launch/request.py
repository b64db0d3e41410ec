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

    def resources(self) -> dict[str, str | int]:
        slurm = self.slurm
        optional = {
            "slurm_account": slurm.account,
            "slurm_partition": slurm.partition,
            "qos": slurm.qos,
            "constraint": slurm.constraint,
            "mem_mb": slurm.memory,
            "slurm_extra": shlex.join(self._options()),
        }
        return {name: value for name, value in optional.items() if value} | {
            "nodes": self.nodes,
            "tasks": self.nodes,
            "cpus_per_task": self.cpus_per_node,
            "runtime": self.minutes,
            # With this key the plugin runs our command once, outside srun. For one task it must be false.
            "mpi": "srun" if self.nodes > 1 else 0,
        }

    def sbatch_options(self) -> list[str]:
        """The same request, for `sbatch --test-only`."""
        slurm = self.slurm
        values = {
            "account": slurm.account,
            "partition": slurm.partition,
            "qos": slurm.qos,
            "constraint": slurm.constraint,
            "mem": slurm.memory,
            "nodes": self.nodes,
            "ntasks": self.nodes,
            "cpus-per-task": self.cpus_per_node,
            "time": self.minutes,
        }
        return [f"--{name}={value}" for name, value in values.items() if value] + self._options()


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
