"""Runs torchtitan's own trainer on CPU ranks, with models small enough for a test."""

import dataclasses
import sys
from types import SimpleNamespace

import torch
from torch.distributed.fsdp import FSDPModule


def stand_in_for_cuda():
    """torchtitan asks torch for the device once, when it is imported, and then for that device's memory."""
    torch._utils._get_available_device_type = lambda: "cpu"
    torch.cpu.get_device_name = lambda device: "CPU"
    torch.cpu.get_device_properties = lambda device: SimpleNamespace(total_memory=2**30)
    torch.cpu.memory_stats = lambda device: {}
    torch.cpu.reset_peak_memory_stats = torch.cpu.empty_cache = lambda: None
    # Only experts need these kernels, and they need Triton.
    sys.modules.setdefault("torchtitan.models.moe.kernels", SimpleNamespace(generate_permute_indices=None))


def reduce_with_plain_sums():
    """gloo cannot multiply while it sums."""
    set_factor = FSDPModule.set_gradient_divide_factor

    def set_factor_and_sum(module, factor):
        set_factor(module, factor)
        module.set_force_sum_reduction_for_comms(True)

    FSDPModule.set_gradient_divide_factor = set_factor_and_sum


def main():
    from torchtitan import train
    from torchtitan.models.llama3 import llama3_args

    train.dist_utils.set_pg_timeouts = lambda timeout, parallel_dims: None  # its barrier names a GPU
    small = {"dim": 32, "n_layers": 4, "n_heads": 4, "vocab_size": 64, "multiple_of": 16}
    llama3_args["tiny"] = dataclasses.replace(llama3_args["debugmodel"], **small)
    train.main(train.Trainer)


stand_in_for_cuda()
reduce_with_plain_sums()
if __name__ == "__main__":
    main()
