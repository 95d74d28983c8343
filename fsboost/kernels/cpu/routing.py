"""Kernels that send rows to their leaves."""

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.bridge import Pairs
from fsboost.kernels.cpu.intrinsics import compiled, inlined, prefetch
from fsboost.kernels.formulas import BINS, goes_right

CHUNK = 32768  # rows per task; a position in a chunk fits 16 bits
LOOKAHEAD = 48  # rows between a prefetch and its use; lists of rows are padded by as many


@inlined
def chunk_of(task: int) -> slice:
    return slice(task * CHUNK, (task + 1) * CHUNK)


@inlined
def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


@inlined
def slots_of(column: int, starts: NDArray, slots: int) -> tuple[int, int]:
    """A column's first slot and number of bins, inside the histogram whatever `starts` holds."""
    first = clamp(starts[column], 0, slots - 1)
    return first, clamp(starts[column + 1] - first, 1, min(BINS, slots - first))


@inlined
def find_leaves(
    leaf: NDArray,
    columns: NDArray,
    rows: slice,
    feature: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
) -> None:
    """Set `leaf` to the leaves of `rows` in one tree. Narrow types put 32 rows in a vector."""
    none = leaf.dtype.type(0)
    for i in range(leaf.size):
        leaf[i] = none
    for level in range(feature.size):
        bins = columns[clamp(feature[level], 0, len(columns) - 1)][rows]
        cut, side = np.uint8(threshold[level]), missing_right[level]
        bit = leaf.dtype.type(1 << level)
        for i in range(leaf.size):
            leaf[i] |= bit if goes_right(bins[i], cut, side) else none


@compiled
def assign(
    task: int,
    columns: NDArray,
    feature: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
    leaf: NDArray,
) -> None:
    rows = chunk_of(task)
    find_leaves(leaf[rows], columns, rows, feature, threshold, missing_right)


@compiled
def partition(
    task: int,
    columns: NDArray,
    split: NDArray,
    order: NDArray,
    spans: NDArray,
    new_order: NDArray,
    new_spans: NDArray,
    right: NDArray,
) -> None:
    """Split each leaf of a chunk. Leaf l's rows are `order[task, slice(*spans[task, l])]`.

    At the root both have no columns. `right` is scratch.
    """
    bins = columns[clamp(split[0], 0, len(columns) - 1)][chunk_of(task)]
    is_right, target, one = right[task], new_order[task], np.uint64(1)
    cut, side, n_parents = np.uint8(split[1]), split[2] != 0, new_spans.shape[1] // 2
    for i in range(bins.size):
        is_right[i] = goes_right(bins[i], cut, side)
    for parent in range(n_parents):
        start, stop = 0, bins.size
        if spans.size:
            start, stop = spans[task, parent, 0], spans[task, parent, 1]
        source = order[task][start:stop]
        # Fill the span from both ends, by arithmetic: a branch would be missed half the time.
        low, high = np.uint64(start), np.uint64(stop) - one
        for i in range(stop - start):
            row = source[i] if spans.size else np.uint16(i)
            step = np.uint64(is_right[row])
            target[high if step else low] = row
            low, high = low + one - step, high - step
        new_spans[task, parent, 0], new_spans[task, parent, 1] = start, low
        new_spans[task, parent + n_parents, 0], new_spans[task, parent + n_parents, 1] = low, stop


@compiled
def pick(
    task: int,
    pairs: Pairs,
    order: NDArray,
    spans: NDArray,
    children: NDArray,
    picked_order: NDArray,
    ends: NDArray,
    picked: Pairs,
) -> None:
    """List a chunk's rows in `children`, child p from `ends[task, p]`, with their pairs."""
    listed, count = picked_order[task], 0
    ends[task, 0] = 0
    for parent, child in enumerate(children):
        source, target = order[task][spans[task, child, 0] : spans[task, child, 1]], listed[count:]
        for i in range(source.size):
            target[i] = source[i]
        count += source.size
        ends[task, parent + 1] = count
    ahead = listed[LOOKAHEAD:]
    for channel in range(len(pairs)):
        all_pairs, chosen = pairs[channel][chunk_of(task)], picked[channel][chunk_of(task)]
        for i in range(count):
            prefetch(all_pairs, ahead[i])
            chosen[i] = all_pairs[listed[i]]
