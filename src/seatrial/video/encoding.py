"""What is to be done with one video. This module does not import the codec library."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from seatrial.config.encoding import DEFAULT_CRF, DEFAULT_GOP, DEFAULT_PRESET


class Encoding(NamedTuple):
    action: Literal["check", "cut", "transcode", "edges"] = "transcode"
    """`check` only decodes. `cut` gives a span a file of its own, without loss. `transcode` encodes, unless
    the file is already as asked. `edges` encodes an edge map."""
    gop: int = DEFAULT_GOP
    crf: int = DEFAULT_CRF
    """0 is lossless."""
    preset: str = DEFAULT_PRESET
    exact: bool = False
    """Whether the values are measurements, such as depth, which no codec may change."""
    fps: float = 0
    """The frame rate that the dataset states, or 0. Frames near their due times are put exactly on them."""

    @property
    def is_lossy(self) -> bool:
        return self.action == "transcode" and self.crf > 0

    def for_path(self, path: str, lossless: Iterable[str]) -> "Encoding":
        """Return this encoding, made lossless if the path holds one of the words in `lossless`."""
        return self._replace(crf=0) if any(word.lower() in path.lower() for word in lossless) else self
