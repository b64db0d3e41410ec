"""The cache's layout, and the variables that keep every tool inside it."""

import os
import sys
from pathlib import Path

from seatrial import owned
from seatrial.secrets import without_own_secrets

_FOLDERS = {
    "UV_CACHE_DIR": "uv",
    "UV_PYTHON_INSTALL_DIR": "uv-python",
    "UV_PYTHON_BIN_DIR": "uv-bin",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "uv-bin",
    "PIP_CACHE_DIR": "pip",
    "XDG_CACHE_HOME": "xdg",
    "HF_HOME": "huggingface",
    "HF_HUB_CACHE": "huggingface/hub",
    "HF_XET_CACHE": "huggingface/xet",
    "TORCH_HOME": "torch",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "CUDA_CACHE_PATH": "cuda",
    "MPLCONFIGDIR": "matplotlib",
    "WANDB_CACHE_DIR": "wandb",
    "WANDB_CONFIG_DIR": "wandb",
    "WANDB_DATA_DIR": "wandb",
    # Bytecode goes here too, and so stays out of the release tree.
    "PYTHONPYCACHEPREFIX": "bytecode",
}

_OWN_UV_CACHE = "uv-seatrial"

# What would lead the trainer to the user's other Python, or away from the staged hub cache.
_NOT_INHERITED = {
    *("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"),
    *("HF_TOKEN_PATH", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TRITON_CACHE_DIR"),
}


def hub_cache(cache: Path) -> Path:
    return cache / _FOLDERS["HF_HUB_CACHE"]


def bytecode_folder(cache: Path) -> Path:
    return cache / _FOLDERS["PYTHONPYCACHEPREFIX"]


def uv_cache(cache: Path) -> Path:
    """Return the cache with which uv builds: the usual one, unless a damaged package had it replaced."""
    replacement = cache / _OWN_UV_CACHE
    return replacement if owned.is_marked(replacement) else cache / _FOLDERS["UV_CACHE_DIR"]


def own_uv_cache(cache: Path) -> Path:
    """Return a cache of uv's from which Seatrial may delete. The usual one may be the user's."""
    if not owned.is_marked(uv_cache(cache)):
        owned.make_folder(cache / _OWN_UV_CACHE, mark_beside=True)
    return uv_cache(cache)


def token_file(cache: Path) -> Path:
    return cache / _FOLDERS["HF_HOME"] / "token"


def cache_variables(cache: Path) -> dict[str, str]:
    return {name: str(cache / folder) for name, folder in _FOLDERS.items()}


def point_tools_at(cache: Path) -> None:
    """Set this process's own variables, before the hub client is imported.

    It gets no HF_HOME of ours, which would hide the user's own login.
    """
    places = cache_variables(cache)
    os.environ.update({name: places[name] for name in ("HF_HUB_CACHE", "HF_XET_CACHE", "MPLCONFIGDIR")})
    os.environ.update(HF_HUB_OFFLINE="0", TRANSFORMERS_OFFLINE="0")


def create_caches(cache: Path) -> None:
    """Create the tools' folders. Only those from which Seatrial itself deletes are marked as its own."""
    for path in (uv_cache(cache), bytecode_folder(cache)):
        if owned.is_free(path):
            owned.make_folder(path, mark_beside=True)
    for folder in _FOLDERS.values():
        (cache / folder).mkdir(parents=True, exist_ok=True)


def users_variables() -> dict[str, str]:
    """Return the user's environment, as far as a trainer and its tools may have it."""
    return without_own_secrets(
        {name: text for name, text in os.environ.items() if name not in _NOT_INHERITED}
    )


def inherited() -> dict[str, str]:
    """Return the environment in which a trainer or a build starts: the user's, and what uv needs."""
    environment = users_variables()
    if "PIP_FIND_LINKS" in environment:
        environment.setdefault("UV_FIND_LINKS", ",".join(environment["PIP_FIND_LINKS"].split()))
    # Trainers may call uv and uvx, which came with Seatrial.
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    return environment
