"""Kernels that Python calls on NumPy arrays, so that no new shape waits for a compilation."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from fsboost.kernels.cpu.bridge import THREADS
from fsboost.kernels.cpu.caching import renamed, stamp
from fsboost.kernels.cpu.intrinsics import OPTIONS, inlined
from fsboost.kernels.cpu.routing import find_leaves
from fsboost.kernels.formulas import BINS
from fsboost.kernels.interface import leaf_type

T = TypeVar("T")

BLOCK = 2048  # rows that stay in the cache while every column or tree passes over them
WORK_FOR_THREADS = 2_000_000  # cycles or so: less is done before a pool has started


def in_threads(function: Callable[[Any], T], items: Iterable[Any], work: int) -> list[T]:
    """Map over a pool of threads, unless the work is small or this is one of them."""
    if work < WORK_FOR_THREADS or threading.current_thread().name.startswith(__name__):
        return [function(item) for item in items]
    with ThreadPoolExecutor(THREADS, thread_name_prefix=__name__) as pool:
        return list(pool.map(function, items))


def _over_rows(function: Callable[[int, int], None], rows: int, work: int) -> None:
    # Short pieces keep the threads level, and let Ctrl-C through.
    pieces = min(work // (20 * WORK_FOR_THREADS) + THREADS, rows // BLOCK + 1)
    bounds = [(rows * i // pieces, rows * (i + 1) // pieces) for i in range(pieces)]
    in_threads(lambda bound: function(*bound), bounds, work)


def _array(dtype: DTypeLike, rank: int, layout: str = "C", writable: bool = False) -> Any:
    item = numba.from_dtype(np.dtype(dtype))
    return numba.types.Array(item, rank, layout, readonly=not writable)


def _compile(function: Callable[..., Any], *kinds: Any) -> Any:
    """One stated signature serves read-only and writable arrays alike."""
    copy = renamed(function, f"{function.__name__}_{stamp(repr(kinds))}")
    return numba.njit(kinds, cache=True, nogil=True, **OPTIONS)(copy)


def distinct(ordered: NDArray, weights: NDArray | None) -> tuple[NDArray, NDArray[np.float64]]:
    """The distinct values of a sorted array, which this overwrites, and each one's weight."""
    weights = np.broadcast_to(1.0 if weights is None else weights, ordered.shape)
    masses = np.empty(len(ordered))
    count = _distinct_kernel(ordered.dtype)(ordered, weights, masses)
    return ordered[:count], masses[:count]


@functools.cache
def _distinct_kernel(dtype: np.dtype) -> Any:
    ordered, masses = _array(dtype, 1, writable=True), _array(float, 1, writable=True)
    return _compile(_distinct, ordered, _array(float, 1, "A"), masses)


def _distinct(ordered: NDArray, weights: NDArray, masses: NDArray) -> int:
    count, mass, previous = 0, 0.0, np.nan
    for i in range(ordered.size):
        is_new = ordered[i] != previous
        previous = ordered[i]
        count += is_new
        mass = weights[i] + (0.0 if is_new else mass)
        ordered[count - 1], masses[count - 1] = previous, mass
    return count


def quantile_cuts(masses: NDArray[np.float64], n_bins: int) -> NDArray[np.int64]:
    """Group consecutive values into at most `n_bins` of equal mass; return where groups start.

    A value counts for at most two bins' worth: enough to get a bin to itself, and no more, so
    that a column of mostly zeros still spreads its other values over all the other bins.
    """
    total = masses.sum()
    cap, heavy = 2 * total / n_bins, 0
    while (over := masses[masses > cap]).size > heavy:
        heavy = over.size
        cap = 2 * masses[masses <= cap].sum() / max(n_bins - 2 * heavy, 1)
    firsts = np.empty(n_bins, np.int64)
    width = (np.minimum(masses, cap).sum() if heavy else total) / n_bins
    return firsts[: _quantile_cuts_kernel()(masses, cap, width, firsts)]


@functools.cache
def _quantile_cuts_kernel() -> Any:
    scalars = [numba.float64] * 2
    return _compile(_quantile_cuts, _array(float, 1), *scalars, _array(np.int64, 1, writable=True))


def _quantile_cuts(masses: NDArray, cap: float, width: float, firsts: NDArray) -> int:
    # The nudge settles exact ties the same way whatever the weights' scale.
    count, below, boundary, nudge = 0, 0.0, 0.0, 1e-7 * width
    for i in range(masses.size):
        mass = min(masses[i], cap)
        centre = below + mass / 2 + nudge
        if centre >= boundary and count < firsts.size - 1:
            firsts[count] = i
            count += i > 0
            boundary = (np.floor(centre / width) + 1) * width
        below += mass
    return count


