"""What the floating-point dtypes can hold."""

import math
import struct

from seatrial.probe.schema import Gradients

EPSILON = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
"""The largest share of a value that rounding takes."""
_FLOAT16_LIMIT, _FLOAT32_LIMIT = 65520, 3.4e38
"""From these on, a value rounds to infinity."""


def rounded(value: float, dtype: str) -> float:
    """Return the nearest value that float16, bfloat16 or else float32 can hold."""
    if dtype == "float16" and abs(value) < _FLOAT16_LIMIT:
        return float(struct.unpack("e", struct.pack("e", value))[0])
    if not math.isfinite(value) or abs(value) > _FLOAT32_LIMIT:
        return value
    (bits,) = struct.unpack("I", struct.pack("f", value))
    if dtype == "bfloat16":  # the upper 16 bits of a float32, with ties rounded to even
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", bits))[0])


def overflowed(gradients: Gradients) -> bool:
    return any(norm is not None and not math.isfinite(norm) for norm in gradients.norms)
