"""The JSON files that Seatrial keeps: each carries a format version and is written atomically."""

import errno
import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from seatrial import owned
from seatrial.errors import InputError


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
    return path.read_bytes()  # on NFS, another host replaced the file while it was open


class Frozen(BaseModel):
    """A value that Seatrial made itself."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Record(Frozen):
    """A value that is stored as a file. A new field needs a default, so that older files still open."""

    format: int = 1

    def save(self, path: Path) -> None:
        if path.is_file() and not owned.is_ours(path) and self._is_stored_at(path):
            owned.adopt(path)
        owned.write(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def _is_stored_at(cls, path: Path) -> bool:
        """Tell whether a file with no mark is a record of this kind, as an earlier Seatrial wrote it."""
        stored = cls.cached(path)
        return stored is not None and "format" in json.loads(_read(path))

    @classmethod
    def migrate(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a file of an earlier format as the present format has them."""
        return data

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            data = json.loads(_read(path))
            found, known = data.get("format", 0), cls.model_fields["format"].default
            if found > known:
                raise InputError(f"{path} has format {found}; this Seatrial reads up to {known}. Upgrade it.")
            return cls.model_validate(data if found == known else cls.migrate(data) | {"format": known})
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        except (ValueError, AttributeError, TypeError, KeyError) as error:
            reason = " ".join(str(error).splitlines()[:3])
            raise InputError(f"{path} is damaged or not Seatrial's ({reason}). Restore or move it.") from None

    @classmethod
    def find(cls, path: Path) -> Self | None:
        return cls.load(path) if path.exists() else None

    @classmethod
    def cached(cls, path: Path) -> Self | None:
        """Like `find`, for a file that can be made again: a damaged one counts as absent."""
        try:
            return cls.find(path)
        except InputError:
            return None
