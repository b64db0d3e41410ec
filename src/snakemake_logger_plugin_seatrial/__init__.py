"""`--logger seatrial`. Snakemake finds a plugin by the name of its package, so this one stands apart."""

from seatrial.workflow.logger import LogHandler, LogHandlerSettings

__all__ = ["LogHandler", "LogHandlerSettings"]
