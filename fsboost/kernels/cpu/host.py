"""Runs kernels that Python calls on NumPy arrays, so that no new shape waits for a compilation."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import DTypeLike

from fsboost.kernels.cpu.bridge import THREADS
from fsboost.kernels.cpu.caching import load_or_compile, renamed, stamp
from fsboost.kernels.cpu.intrinsics import OPTIONS

T = TypeVar("T")

BLOCK = 256  # rows that stay in the cache while every column passes over them
WORK_FOR_THREADS = 2_000_000  # cycles or so: less is done before a pool has started


def in_threads(function: Callable[[Any], T], items: Iterable[Any], work: int) -> list[T]:
    """Map over a pool of threads, unless the work is small or this is one of them."""
    if work < WORK_FOR_THREADS or threading.current_thread().name.startswith(__name__):
        return [function(item) for item in items]
    with ThreadPoolExecutor(THREADS, thread_name_prefix=__name__) as pool:
        return list(pool.map(function, items))


def over_rows(function: Callable[[int, int], None], rows: int, work: int) -> None:
    """Call `function(start, stop)` on pieces of whole blocks."""
    if work < WORK_FOR_THREADS:
        return function(0, rows)
    # Short pieces keep the threads level, and let Ctrl-C through.
    step = BLOCK * (1 + rows // BLOCK // (work // (10 * WORK_FOR_THREADS) + THREADS))
    in_threads(lambda start: function(start, min(start + step, rows)), range(0, rows, step), work)


def reads(dtype: DTypeLike, rank: int, layout: str = "C") -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, layout, readonly=True)


def writes(dtype: DTypeLike, rank: int) -> Any:
    return reads(dtype, rank).copy(readonly=False)


def compile_for(function: Callable[..., Any], *kinds: Any) -> Any:
    """One stated signature serves read-only and writable arrays alike."""
    compiler = functools.partial(numba.njit, kinds, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
    return load_or_compile(compiler, renamed(function, f"{function.__name__}_{stamp(repr(kinds))}"))
