"""The interface by which a part of the probe follows a training. `listeners.py` lists those parts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker


class Listener:
    """Records one kind of evidence. The tracker calls these methods one at a time, and only when it is safe.

    A listener that raises is dropped and leaves a `ListenerFailed` record, and the others go on.
    """

    name: ClassVar[str]

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker

    @classmethod
    def attach(cls, gate: Gate) -> None:
        """Wrap what else of torch's is needed, once in a process. A hook reports by `gate.tell_listener`."""

    def on_optimizer(self, optimizer: Any) -> None:
        """An optimizer has been made."""

    def on_batch(self, iterator: Any, batch: Any) -> None:
        """A DataLoader has given a batch."""

    def before_backward(self, losses: Any) -> None:
        """An outermost backward pass begins. `tracker.backwards` counts it already.

        `losses` is a tuple of what it starts from, without outputs whose memory a pipeline has freed.
        """

    def after_backward(self) -> None:
        """An outermost backward pass has ended."""

    def before_clipping(self) -> None:
        """The gradients are about to be clipped."""

    def before_update(self, update: int) -> None:
        """The first optimizer step of an update begins. Updates are counted from 1."""

    def before_step(self, optimizer: Any) -> None:
        """An optimizer is about to use the gradients."""

    def after_step(self, optimizer: Any) -> None:
        """An optimizer has stepped. Others may follow in the same update."""

    def on_save(self) -> None:
        """The trainer is saving, in its training thread. One checkpoint may take several calls."""

    def on_compile(self) -> None:
        """The trainer calls torch.compile. From now on a hook on a module may change the training."""

    def on_exit(self) -> None:
        """Python is shutting down."""
