"""What a job asks Slurm for, in the executor plugin's terms and in sbatch's."""

import shlex

from seatrial.backends.base import Resources
from seatrial.config.site import Slurm

_PLUGIN_NAMES = {
    **{"account": "slurm_account", "partition": "slurm_partition", "qos": "qos", "constraint": "constraint"},
    **{
        "mem": "mem_mb",
        "nodes": "nodes",
        "ntasks": "tasks",
        "cpus-per-task": "cpus_per_task",
        "time": "runtime",
    },
}


def _settings(slurm: Slurm, wanted: Resources) -> dict[str, str | int]:
    """Return the value of each sbatch option that the job sets."""
    values = {
        "account": slurm.account,
        "partition": slurm.partition if wanted.training else slurm.cpu_partition or slurm.partition,
        "qos": slurm.qos if wanted.training or not slurm.cpu_partition else None,
        "nodes": wanted.nodes,
        "ntasks": wanted.nodes,
        "cpus-per-task": wanted.cpus_per_node,
        "time": wanted.minutes,
        "exclude": ",".join(slurm.exclude),
    }
    if wanted.training:
        gpus = ":".join(filter(None, [slurm.gpu_type, str(wanted.gpus_per_node)]))
        values |= {"constraint": slurm.constraint, "mem": slurm.memory, "reservation": slurm.reservation}
        values |= {"gpus-per-node": wanted.gpus_per_node and gpus, "nodelist": ",".join(slurm.nodelist)}
    return {name: value for name, value in values.items() if value}


def _extra(slurm: Slurm, wanted: Resources) -> list[str]:
    return [word for option in slurm.extra for word in shlex.split(option) if wanted.training]


def sbatch_options(slurm: Slurm, wanted: Resources) -> list[str]:
    return [f"--{name}={value}" for name, value in _settings(slurm, wanted).items()] + _extra(slurm, wanted)


def plugin_resources(slurm: Slurm, wanted: Resources) -> dict[str, str | int]:
    settings = _settings(slurm, wanted)
    resources = {_PLUGIN_NAMES[name]: value for name, value in settings.items() if name in _PLUGIN_NAMES}
    # With this key the plugin runs our command once, outside srun. For one task it must be false.
    resources["mpi"] = "srun" if wanted.nodes > 1 else 0
    others = [f"--{name}={value}" for name, value in settings.items() if name not in _PLUGIN_NAMES]
    if others := others + _extra(slurm, wanted):
        resources["slurm_extra"] = shlex.join(others)
    return resources
