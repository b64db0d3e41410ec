"""`--logger seatrial`. Snakemake finds a plugin by the name of its package, so this one stands apart."""

from seatrial.workflow.engine import LogHandler, LogHandlerSettings

__all__ = ["LogHandler", "LogHandlerSettings"]
