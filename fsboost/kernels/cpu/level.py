"""The kernel for one level of a tree: list rows, sum them, finish the histograms, and choose.

Only each parent's lighter child is summed. Its sibling follows by subtraction.

Threads share the work in one of two ways. By rows: each sums whole chunks into sums of its own,
which are then merged. By blocks: all chunks are listed first, and then each thread takes a block
from its first row to its columns' scores, so that its sums never leave the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.bridge import Pairs, Task, Words
from fsboost.kernels.cpu.histograms import BLOCK_SLOTS, STRIDE, add_all, add_listed, unfold
from fsboost.kernels.cpu.intrinsics import compiled, inlined
from fsboost.kernels.cpu.routing import (
    SIDES,
    chunk_of,
    clamp,
    lighter_sides,
    list_rows,
    slots_of,
)
from fsboost.kernels.cpu.scoring import Choice, Rules, choose, score_column
from fsboost.kernels.formulas import BINS

PREPARE, CHUNKS, COLUMNS, CHOOSE = range(4)  # the stages
ALL = -1  # in place of a list's length: every row counts


class Table(NamedTuple):
    columns: NDArray  # these four are `Bins`'
    blocks: Words
    members: NDArray
    starts: NDArray
    pairs: Pairs
    way: NDArray  # whether work is shared by rows, and how many bits of the parent sort a list


class Scratch(NamedTuple):
    sides: NDArray  # (1,)
    keys: NDArray  # a list for each worker, then by blocks one for each chunk
    counts: NDArray  # of each list
    sums: Pairs  # (workers, blocks or 1, C, parents * BLOCK_SLOTS)
    children: Pairs  # (workers, L, C, BINS): one column's histograms, if none are to be kept


@compiled
def split_level(
    task: Task,
    table: Table,
    parents: Pairs,
    asked: NDArray,
    rules: Rules,
    histograms: Pairs,
    choice: Choice,
    scratch: Scratch,
) -> None:
    """At the root `parents` and `asked` are empty. At the last level `histograms` is."""
    stage, number, worker = task
    columns, blocks, members, starts, pairs, (by_rows, sort_bits) = table
    sides, keys, counts, sums, children = scratch
    if stage == PREPARE:
        if number == 0:
            sides[0] = lighter_sides(columns, asked, keys[0]) if len(asked) else 0
        for block in range(len(blocks) * by_rows):
            _clear(sums[number, block], members[block], starts)
    elif stage == CHUNKS:
        own = len(sums) + (worker if by_rows else number)
        counts[own] = ALL
        if len(asked):
            lists = keys[own], keys[worker]
            counts[own] = list_rows(number, columns, asked, sides[0], sort_bits, *lists)
        for block in range(len(blocks) * by_rows):
            rows = blocks[block], pairs, number, keys[own], counts[own]
            _add(sums[worker, block], members[block], *rows)
    elif stage == COLUMNS:
        block, lane = divmod(number if by_rows else 8 * number, 8)
        whole = sums[0, block] if by_rows else sums[worker, 0]
        if by_rows:
            for other in range(1, len(sums)):
                _merge(whole, sums[other, block], lane, _span(members[block, lane], starts))
        else:
            _clear(whole, members[block], starts)
            for own in range(len(sums), len(keys)):
                rows = blocks[block], pairs, own - len(sums), keys[own], counts[own]
                _add(whole, members[block], *rows)
        target = histograms if len(histograms) else children[worker]
        for place in range(lane, lane + 1 if by_rows else 8):
            span = _span(members[block, place], starts)
            for column, lowest in members[block, place]:
                if not 0 <= column < len(columns):
                    break
                first, size = slots_of(column, starts, histograms.shape[2])
                count = clamp(size - lowest, 1, min(size, span))
                at, span = first if len(histograms) else 0, span // count
                where = place * STRIDE, span, size - count, size, first, at
                _finish(whole, parents, sides[0], target, *where)
                score_column(column, target, at, size, rules, choice, worker)
    else:
        choose(asked, rules.limits[0, 6], choice)


@compiled
def _span(members: NDArray, starts: NDArray) -> int:
    """How many values a lane takes."""
    span = 1
    for column, lowest in members:
        if not 0 <= column < starts.size - 1:
            break
        span *= clamp(starts[column + 1] - starts[column] - lowest, 1, BINS // span)
    return span


@compiled
def _clear(sums: Pairs, members: NDArray, starts: NDArray) -> None:
    for lane in range(8):
        span = _span(members[lane], starts)
        for channel in range(len(sums)):
            for first in range(lane * STRIDE, sums.shape[1], BLOCK_SLOTS):
                own = sums[channel][first:]
                for b in range(span):
                    own[b] = 0


@inlined
def _merge(sums: Pairs, more: Pairs, lane: int, span: int) -> None:
    for channel in range(len(sums)):
        for first in range(lane * STRIDE, sums.shape[1], BLOCK_SLOTS):
            own, other = sums[channel][first:], more[channel][first:]
            for b in range(span):
                own[b] += other[b]


@compiled
def _add(
    sums: Pairs, members: NDArray, words: Words, pairs: Pairs, chunk: int, keys: NDArray, count: int
) -> None:
    width, rows = 0, chunk_of(chunk)
    for lane in range(8):
        width += members[lane, 0, 0] >= 0
    for channel in range(len(pairs)):
        if count == ALL:
            add_all(sums[channel], words[rows], pairs[channel][rows], width)
        else:
            add_listed(sums[channel], words[rows], pairs[channel][rows], width, keys, count)


@inlined
def _finish(
    sums: Pairs,
    parents: Pairs,
    sides: int,
    children: Pairs,
    lane: int,
    stride: int,
    lowest: int,
    size: int,
    first: int,
    at: int,
) -> None:
    """Write a column's running sums from slot `at` of `children`; `parents` has it at `first`."""
    n_parents = sums.shape[1] // BLOCK_SLOTS
    for parent in range(n_parents):
        child = parent + n_parents * (sides >> parent % SIDES & 1)
        for channel in range(len(sums)):
            lighter = children[child, channel][at : at + size]
            for b in range(lowest):
                lighter[b] = 0
            unfold(sums[channel][parent * BLOCK_SLOTS + lane :], stride, lighter[lowest:])
            if len(parents):
                whole = parents[parent, channel][first:]
                sibling = children[child ^ n_parents, channel][at:]
                for b in range(size):
                    sibling[b] = whole[b] - lighter[b]
