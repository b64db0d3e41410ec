"""What a job asks Slurm for, in sbatch's terms and in the executor plugin's."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property

from seatrial.backends.base import Resources
from seatrial.config.site import Slurm

_PLUGIN_NAMES = {
    "account": "slurm_account",
    "partition": "slurm_partition",
    "qos": "qos",
    "constraint": "constraint",
    "mem": "mem_mb",
    "nodes": "nodes",
    "ntasks": "tasks",
    "cpus-per-task": "cpus_per_task",
    "time": "runtime",
}
_GPU_OPTION = re.compile(r"-G|--gres[= ](\S*,)?gpu|--\S*(gpu|tres-per)")
_GPU_COUNT_OPTION = re.compile(r"-G|--gres[= ](\S*,)?gpu|--gpus|--tres-per")


def extra_options(slurm: Slurm) -> list[list[str]]:
    """Return the options in `slurm.extra`, each with its value if that is a word of its own."""
    options: list[list[str]] = []
    for word in (word for text in slurm.extra for word in shlex.split(text)):
        if word.startswith("-") or not options:
            options.append([])
        options[-1].append(word)
    return options


@dataclass(frozen=True)
class JobOptions:
    slurm: Slurm
    wanted: Resources
    has_gres: bool
    """Whether the cluster hands out GPUs, or only nodes that have them."""

    @cached_property
    def _extra(self) -> list[list[str]]:
        options = extra_options(self.slurm)
        return [words for words in options if self.wanted.training or not _GPU_OPTION.match(" ".join(words))]

    @cached_property
    def _values(self) -> dict[str, str | int]:
        slurm, wanted = self.slurm, self.wanted
        cpu_partition = not wanted.training and slurm.cpu_partition
        values = {
            "account": slurm.account,
            "partition": cpu_partition or slurm.partition,
            "qos": None if cpu_partition else slurm.qos,
            "reservation": None if cpu_partition else slurm.reservation,
            "nodes": wanted.nodes,
            "ntasks": wanted.nodes,
            "cpus-per-task": wanted.cpus_per_node or None,
            "time": wanted.minutes,
            "exclude": ",".join(slurm.exclude) or None,
        }
        if wanted.training:
            values |= {"constraint": slurm.constraint, "mem": slurm.memory}
            values["nodelist"] = ",".join(slurm.nodelist) or None
        asked_already = any(_GPU_COUNT_OPTION.match(" ".join(words)) for words in self._extra)
        if wanted.gpus_per_node and self.has_gres and not asked_already:
            values["gpus-per-node"] = ":".join(filter(None, [slurm.gpu_type, str(wanted.gpus_per_node)]))
        return {name: value for name, value in values.items() if value is not None}

    @property
    def _switches(self) -> list[str]:
        whole = self.slurm.exclusive if self.wanted.training else False
        return ["--exclusive"] if whole or not self.wanted.cpus_per_node else []

    def for_sbatch(self) -> list[str]:
        extra = [word for words in self._extra for word in words]
        return [f"--{name}={value}" for name, value in self._values.items()] + self._switches + extra

    def beyond_the_plugin(self) -> str | None:
        """Name what the executor plugin would refuse, or silently change, in this request."""
        if self._extra:
            return "`slurm.extra`"
        if self._values.get("mem") == 0:
            return "`slurm.memory: 0`"
        return "a name with `-J` in it" if "-J" in str(self.for_plugin().get("slurm_extra")) else None

    def for_plugin(self) -> dict[str, str | int]:
        values = self._values.items()
        resources = {_PLUGIN_NAMES[name]: value for name, value in values if name in _PLUGIN_NAMES}
        # With this key the plugin leaves the number of tasks alone. For one task it must be false.
        resources["mpi"] = "srun" if self.wanted.nodes > 1 else 0
        others = [f"--{name}={value}" for name, value in values if name not in _PLUGIN_NAMES] + self._switches
        if others:
            resources["slurm_extra"] = shlex.join(others)
        return resources
