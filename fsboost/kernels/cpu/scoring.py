"""The kernel that scores a column's splits."""

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.intrinsics import compiled, inlined
from fsboost.kernels.cpu.routing import clamp, slots_of
from fsboost.kernels.formulas import MISSING, split_gain, step_and_score


@inlined
def _floats(g: int, h: int, weight: int) -> tuple[np.float32, np.float32, np.float32]:
    return np.float32(np.int32(g)), np.float32(np.int32(h)), np.float32(np.int32(weight))


@inlined
def _at(sums: NDArray, weights: NDArray, bin_: int) -> tuple[int, int, int]:
    return sums[2 * bin_ + 1], sums[2 * bin_], weights[2 * bin_]


@inlined
def _add_gains(
    gains: NDArray,
    sums: NDArray,
    weights: NDArray,
    whole: tuple[int, int, int],
    moved: tuple[int, int, int],
    limits: NDArray,
    sign: np.float32,
) -> None:
    """Add what one leaf and output gain at each threshold, with `moved` sent to the right."""
    g, h, weight = whole
    settings, unit = (limits[0], limits[1], limits[2], limits[3], limits[4]), limits[5]
    _, parent = step_and_score(np.float32(g), np.float32(h), limits[0], limits[1], limits[2])
    for b in range(gains.size):
        below = _at(sums, weights, b)
        left = below[0] - moved[0], below[1] - moved[1], below[2] - moved[2]
        right = _floats(g - left[0], h - left[1], weight - left[2])
        gain = split_gain(_floats(left[0], left[1], left[2]), right, parent, settings, sign)
        gains[b] += gain * unit


@compiled
def score(
    column: int,
    histograms: NDArray,
    starts: NDArray,
    limits: NDArray,
    lowest: NDArray,
    stop: NDArray,
    signs: NDArray,
    best_gain: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
    scratch: NDArray,
) -> None:
    """`histograms` has each slot's pair side by side on its last axis: eight fill a vector."""
    n_leaves, channels, halves = histograms.shape
    first, size = slots_of(column, starts, halves // 2)
    low, none = clamp(lowest[column], 0, size), np.int32(0)
    gains = scratch[column, low : clamp(stop[column], low, size)]
    has_missing = False
    for leaf in range(n_leaves):
        for channel in range(channels):
            sums = histograms[leaf, channel, 2 * first :]
            has_missing |= _at(sums, sums, MISSING) != (0, 0, 0)
    best, best_bin, best_side = np.float32(-np.inf), 0, 0
    for side in range(1 + has_missing):
        for b in range(gains.size):
            gains[b] = 0
        for leaf in range(n_leaves):
            weights = histograms[leaf, channels - 1, 2 * first :]
            for output in range(len(limits)):
                sums = histograms[leaf, output, 2 * first :]
                whole = _at(sums, weights, size - 1)
                moved = _at(sums, weights, MISSING) if side else (none, none, none)
                sign = signs[column, output] if signs.size else np.float32(0)
                tried = gains, sums[2 * low :], weights[2 * low :]
                _add_gains(*tried, whole, moved, limits[output], sign)
        for b in range(gains.size):
            if gains[b] > best:
                best, best_bin, best_side = gains[b], low + b, side
    best_gain[column], threshold[column], missing_right[column] = best, best_bin, best_side
