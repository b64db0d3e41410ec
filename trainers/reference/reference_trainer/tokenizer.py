"""The frozen frame tokenizer: the stem and first stage of a pretrained ResNet-18."""

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from reference_trainer.config import TOKENIZER_STRIDE, Pretrained

CHANNELS = 64
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(CHANNELS)
        self.conv2 = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x + self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x))))))


class Tokenizer(nn.Module):
    """Its attributes are named as the tensors in the published file are."""

    mean: Tensor
    std: Tensor

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.pool = patch // TOKENIZER_STRIDE
        self.conv1 = nn.Conv2d(3, CHANNELS, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(CHANNELS)
        self.layer1 = nn.Sequential(_Residual(), _Residual())
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD), persistent=False)
        self.requires_grad_(False).eval()

    def forward(self, frames: Tensor) -> Tensor:
        """uint8 (frame, y, x, 3) to (frame, token, channel), at the unit variance that the noise has."""
        x = ((frames - self.mean) / self.std).permute(0, 3, 1, 2)
        x = functional.max_pool2d(functional.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = functional.avg_pool2d(self.layer1(x), self.pool)
        return functional.layer_norm(x.flatten(2).transpose(1, 2), [CHANNELS])

    def load_pretrained(self, pretrained: Pretrained) -> str:
        path = hf_hub_download(pretrained.repo, pretrained.filename)
        with safe_open(path, "pt") as file:
            self.load_state_dict({name: file.get_tensor(name) for name in self.state_dict()})
        return path
