"""Caches for test starts, which may not write to the user's own."""

import os
from collections.abc import Mapping
from pathlib import Path

from seatrial.onboarding import mirrors

COMPILER_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH")
_MADE_ANEW = (
    *COMPILER_CACHES,
    *("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"),
    *("WANDB_CACHE_DIR", "WANDB_DATA_DIR"),
)
_OF_DOWNLOADS = (
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE"),
    *("TRANSFORMERS_CACHE", "TORCH_HOME"),
)
CACHE_VARIABLES = (*_MADE_ANEW, *_OF_DOWNLOADS, "XDG_CACHE_HOME")


def scratch_caches(folder: Path, given: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Make caches in `folder` that show what the user has downloaded.

    Return the variables that lead to them, and the user's own folders by those that mirror them.
    """
    general = Path(given.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    originals = {
        "XDG_CACHE_HOME": general,
        "HF_HOME": general / "huggingface",
        "TORCH_HOME": general / "torch",
    }
    originals |= {name: Path(given[name]) for name in _OF_DOWNLOADS if given.get(name)}
    folder.mkdir()
    for name in (*_MADE_ANEW, *originals):
        original = originals.get(name)
        if original is None or not os.path.isdir(original.expanduser()):  # noqa: PTH112 (never raises)
            (folder / name).mkdir()
        elif name in _OF_DOWNLOADS:
            mirrors.mirror_cache(original.expanduser().absolute(), folder / name)
        else:
            mirrors.mirror(original.expanduser().absolute(), folder / name)
    variables = {name: str(folder / name) for name in (*_MADE_ANEW, *originals)}
    return variables, {variables[name]: str(original) for name, original in originals.items()}
