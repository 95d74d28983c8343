"""Kernels that sum floats. Each chunk has its own result, so the thread count changes no bit."""

import numba
import numpy as np
from numpy.typing import NDArray

from fsboost.kernels.cpu.bridge import Doubles
from fsboost.kernels.cpu.intrinsics import OPTIONS, compiled
from fsboost.kernels.cpu.routing import chunk_of
from fsboost.kernels.formulas import moment_terms

REPLICAS = 4  # neighbouring rows in one leaf need not wait for each other's additions

reordered = numba.njit(fastmath={"reassoc"}, **OPTIONS)  # lets a sum use vector lanes


@compiled
def leaf_sums(task: int, values: NDArray, leaf: NDArray, sums: NDArray, scratch: Doubles) -> None:
    at, partial = leaf[chunk_of(task)], scratch[task]
    n_leaves = sums.shape[2]
    mask = np.uint64(n_leaves - 1)
    a, b, c, d = partial[0], partial[1], partial[2], partial[3]
    for series in range(len(values)):
        terms = values[series][chunk_of(task)]
        for j in range(n_leaves):
            a[j] = b[j] = c[j] = d[j] = 0
        for group in range(at.size // REPLICAS):
            i = REPLICAS * group
            a[at[i] & mask] += terms[i]
            b[at[i + 1] & mask] += terms[i + 1]
            c[at[i + 2] & mask] += terms[i + 2]
            d[at[i + 3] & mask] += terms[i + 3]
        for i in range(at.size - at.size % REPLICAS, at.size):
            a[at[i] & mask] += terms[i]
        for j in range(n_leaves):
            sums[task, series, j] = a[j] + b[j] + c[j] + d[j]


@reordered
def total(task: int, values: NDArray, sums: NDArray) -> None:
    for series in range(len(values)):
        terms, running = values[series][chunk_of(task)], 0.0
        for i in range(terms.size):
            running += terms[i]
        sums[task, series] = running


@reordered
def moments(task: int, g: NDArray, c: NDArray, weight: NDArray, sums: NDArray) -> None:
    weights = weight[chunk_of(task)]
    for output in range(len(g)):
        gs, cs = g[output][chunk_of(task)], c[output][chunk_of(task)]
        s0 = s1 = s2 = s3 = s4 = s5 = 0.0
        for i in range(weights.size):
            t0, t1, t2, t3, t4, t5 = moment_terms(gs[i], cs[i], weights[i])
            s0, s1, s2, s3, s4, s5 = s0 + t0, s1 + t1, s2 + t2, s3 + t3, s4 + t4, s5 + t5
        for field, value in enumerate((s0, s1, s2, s3, s4, s5)):
            sums[task, field, output] = value
