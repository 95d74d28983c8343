"""The kernel that scores a column's splits."""

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.intrinsics import compiled, inlined
from fsboost.kernels.cpu.routing import slots_of
from fsboost.kernels.formulas import MISSING, split_gain, step_and_score


@inlined
def _floats(g: int, h: int, weight: int) -> tuple[np.float32, np.float32, np.float32]:
    return np.float32(np.int32(g)), np.float32(np.int32(h)), np.float32(np.int32(weight))


@inlined
def _add_gains(
    gains: NDArray, sums: NDArray, weights: NDArray, limits: NDArray, missing_right: int
) -> None:
    """Add what one leaf and output gain at each threshold."""
    last = gains.size - 1
    g, h, weight = sums[last, 1], sums[last, 0], weights[last, 0]
    moved_g, moved_h = sums[MISSING, 1] * missing_right, sums[MISSING, 0] * missing_right
    moved_weight = weights[MISSING, 0] * missing_right
    settings, unit = (limits[0], limits[1], limits[2], limits[3], limits[4]), limits[5]
    _, parent = step_and_score(np.float32(g), np.float32(h), limits[0], limits[1], limits[2])
    for b in range(gains.size):
        left_g, left_h = sums[b, 1] - moved_g, sums[b, 0] - moved_h
        left_weight = weights[b, 0] - moved_weight
        left = _floats(left_g, left_h, left_weight)
        right = _floats(g - left_g, h - left_h, weight - left_weight)
        gains[b] += split_gain(left, right, parent, settings) * unit


@compiled
def score(
    column: int,
    histograms: NDArray,
    starts: NDArray,
    limits: NDArray,
    best_gain: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
    scratch: NDArray,
) -> None:
    n_leaves, channels, slots, _ = histograms.shape
    first, size = slots_of(column, starts, slots)
    gains = scratch[column, :size]
    has_missing = False
    for leaf in range(n_leaves):
        for channel in range(channels):
            missing = histograms[leaf, channel, first + MISSING]
            has_missing |= missing[0] != 0 or missing[1] != 0
    best, best_bin, best_side = np.float32(-np.inf), 0, 0
    for side in range(1 + has_missing):
        for b in range(size):
            gains[b] = 0
        for leaf in range(n_leaves):
            weights = histograms[leaf, channels - 1, first:]
            for output in range(len(limits)):
                _add_gains(gains, histograms[leaf, output, first:], weights, limits[output], side)
        for b in range(size):
            if gains[b] > best:
                best, best_bin, best_side = gains[b], b, side
    best_gain[column], threshold[column], missing_right[column] = best, best_bin, best_side
