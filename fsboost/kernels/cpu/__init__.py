"""The CPU backend: threaded Numba kernels, called from JAX. `Backend` documents each function.

Kernels trust the shapes that are asserted here, and no array's contents.
"""

import math

import chex
import jax.numpy as jnp
from jax import Array
from jax import ShapeDtypeStruct as Buffer

from fsboost.arrays import with_derivative_of
from fsboost.kernels import xla
from fsboost.kernels.cpu import histograms, routing, scoring, sums
from fsboost.kernels.cpu.bridge import THREADS, WORK_PER_THREAD, run
from fsboost.kernels.cpu.histograms import STRIDE
from fsboost.kernels.cpu.routing import CHUNK, LOOKAHEAD
from fsboost.kernels.formulas import BINS
from fsboost.kernels.interface import (
    Allowed,
    Bins,
    Candidates,
    Level,
    Limits,
    Moments,
    Split,
    leaf_type,
)


def _chunks(rows: int) -> int:
    return -(-rows // CHUNK)


def quantise(g: Array, c: Array, g_scale: Array, c_scale: Array) -> Array:
    chex.assert_shape([c, g_scale, c_scale], [g.shape, g.shape[:1], g.shape[:1]])
    inputs, pairs = [g, c, g_scale, c_scale], Buffer((*g.shape, 2), jnp.int32)
    return run(histograms.quantise, inputs, [pairs], tasks=_chunks(g.shape[1]), work=g.size)[0]


def root(bins: Bins, pairs: Array) -> Level:
    chunks = _chunks(pairs.shape[1])
    order, ends = jnp.zeros((chunks, 0), jnp.uint16), jnp.zeros((chunks, 0), jnp.int32)
    no_parents = jnp.zeros((0, len(pairs), bins.slots, 2), jnp.int32)
    sums = _histograms(bins, pairs, order, ends, no_parents, jnp.zeros(1, jnp.int32))
    return Level(sums, (order, jnp.zeros((chunks, 0, 2), jnp.int32)))


def deepen(bins: Bins, pairs: Array, level: Level, split: Split) -> Level:
    """Sum only each leaf's smaller child; the other's histogram follows by subtraction."""
    rows, n_parents = pairs.shape[1], len(level.histograms)
    chunks, longest = _chunks(rows), min(rows, CHUNK)
    chex.assert_shape(bins.columns, (None, rows))
    positions = Buffer((chunks, longest + LOOKAHEAD), jnp.uint16)
    order, spans, _ = run(
        routing.partition,
        [bins.columns, jnp.stack(split, dtype=jnp.int32), *level.rows],
        [
            positions,
            Buffer((chunks, 2 * n_parents, 2), jnp.int32),
            Buffer((chunks, longest), jnp.uint8),
        ],
        tasks=chunks,
        work=2 * rows,
    )
    left, right = (spans[..., 1] - spans[..., 0]).sum(axis=0).reshape(2, n_parents)
    children = jnp.arange(n_parents, dtype=jnp.int32) + n_parents * (right < left).astype(jnp.int32)
    picked_order, ends, picked = run(
        routing.pick,
        [pairs, order, spans, children],
        [positions, Buffer((chunks, n_parents + 1), jnp.int32), Buffer(pairs.shape, jnp.int32)],
        tasks=chunks,
        work=pairs.size // 2,
    )
    sums = _histograms(bins, picked, picked_order, ends, level.histograms, children)
    return Level(sums, (order, spans))


def _histograms(
    bins: Bins, pairs: Array, order: Array, ends: Array, parents: Array, children: Array
) -> Array:
    (channels, rows, _), columns, blocks = pairs.shape, len(bins.columns), len(bins.blocks)
    chex.assert_shape([bins.blocks, bins.starts], [(-(-columns // 8), rows, 8), (columns + 1,)])
    summed, leaves = max(1, len(parents)), max(1, 2 * len(parents))
    work = channels * (rows * columns // min(leaves, 2) + summed * bins.slots)
    # Parts of the rows cost a merge, so use just enough to give every thread an equal share.
    groups, threads = channels * blocks, max(1, min(THREADS, work // WORK_PER_THREAD))
    parts = 1 if groups >= 4 * threads else min(threads // math.gcd(threads, groups), len(order))
    (partial,) = run(
        histograms.accumulate,
        [bins.blocks, bins.starts, pairs, order, ends],
        [Buffer((channels, parts, blocks, summed, 8 * STRIDE, 2), jnp.int32)],
        tasks=groups * parts,
        work=work,
    )
    return run(
        histograms.finish,
        [partial, bins.starts, children, parents],
        [Buffer((leaves, channels, bins.slots, 2), jnp.int32)],
        tasks=columns,
        work=(2 + parts) * summed * channels * bins.slots,
    )[0]


def score(bins: Bins, histograms: Array, limits: Limits, allowed: Allowed) -> Candidates:
    columns = len(bins.columns)
    chex.assert_shape(allowed, [(columns,), (columns,), (columns, {0, len(limits.unit)})])
    outputs = [Buffer((columns,), dtype) for dtype in (jnp.float32, jnp.int32, jnp.bool)]
    *best, _ = run(
        scoring.score,
        [
            histograms.reshape(*histograms.shape[:2], -1),
            bins.starts,
            jnp.stack(limits, axis=1),
            *allowed,
        ],
        [*outputs, Buffer((columns, BINS), jnp.float32)],
        tasks=columns,
        work=2 * histograms.size,
    )
    return Candidates(*best)


def assign(columns: Array, splits: Split) -> Array:
    chex.assert_equal_shape(splits)
    rows = columns.shape[1]
    leaf = Buffer((rows,), leaf_type(len(splits.feature)))
    return run(routing.assign, [columns, *splits], [leaf], tasks=_chunks(rows), work=rows)[0]


def leaf_sums(values: Array, leaf: Array, n_leaves: int) -> Array:
    chex.assert_shape(values, (..., len(leaf)))
    series, chunks = values.reshape(-1, len(leaf)), _chunks(len(leaf))
    partial, _ = run(
        sums.leaf_sums,
        [series, leaf],
        [
            Buffer((chunks, len(series), n_leaves), values.dtype),
            Buffer((chunks, sums.REPLICAS, n_leaves + 8, 2), jnp.int32),
        ],
        tasks=chunks,
        work=2 * values.size,
    )
    result = partial.sum(axis=0).reshape(*values.shape[:-1], n_leaves)
    return with_derivative_of(xla.leaf_sums(values, leaf, n_leaves), result)


def total(values: Array) -> Array:
    series, chunks = values.reshape(-1, values.shape[-1]), _chunks(values.shape[-1])
    partial = Buffer((chunks, len(series)), values.dtype)
    result = run(sums.total, [series], [partial], tasks=chunks, work=values.size // 2)[0]
    return with_derivative_of(xla.total(values), result.sum(axis=0).reshape(values.shape[:-1]))


def moments(g: Array, c: Array, weight: Array) -> Moments:
    chex.assert_shape([g, c], (len(g), len(weight)))
    chunks = _chunks(len(weight))
    partial = Buffer((chunks, len(Moments._fields), len(g)), g.dtype)
    result = run(sums.moments, [g, c, weight], [partial], tasks=chunks, work=2 * g.size)[0]
    return with_derivative_of(xla.moments(g, c, weight), Moments(*result.sum(axis=0)))
