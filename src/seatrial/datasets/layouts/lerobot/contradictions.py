"""Whether stored statistics can be those of the rows or pixels that were measured."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seatrial.datasets.layouts.lerobot.metadata import Json
from seatrial.datasets.layouts.lerobot.pixels import Pixels
from seatrial.datasets.layouts.lerobot.tables import Values

ROUNDING_SHARE = 0.005
"""Of a joint's largest value: lerobot squares in float32, which costs the std about this much."""
LEAST_DIFFERENCE = 1e-4
"""In the joint's own unit, for statistics that were written with few decimals."""
CLOSE_SHARE = 0.1
"""Of the std or the range. Statistics that are closer to the truth than this normalise as well as it does."""
MOST_BEYOND_QUANTILES = 0.1
"""The share of rows that may lie clearly outside q01 to q99, where 0.02 should."""
FAR_FACTOR, ABSURD_FACTOR = 2, 10
"""Statistics are gravely wrong if they misjudge most joints by the first factor, or one by the second."""

PIXEL_MEAN_DIFFERENCE = 0.06
PIXEL_STD_DIFFERENCE = 0.02
"""From 0 to 1. Compression and colour conversion, which follow the measuring, stay well within these."""
PIXEL_STD_FACTOR = 1.5
STANDARD_ERRORS = 4
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
"""These are stored on purpose, for an encoder that was trained with them."""
CHANNELS = ("red", "green", "blue")


class Contradiction(NamedTuple):
    detail: str
    is_grave: bool = False


def with_rows(
    stored: Json, true: Mapping[str, Values], names: list[str], sample: Values | None = None
) -> Contradiction | None:
    """Compare the measures that `stored` has. `sample` has rows by which to judge its quantiles."""
    stated = _arrays(stored, len(names))
    noise = ROUNDING_SHARE * np.maximum(abs(true["min"]), abs(true["max"])) + LEAST_DIFFERENCE
    moves = true["std"] > noise
    # A joint that stands still may be given a wider scale on purpose.
    judged = moves | (stated.get("std", noise) <= noise)
    for measure, wrong in _wrong_measures(stated, true, noise):
        if (wrong := wrong & judged).any():
            joint = int(wrong.argmax())
            said, found = stated[measure][joint], true[measure][joint]
            detail = f"the {measure} of {names[joint]} is given as {said:.4g}, and the rows have {found:.4g}"
            return Contradiction(detail, _is_grave(stated, true, moves))
    if sample is None or not len(sample) or not {"q01", "q99"} <= stated.keys():
        return None
    return _with_quantiles(stated, true, sample, np.where(judged, noise, np.inf), names)


def _arrays(stored: Json, width: int) -> dict[str, Values]:
    """Return the measures that have a number for each joint. Other checks report the rest."""
    arrays = {}
    for measure in ("min", "max", "mean", "std", "q01", "q99"):
        try:
            arrays[measure] = np.array(stored[measure], float).reshape(width)
        except (LookupError, TypeError, ValueError):
            continue
    return arrays


def _wrong_measures(
    stated: Mapping[str, Values], true: Mapping[str, Values], noise: Values
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    # Some writers divide the variance by one less than the count.
    allowed = (CLOSE_SHARE + 1 / true["count"]) * true["std"] + noise
    for measure in ("std", "mean"):
        if measure in stated:
            yield measure, abs(stated[measure] - true[measure]) > allowed
    extent = true["max"] - true["min"]
    for measure, outwards in (("min", -1), ("max", 1)):
        if measure in stated:
            # Wider bounds, such as the joint's limits, do no harm until they squeeze its real range.
            room = outwards * (stated[measure] - true[measure])
            yield measure, (room < -CLOSE_SHARE * extent - noise) | (room > FAR_FACTOR * extent + noise)


def _is_grave(stated: Mapping[str, Values], true: Mapping[str, Values], moves: NDArray[np.bool_]) -> bool:
    if not (moves.any() and {"mean", "std"} <= stated.keys()):
        return False
    said, found = stated["std"][moves], true["std"][moves]
    with np.errstate(divide="ignore"):
        scale = np.maximum(said / found, found / said)
    factor = np.maximum(scale, 1 + abs(stated["mean"] - true["mean"])[moves] / found)
    return bool(np.mean(factor > FAR_FACTOR) > 0.5 or factor.max() > ABSURD_FACTOR)


def _with_quantiles(
    stated: Mapping[str, Values], true: Mapping[str, Values], sample: Values, noise: Values, names: list[str]
) -> Contradiction | None:
    """Quantiles anywhere out to the min and max are accepted: lerobot merges them into such bounds."""
    low, high = stated["q01"], stated["q99"]
    margin = CLOSE_SHARE * abs(high - low) + noise
    beyond = ((sample < low - margin) | (sample > high + margin)).mean(axis=0)
    wrong = (beyond > MOST_BEYOND_QUANTILES) | (low < true["min"] - margin) | (high > true["max"] + margin)
    if not wrong.any():
        return None
    joint = int(wrong.argmax())
    found = "{:.4g} and {:.4g}".format(*np.quantile(sample[:, joint], [0.01, 0.99]))
    said = f"{low[joint]:.4g} and {high[joint]:.4g}"
    return Contradiction(
        f"the quantiles q01 and q99 of {names[joint]} are given as {said}, and the rows have {found}"
    )


def with_pixels(stored: Json, pixels: Pixels) -> Contradiction | None:
    """Compare a camera's mean and std, which a grey camera may give once for all channels."""
    stated = _arrays(stored, len(CHANNELS)) or _arrays(stored, 1)
    if not {"mean", "std"} <= stated.keys():
        return None
    if all(np.allclose(stated[measure], usual, atol=1e-3) for measure, usual in IMAGENET.items()):
        return None
    true, chance = _arrays(pixels.statistics, len(CHANNELS)), STANDARD_ERRORS * pixels.uncertainty
    smaller, larger = np.minimum(stated["std"], true["std"]), np.maximum(stated["std"], true["std"])
    wrong = {
        "std": larger > PIXEL_STD_FACTOR * smaller + PIXEL_STD_DIFFERENCE,
        "mean": abs(stated["mean"] - true["mean"]) > PIXEL_MEAN_DIFFERENCE + chance,
    }
    for measure, channels in wrong.items():
        if channels.any():
            channel = int(channels.argmax())
            said, found = np.broadcast_to(stated[measure], len(CHANNELS))[channel], true[measure][channel]
            what = f"the {measure} of {CHANNELS[channel]}"
            return Contradiction(f"{what} is given as {said:.3g}, and the pixels have {found:.3g}")
    return None
