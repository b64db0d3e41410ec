"""A tensor subclass, for the trainers beside this file."""

import torch
from torch.utils._pytree import tree_map_only


class Wrapper(torch.Tensor):
    """Keeps its values in another tensor, as the weights of float8 training do."""

    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        result = function(*tree_map_only(cls, lambda each: each.inner, arguments), **(keywords or {}))
        return cls(result) if function is torch.ops.aten.detach.default else result
