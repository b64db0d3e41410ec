"""The kinds of float that checkpoints hold, by the names that safetensors gives them."""

import math
import struct
from functools import cache

TORCH_NAMES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
WIDTHS = dict.fromkeys(TORCH_NAMES, 1) | {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
"""In bytes."""
_INFINITY_BITS = {"F64": 0x7FF << 52, "F32": 0xFF << 23, "F16": 0x1F << 10, "BF16": 0xFF << 7}
_STRUCT_CODES = {"F64": "d", "F32": "f", "F16": "e"}


def _float8(kind: str, code: int) -> float:
    if kind == "F8_E8M0":  # a scale: an exponent with no sign and no fraction
        return math.nan if code == 0xFF else 2.0 ** (code - 127)
    if kind == "F8_E5M2":  # the upper half of a float16
        return float(struct.unpack("<e", bytes([0, code]))[0])
    has_one_zero = kind.endswith("FNUZ")
    if code == 0x80 if has_one_zero else code & 0x7F == 0x7F:
        return math.nan
    fraction_bits, bias = (3, 7) if "E4M3" in kind else (2, 15)
    exponent, fraction = divmod(code & 0x7F, 1 << fraction_bits)
    significand = fraction / (1 << fraction_bits) + bool(exponent)
    return math.ldexp(-significand if code & 0x80 else significand, max(exponent, 1) - bias - has_one_zero)


@cache
def _float8_values(kind: str) -> list[float]:
    return [_float8(kind, code) for code in range(256)]


def decode(data: bytes, kind: str) -> list[float]:
    """Return the values in a few bytes."""
    if WIDTHS[kind] == 1:
        return [_float8_values(kind)[code] for code in data]
    if kind == "BF16":  # the upper half of a float32
        data, kind = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2)), "F32"
    return [value for (value,) in struct.iter_unpack(f"<{_STRUCT_CODES[kind]}", data)]


def worst_value(data: bytes, kind: str) -> float:
    """Return NaN if any value is one, or else infinity if any is, or else 0. This is quick on many bytes."""
    if WIDTHS[kind] == 1:
        others = [
            (code, value) for code, value in enumerate(_float8_values(kind)) if not math.isfinite(value)
        ]
        return sum(abs(value) for code, value in others if code in data)
    import numpy as np  # the supervisor starts without it

    bits = np.frombuffer(data, f"<u{WIDTHS[kind]}")
    # As integers, the bits of a NaN are above those of infinity, and those of any number below.
    largest = (bits & bits.dtype.type((1 << (8 * WIDTHS[kind] - 1)) - 1)).max()
    if largest < _INFINITY_BITS[kind]:
        return 0
    return math.inf if largest == _INFINITY_BITS[kind] else math.nan
