"""One count of steps for the whole run, from lines that count within an epoch."""

_LARGEST = 10**9


class EpochCounter:
    """Each method returns the step, and the step after which its epoch began. None is not counted."""

    def __init__(self, first_epoch: int | None, length: int | None) -> None:
        self._first, self._length = first_epoch, length
        self._longest = self._before = self._batch = 0
        self._epoch: int | None = None
        self._batches: int | None = None

    def by_index(self, epoch: int | None, itr: int | None, batches: int | None) -> tuple[int | None, int]:
        """Count by an epoch and an index that starts at 0 in each."""
        first = 1 if self._first is None else self._first
        if epoch is None or itr is None or not 0 < (epoch - first + 1) * (itr + 1) < _LARGEST:
            return None, 0
        self._longest = max(self._longest, itr + 1, batches or 0)
        before = (epoch - first) * (self._length or self._longest)
        return before + itr + 1, before

    def by_batch(self, epoch: int | None, batch: int | None, batches: int | None) -> tuple[int | None, int]:
        """Count by a number that may run on through the epochs, or start again in each."""
        if batch is None or batch >= _LARGEST:
            return None, 0
        # Lightning's bar gives the last epoch only the length that `max_steps` leaves it.
        self._longest = max(self._longest, batches or 0)
        length = self._length or (batches and self._longest)
        if epoch is not None and self._first is not None and length:
            before = (epoch - self._first) * length
            return (before + batch, before) if 0 <= before < _LARGEST else (None, 0)
        passed = 0 if epoch is None or self._epoch is None else epoch - self._epoch
        if passed == -1:
            return None, 0  # a rank whose line comes late
        # Lines of several ranks can be a little out of order, which is no new epoch.
        ran_out = self._batch == self._batches and batch * 2 < self._batch
        if passed < 0:
            self._before = 0
        elif ran_out or (passed and batch <= self._batch):
            self._before += self._batch
        self._epoch, self._batch, self._batches = self._epoch if epoch is None else epoch, batch, batches
        return self._before + batch, self._before
