"""One start of a rehearsed rank, with the account that the faked world has left of it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from seatrial.files import refresh
from seatrial.probe.rehearsal.schema import ACCOUNT_FILE, Account
from seatrial.runs.rehearsals import RankStart


@cache
def _reader() -> TypeAdapter[Account]:
    return TypeAdapter(Account)


def account_in(folder: Path) -> Account | None:
    """Return the account of the process that did the rank's work. Wrappers and helpers may leave one too."""
    refresh(folder)
    accounts = []
    for path in sorted(folder.glob(ACCOUNT_FILE.format(process="*"))):
        try:
            accounts.append(_reader().validate_json(path.read_bytes()))
        except (OSError, ValidationError):
            return None
    return max(accounts, key=lambda each: (each.backwards, each.joined, bool(each.error)), default=None)


@dataclass(frozen=True, eq=False)
class Rank:
    start: RankStart
    folder: Path
    account: Account

    @property
    def number(self) -> int:
        return self.start.rank

    @property
    def has_crashed(self) -> bool:
        return self.account.ending == "exited" and self.start.ending == "crashed"

    @property
    def has_finished(self) -> bool:
        """Whether the trainer ended by itself, with no error."""
        return self.account.ending == "exited" and self.start.ending == "exited"

    @property
    def is_sound(self) -> bool:
        """Whether it went on until it ended by itself, or was ended for having shown enough."""
        if self.account.ending == "exited":
            return self.start.ending in ("exited", "trained")
        return self.account.ending == "trained"

    @cached_property
    def sequences(self) -> dict[str, list[int]]:
        """For each of its groups, the places of that group's collectives in `account.calls`."""
        found = defaultdict(list)
        for index, call in enumerate(self.account.calls):
            if call.group:
                found[call.group].append(index)
        return {group: found[group] for group in self.account.groups}

    @property
    def bytes_per_step(self) -> int | None:
        """What it communicated between its last two updates."""
        last = self.account.updates - 1
        return sum(call.size for call in self.account.calls if call.updates == last) if last > 0 else None
