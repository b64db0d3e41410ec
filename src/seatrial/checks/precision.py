"""What the kinds of floating-point number can hold."""

import math
import struct

EPSILON = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
"""The largest share of a value that rounding takes."""


def rounded(value: float, kind: str) -> float:
    """Return a float32 value as it would be in another kind, rounded to the nearest."""
    if kind == "float16" and abs(value) < 65520:
        return float(struct.unpack("e", struct.pack("e", value))[0])
    if not math.isfinite(value) or abs(value) > 3.4e38:
        return value
    (bits,) = struct.unpack("I", struct.pack("f", value))
    if kind == "bfloat16":
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", bits))[0])
