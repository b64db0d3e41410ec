"""The three experiments. Each is a module from latents to this rank's mean loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_trainer.block import Memory
from reference_trainer.config import Config, Objective
from reference_trainer.context_parallel import SequenceSplit
from reference_trainer.network import Network, Scene


class Noise(NamedTuple):
    values: Tensor
    """Shaped as the latents are."""
    time: Tensor
    """(batch, chunk, 1, 1), uniform from 0 to 1."""

    def added_to(self, clean: Tensor) -> Tensor:
        return torch.lerp(clean, self.values, self.time)

    def at_one_time(self) -> "Noise":
        return Noise(self.values, self.time[:, :1].expand_as(self.time))


def flow_matching(network: Network, clean: Tensor, scene: Scene, noise: Noise) -> Tensor:
    return functional.mse_loss(network(noise.added_to(clean), noise.time, scene), noise.values - clean)


class CausalStudent(nn.Module):
    """Diffusion forcing: each chunk has its own noise level and sees only the past."""

    def __init__(self, config: Config, split: SequenceSplit) -> None:
        super().__init__()
        self.student = Network(config, causal=True, split=split)

    def forward(self, clean: Tensor, scene: Scene, noise: Noise) -> Tensor:
        return flow_matching(self.student, clean, scene, noise)


class BidirectionalTeacher(nn.Module):
    def __init__(self, config: Config, split: SequenceSplit) -> None:
        super().__init__()
        self.teacher = Network(config, causal=False, split=split)

    def forward(self, clean: Tensor, scene: Scene, noise: Noise) -> Tensor:
        return flow_matching(self.teacher, clean, scene, noise.at_one_time())


class SelfForcing(nn.Module):
    """The student generates a video from its own past, and is drawn towards the teacher's repair of it.

    No trained teacher is published, so the teacher learns from the real clips in the same step.
    """

    def __init__(self, config: Config, split: SequenceSplit) -> None:
        super().__init__()
        self.student = Network(config, causal=True, split=split)
        self.teacher = Network(config, causal=False, split=split)

    def forward(self, clean: Tensor, scene: Scene, noise: Noise) -> Tensor:
        noise = noise.at_one_time()
        # Reversing the channels gives a starting point that is uncorrelated with the noise added below.
        generated = self.roll_out(noise.values.flip(-1), scene)
        with torch.no_grad():
            noisy = noise.added_to(generated)
            repaired = noisy - noise.time * self.teacher(noisy, noise.time, scene)
        return functional.mse_loss(generated, repaired) + flow_matching(self.teacher, clean, scene, noise)

    def roll_out(self, start: Tensor, scene: Scene) -> Tensor:
        """One denoising step for each chunk, after which the clean chunk goes into the memory."""
        memories = [Memory() for _ in self.student.blocks]
        time = start.new_ones(len(start), 1, 1, 1)
        chunks: list[Tensor] = []
        for pure_noise in start.chunk(start.shape[1], dim=1):
            if chunks:
                with torch.no_grad():
                    self.student(chunks[-1], 0 * time, scene, memories, keep=True)
            chunks.append(pure_noise - self.student(pure_noise, time, scene, memories))
        return torch.cat(chunks, dim=1)


def build(config: Config, split: SequenceSplit) -> nn.Module:
    kinds = {
        Objective.causal_student: CausalStudent,
        Objective.bidirectional_teacher: BidirectionalTeacher,
        Objective.self_forcing: SelfForcing,
    }
    return kinds[config.model.objective](config, split)
