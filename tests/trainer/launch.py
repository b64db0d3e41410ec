"""Starting the reference trainer as the pipeline does, and reading its log."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

TREE = Path(__file__).parents[2] / "trainers" / "reference"
EXPERIMENTS = ["causal_student", "bidirectional_teacher", "self_forcing"]
TWO_SAMPLES = "dataloader_train.batch_size=2"
PREFIX = r"^\[\d\d-\d\d \d\d:\d\d:\d\d\|INFO\|[\w/]+\.py:\d+:\w+\] "
_STEP = PREFIX + r"(?:Iteration )?(\d+) ?: .* Loss: (\S+) .*Grad norm: (\S+)$"


def curve(stdout):
    """Each logged step's loss and gradient norm."""
    return {int(step): (float(loss), float(norm)) for step, loss, norm in re.findall(_STEP, stdout, re.M)}


@dataclass
class Trainer:
    python: Path
    environment: dict
    data: Path

    def checkpoints(self, name):
        return Path(self.environment["IMAGINAIRE_OUTPUT_ROOT"], "reference", name, "checkpoints")

    def start(self, *arguments):
        pipe = subprocess.PIPE
        command = [self.python, *arguments]
        return subprocess.Popen(command, cwd=TREE, env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def run(self, *arguments):
        with self.start(*arguments) as process:
            try:
                stdout, stderr = process.communicate(timeout=300)
            finally:
                # torchrun passes SIGTERM on to its ranks; SIGKILL would orphan them.
                process.terminate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def torchrun(self, name, *overrides, experiment="causal_student", steps=4, ranks=1, fsdp=1, cp=1):
        return [
            *("-m", "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1"),
            *(f"--nproc_per_node={ranks}", "-m", "reference_trainer.train"),
            f"experiment={experiment}",
            f"job.name={name}",
            "job.wandb_mode=disabled",
            "trainer.device=cpu",
            f"trainer.max_iter={steps}",
            f"model.config.fsdp_shard_size={fsdp}",
            f"model_parallel.context_parallel_size={cp}",
            f"dataloader_train.data_root={self.data}",
            "dataloader_train.repeat_factor=200",
            *overrides,
        ]

    def train(self, name, *overrides, exits=0, **shape):
        result = self.run(*self.torchrun(name, *overrides, **shape))
        assert result.returncode == exits, result.stdout + result.stderr
        return result
