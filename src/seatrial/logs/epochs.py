"""One count of steps for the whole run, from lines that count within an epoch."""

_MOST_STEPS = 10**9
"""A larger count is a misread number."""


class EpochCounter:
    """Each method returns the step in the whole run, or None, and the step after which its epoch began."""

    def __init__(self, first_epoch: int | None, steps_per_epoch: int | None) -> None:
        self._first_epoch, self._steps_per_epoch = first_epoch, steps_per_epoch
        self._longest_epoch = self._epoch_start = self._last_batch = 0
        self._last_epoch: int | None = None
        self._last_length: int | None = None

    def by_index(self, epoch: int | None, itr: int | None, batches: int | None) -> tuple[int | None, int]:
        """Count by an epoch and an index that starts at 0 in each."""
        first = 1 if self._first_epoch is None else self._first_epoch
        if epoch is None or itr is None or not 0 < (epoch - first + 1) * (itr + 1) < _MOST_STEPS:
            return None, 0
        self._longest_epoch = max(self._longest_epoch, itr + 1, batches or 0)
        start = (epoch - first) * (self._steps_per_epoch or self._longest_epoch)
        return start + itr + 1, start

    def by_batch(self, epoch: int | None, batch: int | None, batches: int | None) -> tuple[int | None, int]:
        """Count by a number that may run on through the epochs, or start again in each."""
        if batch is None or batch >= _MOST_STEPS:
            return None, 0
        # Lightning's bar gives the last epoch only the length that `max_steps` leaves it.
        self._longest_epoch = max(self._longest_epoch, batches or 0)
        length = self._steps_per_epoch or (self._longest_epoch if batches else None)
        if epoch is None or self._first_epoch is None or not length:
            return self._by_adding_epochs(epoch, batch, batches)
        start = (epoch - self._first_epoch) * length
        return (start + batch, start) if 0 <= start < _MOST_STEPS else (None, 0)

    def _by_adding_epochs(self, epoch: int | None, batch: int, batches: int | None) -> tuple[int | None, int]:
        """Add the last batch number to the count whenever the numbers start again."""
        epochs_passed = 0 if epoch is None or self._last_epoch is None else epoch - self._last_epoch
        if epochs_passed == -1:
            return None, 0  # a rank whose line comes late
        # Lines of several ranks can be a little out of order, which is no new epoch.
        wrapped_around = self._last_batch == self._last_length and batch * 2 < self._last_batch
        if epochs_passed < 0:
            self._epoch_start = 0
        elif wrapped_around or (epochs_passed and batch <= self._last_batch):
            self._epoch_start += self._last_batch
        if epoch is not None:
            self._last_epoch = epoch
        self._last_batch, self._last_length = batch, batches
        return self._epoch_start + batch, self._epoch_start
