"""Turning torch's dropout off, so that a twin which splits its batch otherwise can be compared exactly.

This changes the training, so only a further start loads it.
"""

from __future__ import annotations

from typing import Any

import torch

from . import wrapping

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


def _with_zero(name: str, keyword: str, place: int) -> None:
    """Make a function take 0 for the argument that has this keyword and this place."""
    original = getattr(torch.nn.functional, name)

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > place:
            return original(*arguments[:place], 0.0, *arguments[place + 1 :], **keywords)
        return original(*arguments, **{**keywords, keyword: 0.0})

    wrapping.replace(torch.nn.functional, name, seatrial_hook)


def turn_dropout_off() -> None:
    for name in _DROPOUTS:
        _with_zero(name, "p", 1)
    _with_zero("scaled_dot_product_attention", "dropout_p", 4)
