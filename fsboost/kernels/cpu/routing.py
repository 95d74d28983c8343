"""Kernels that send rows to their leaves."""

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.bridge import Pairs
from fsboost.kernels.cpu.intrinsics import compiled, inlined
from fsboost.kernels.formulas import BINS, MISSING, goes_right

CHUNK = 32768  # rows per task; a position in a chunk fits 16 bits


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
def add_level(
    before: NDArray, after: NDArray, bins: NDArray, threshold: int, missing_right: bool, bit: int
) -> None:
    # Narrow types put 32 rows in a vector.
    cut, narrow_bit, none = np.uint8(threshold), after.dtype.type(bit), after.dtype.type(0)
    for i in range(after.size):
        after[i] = before[i] | (narrow_bit if goes_right(bins[i], cut, missing_right) else none)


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
    at = leaf[rows]
    for i in range(at.size):
        at[i] = 0
    for level in range(feature.size):
        bins = columns[clamp(feature[level], 0, len(columns) - 1)][rows]
        add_level(at, at, bins, threshold[level], missing_right[level], 1 << level)


@inlined
def lighter_child(parent: int, parents: Pairs, starts: NDArray, split: NDArray) -> int:
    """The child with less curvature, which nearly always has fewer rows."""
    first, size = slots_of(clamp(split[0], 0, starts.size - 2), starts, parents.shape[2])
    sums = parents[parent, -1, first : first + size]
    left = sums[clamp(split[1], 0, size - 1)] - (sums[MISSING] if split[2] else 0)
    right = sums[size - 1] - left
    return parent + len(parents) * (np.int32(right) < np.int32(left))


@compiled
def partition(
    task: int,
    columns: NDArray,
    starts: NDArray,
    split: NDArray,
    parents: Pairs,
    pairs: Pairs,
    parent_of: NDArray,
    leaf: NDArray,
    order: NDArray,
    ends: NDArray,
    picked: Pairs,
    kept: NDArray,
    wanted: NDArray,
) -> None:
    """Split a chunk's rows, and list those of each parent's lighter child, parent by parent.

    Parent p's rows are `order[task, ends[task, p]:ends[task, p + 1]]`, and their pairs lie at
    the same places of `picked`. `kept` and `wanted` are scratch.
    """
    rows, n_parents = chunk_of(task), len(parents)
    before, after = parent_of[rows], leaf[rows]
    bins = columns[clamp(split[0], 0, len(columns) - 1)][rows]
    add_level(before, after, bins, split[1], split[2] != 0, n_parents)

    is_wanted, end, listed, ordered = wanted[task], ends[task], kept[task], order[task]
    for parent in range(n_parents):
        child = lighter_child(parent, parents, starts, split)
        is_wanted[child], is_wanted[child ^ n_parents] = 1, 0
        end[parent + 1] = 0
    end[0] = 0
    if n_parents == 1:
        listed = ordered
    count, one = np.uint64(0), np.uint64(1)
    for i in range(after.size):
        listed[count] = i
        count += is_wanted[after[i]]

    if n_parents == 1:
        end[1] = count
    else:
        for j in range(count):
            end[before[listed[j]] + one] += 1
        position = 0
        for parent in range(n_parents):
            end[parent + 1], position = position, position + end[parent + 1]
        for j in range(count):
            row = listed[j]
            place = end[before[row] + one]
            end[before[row] + one] = place + 1
            ordered[place] = row
    for channel in range(len(pairs)):
        source, target = pairs[channel][rows], picked[channel][rows]
        for j in range(count):
            target[j] = source[ordered[j]]
