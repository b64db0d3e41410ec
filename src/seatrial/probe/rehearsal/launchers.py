"""Starting one rank where the trainer's launcher would start many."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from .schema import Options


def stand_by() -> NoReturn:
    """Wait to be ended. A launcher that is not torch's has started this process as another rank."""
    while True:
        signal.pause()


def rank_variables(options: Options) -> dict[str, str]:
    """Return what torchrun tells a rank of its place."""
    numbers = {
        "RANK": options.rank,
        "ROLE_RANK": options.rank,
        "LOCAL_RANK": options.local_rank,
        "GROUP_RANK": options.node_rank,
        "WORLD_SIZE": options.world,
        "ROLE_WORLD_SIZE": options.world,
        "LOCAL_WORLD_SIZE": options.ranks_per_node,
        "GROUP_WORLD_SIZE": options.world // options.ranks_per_node,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    return {name: str(number) for name, number in numbers.items()}


def replace_agent(api: ModuleType, options: Options) -> None:
    """Make torchrun, and all that builds on it such as `accelerate launch`, become the rehearsed rank."""

    def seatrial_hook(
        config: Any, entrypoint: Callable[..., Any] | str, arguments: list[Any], **_: Any
    ) -> Any:
        port = config.rdzv_endpoint.rpartition(":")[2]
        os.environ.update(
            rank_variables(options),
            ROLE_NAME=config.role,
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=port if port.isdecimal() else "29500",
            TORCHELASTIC_RUN_ID=config.run_id or "none",
        )
        if callable(entrypoint):
            return {options.rank: entrypoint(*arguments)}
        words = [str(word).replace("${local_rank}", str(options.local_rank)) for word in arguments]
        os.execvp(entrypoint, [entrypoint, *words])

    api.launch_agent = seatrial_hook  # type: ignore[attr-defined]