def find_bins(values: NDArray, edges: NDArray, missing: NDArray) -> NDArray[np.uint8]:
    """Bin (n, F) floats into (F, n) bytes. `edges` is (F, 256), padded with infinity."""
    assert edges.shape == (values.shape[1], BINS) and missing.shape == values.shape[1:]
    bins = np.empty(values.shape[::-1], np.uint8)
    kernel = functools.partial(_find_bins_kernel(values.dtype), values, edges, missing, bins)
    _over_rows(kernel, len(values), 10 * bins.size)
    return bins


@functools.cache
def _find_bins_kernel(dtype: np.dtype) -> Any:
    inputs = _array(dtype, 2, "A"), _array(float, 2), _array(np.uint8, 1)
    return _compile(_find_bins, *inputs, _array(np.uint8, 2, writable=True), *[numba.int64] * 2)


def _find_bins(
    values: NDArray, edges: NDArray, missing: NDArray, bins: NDArray, start: int, stop: int
) -> None:
    for first in range(start, stop, BLOCK):
        rows = slice(first, min(first + BLOCK, stop))
        for column in range(len(bins)):
            source, target, cuts = values[rows, column], bins[column][rows], edges[column]
            last = np.uint64(target.size - 1)
            # Four searches at a time, since one search's steps wait for each other.
            for first_of_four in range(0, target.size, 4):
                i = np.uint64(first_of_four)
                j, k = min(i + np.uint64(1), last), min(i + np.uint64(2), last)
                m = min(i + np.uint64(3), last)
                w, x, y, z = source[i], source[j], source[k], source[m]
                a = b = c = d = np.uint64(0)
                for level in range(7, -1, -1):
                    half = np.uint64(1 << level)
                    a, b = _halve(a, half, w, cuts), _halve(b, half, x, cuts)
                    c, d = _halve(c, half, y, cuts), _halve(d, half, z, cuts)
                target[i], target[j], target[k], target[m] = a, b, c, d
            for row in range(target.size):
                target[row] = missing[column] if np.isnan(source[row]) else target[row] + 1


@inlined
def _halve(below: np.uint64, half: np.uint64, value: float, cuts: NDArray) -> np.uint64:
    return below + half * np.uint64(value > cuts[below + half - np.uint64(1)])


def add_trees(
    sums: NDArray,
    columns: NDArray,
    feature: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
    leaves: NDArray,
) -> None:
    """Add (M, L, K) `leaves` to (K, n) `sums`, in order, for rows binned as (F, n) `columns`."""
    (n_trees, depth), (outputs, rows) = feature.shape, sums.shape
    assert leaves.shape == (n_trees, 2**depth, outputs) and columns.shape[1] == rows
    assert threshold.shape == missing_right.shape == feature.shape
    kernel = _add_trees_kernel(sums.dtype, leaf_type(depth))

    def add(start: int, stop: int) -> None:
        leaf = np.empty((4, min(BLOCK, stop - start)), leaf_type(depth))
        kernel(sums, leaf, columns, feature, threshold, missing_right, leaves, start, stop)

    _over_rows(add, rows, 2 * sums.size * n_trees)


@functools.cache
def _add_trees_kernel(dtype: np.dtype, leaf: np.dtype) -> Any:
    outputs = _array(dtype, 2, writable=True), _array(leaf, 2, writable=True)
    inputs = [_array(kind, 2) for kind in (np.uint8, np.int32, np.int32, bool)]
    return _compile(_add_trees, *outputs, *inputs, _array(dtype, 3), *[numba.int64] * 2)


def _add_trees(
    sums: NDArray,
    leaf: NDArray,
    columns: NDArray,
    feature: NDArray,
    threshold: NDArray,
    missing_right: NDArray,
    leaves: NDArray,
    start: int,
    stop: int,
) -> None:
    n_trees = len(feature)
    for first in range(start, stop, BLOCK):
        rows = slice(first, min(first + BLOCK, stop))
        for m in range(0, n_trees, 4):
            group = min(4, n_trees - m)
            for tree in range(m, m + group):
                at = leaf[tree - m][: rows.stop - first]
                find_leaves(at, columns, rows, feature[tree], threshold[tree], missing_right[tree])
            for k in range(len(sums)):
                out = sums[k][rows]
                if group < 4:
                    for j in range(group):
                        for i in range(out.size):
                            out[i] += leaves[m + j, leaf[j, i], k]
                    continue
                a, b, c, d = leaves[m], leaves[m + 1], leaves[m + 2], leaves[m + 3]
                for i in range(out.size):
                    partial = out[i] + a[leaf[0, i], k] + b[leaf[1, i], k]
                    out[i] = partial + c[leaf[2, i], k] + d[leaf[3, i], k]
