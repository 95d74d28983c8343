"""Kernels that build histograms.

A row's curvature and gradient share one 64-bit word, so one addition sums both; curvatures
are never negative, so none borrows from its gradient. Columns go in blocks of up to eight:
one load fetches a row's bins, and a block's sums stay in the first-level cache.
"""

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.bridge import Pairs, Words
from fsboost.kernels.cpu.intrinsics import compiled, inlined, prefetch
from fsboost.kernels.cpu.routing import CHUNK, LOOKAHEAD, chunk_of, slots_of
from fsboost.kernels.formulas import BINS

STRIDE = BINS + 8  # padding keeps the columns out of each other's cache sets


@compiled
def quantise(
    task: int, g: NDArray, c: NDArray, g_scale: NDArray, c_scale: NDArray, pairs: Pairs
) -> None:
    rows = chunk_of(task)
    for channel in range(len(g)):
        gs, cs, out = g[channel][rows], c[channel][rows], pairs[channel][rows]
        for_g, for_c = g_scale[channel], c_scale[channel]
        for i in range(gs.size):
            high, low = np.int32(np.rint(gs[i] * for_g)), np.int32(np.rint(cs[i] * for_c))
            out[i] = (np.int64(high) << 32) | np.int64(np.uint32(low))


@inlined
def _add_bin(sums: NDArray, bins: np.uint64, pair: np.int64, width: int, j: int) -> None:
    if j < width:
        sums[np.uint64(j * STRIDE) + ((bins >> np.uint64(8 * j)) & np.uint64(BINS - 1))] += pair


@inlined
def _add_row(sums: NDArray, bins: np.uint64, pair: np.int64, width: int) -> None:
    # Spelled out, because LLVM leaves a loop of 5 to 7 turns rolled, at 1.5 times the cost.
    _add_bin(sums, bins, pair, width, np.int64(0))
    _add_bin(sums, bins, pair, width, np.int64(1))
    _add_bin(sums, bins, pair, width, np.int64(2))
    _add_bin(sums, bins, pair, width, np.int64(3))
    _add_bin(sums, bins, pair, width, np.int64(4))
    _add_bin(sums, bins, pair, width, np.int64(5))
    _add_bin(sums, bins, pair, width, np.int64(6))
    _add_bin(sums, bins, pair, width, np.int64(7))


@inlined
def _add_rows(
    sums: NDArray, words: Words, pairs: Pairs, order: NDArray, ahead: NDArray, width: int
) -> None:
    if order.size == 0:
        for i in range(pairs.size):
            _add_row(sums, words[i], pairs[i], width)
    else:
        for i in range(pairs.size):
            prefetch(words, ahead[i])
            _add_row(sums, words[order[i]], pairs[i], width)


@compiled
def _add_segment(sums: NDArray, words: Words, pairs: Pairs, order: NDArray, width: int) -> None:
    """Add the rows that `order` lists, or if it is empty all. A literal width unrolls."""
    ahead = order[LOOKAHEAD:]
    if width == 8:
        _add_rows(sums, words, pairs, order, ahead, np.int64(8))
    elif width == 7:
        _add_rows(sums, words, pairs, order, ahead, np.int64(7))
    elif width == 6:
        _add_rows(sums, words, pairs, order, ahead, np.int64(6))
    elif width == 5:
        _add_rows(sums, words, pairs, order, ahead, np.int64(5))
    elif width > 2:
        _add_rows(sums, words, pairs, order, ahead, np.int64(4))
    else:
        _add_rows(sums, words, pairs, order, ahead, np.int64(2))


@compiled
def accumulate(
    task: int,
    blocks: Words,
    starts: NDArray,
    pairs: Pairs,
    order: NDArray,
    ends: NDArray,
    sums: Pairs,
) -> None:
    """Sum one channel and block over one part of the rows, as `pick` listed them.

    At the root `order` and `ends` have no columns, and all rows count.
    """
    _, parts, n_blocks, n_parents, _ = sums.shape
    channel, part, block = task // (parts * n_blocks), task // n_blocks % parts, task % n_blocks
    own = sums[channel, part, block]
    width = -(-(starts.size - 1) // n_blocks)
    for column in range(block * width, min((block + 1) * width, starts.size - 1)):
        size = min(starts[column + 1] - starts[column], BINS)
        for parent in range(n_parents):
            live = own[parent, column % width * STRIDE :]
            for b in range(size):
                live[b] = 0
    chunks = -(-blocks.shape[1] // CHUNK)
    for chunk in range(chunks * part // parts, chunks * (part + 1) // parts):
        words, picked = blocks[block][chunk_of(chunk)], pairs[channel][chunk_of(chunk)]
        for parent in range(n_parents):
            first, last = 0, picked.size
            if ends.size:
                first, last = ends[chunk, parent], ends[chunk, parent + 1]
            _add_segment(own[parent], words, picked[first:last], order[chunk][first:], width)


@compiled
def finish(
    column: int, sums: Pairs, starts: NDArray, children: NDArray, parents: Pairs, histograms: Pairs
) -> None:
    """Merge one column's parts into running sums; a sibling is its parent less the other child."""
    channels, parts, n_blocks, n_parents, _ = sums.shape
    width = -(-(starts.size - 1) // n_blocks)
    block, offset = column // width, column % width * STRIDE
    first, size = slots_of(column, starts, histograms.shape[2])
    for parent in range(n_parents):
        child = children[parent]
        for channel in range(channels):
            merged = sums[channel, 0, block, parent, offset:]
            out = histograms[child, channel, first:]
            for part in range(1, parts):
                other = sums[channel, part, block, parent, offset:]
                for b in range(size):
                    out[b] = merged[b] + other[b]
                merged = out
            running = 0
            for b in range(size):
                running += merged[b]
                out[b] = running
            if parents.size:
                whole = parents[parent, channel, first:]
                sibling = histograms[child ^ n_parents, channel, first:]
                for b in range(size):
                    sibling[b] = whole[b] - out[b]
    if column == starts.size - 2:
        for leaf in range(len(histograms)):
            for channel in range(channels):
                spare = histograms[leaf, channel, first + size :]
                for b in range(spare.size):
                    spare[b] = 0
