"""The reference backend: plain JAX, for any device. `Backend` documents each function."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from fsboost.kernels import formulas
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

BLOCK = 4096  # rows per partial sum: one float32 scatter over 1M rows is off by 1%


def quantise(g: Array, c: Array, g_scale: Array, c_scale: Array) -> Array:
    scaled = jnp.stack([c * c_scale[:, None], g * g_scale[:, None]], axis=-1)
    return jnp.rint(scaled).astype(jnp.int32)


def root(bins: Bins, pairs: Array) -> Level:
    leaf = jnp.zeros(pairs.shape[1], jnp.uint16)
    return Level(_histograms(bins, pairs, leaf, 1), leaf)


def deepen(bins: Bins, pairs: Array, level: Level, split: Split) -> Level:
    n_parents = len(level.histograms)
    leaf = level.rows + _right(bins.columns, split).astype(jnp.uint16) * n_parents
    return Level(_histograms(bins, pairs, leaf, 2 * n_parents), leaf)


def _right(columns: Array, split: Split) -> Array:
    return formulas.goes_right(columns[split.feature], split.threshold, split.missing_right)


def _histograms(bins: Bins, pairs: Array, leaf: Array, n_leaves: int) -> Array:
    chex.assert_shape(pairs, (None, len(leaf), 2))
    by_row = pairs.swapaxes(0, 1)

    def add_column(sums: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
        values, start = column
        return sums.at[leaf, start + values].add(by_row), None

    empty = jnp.zeros((n_leaves, bins.slots, len(pairs), 2), jnp.int32)
    sums, _ = jax.lax.scan(add_column, empty, (bins.columns, bins.starts[:-1]))
    # One running sum serves all columns: integers that wrap around still subtract exactly.
    running = jnp.cumsum(sums, axis=1, dtype=jnp.int32)
    slot = jnp.arange(bins.slots)
    first = bins.starts[jnp.searchsorted(bins.starts, slot, side="right") - 1]
    within = running - (running - sums).at[:, first].get(mode="clip")
    return jnp.where((slot < bins.starts[-1])[:, None, None], within, 0).swapaxes(1, 2)


def score(bins: Bins, histograms: Array, limits: Limits, allowed: Allowed) -> Candidates:
    outputs = len(limits.unit)
    *settings, unit = (limit[:, None, None] for limit in limits)

    def side(sums: Array) -> tuple[Array, Array, Array]:
        sums = sums.astype(jnp.float32)
        return sums[:, :outputs, ..., 1], sums[:, :outputs, ..., 0], sums[:, -1:, ..., 0]

    def best(column: tuple[Array, Array, Allowed]) -> Candidates:
        start, stop, own = column
        sign = own.signs[:, None, None] if own.signs.size else 0
        below = histograms[:, :, None, jnp.minimum(start + jnp.arange(BINS), stop - 1)]
        missing, whole = below[:, :, :, :1], below[:, :, :, -1:]
        left = jnp.concatenate([below, below - missing], axis=2)
        _, parent = formulas.step_and_score(*side(whole)[:2], *settings[:3])
        gains = formulas.split_gain(side(left), side(whole - left), parent, settings, sign)
        is_allowed = (jnp.arange(BINS) >= own.first) & (jnp.arange(BINS) < own.stop)
        gains = jnp.where(is_allowed, (gains * unit).sum(axis=(0, 1)), -jnp.inf).ravel()
        winner = jnp.argmax(gains).astype(jnp.int32)
        threshold = jnp.minimum(winner % BINS, stop - start - 1)
        return Candidates(gains[winner], threshold, winner >= BINS)

    return jax.lax.map(best, (bins.starts[:-1], bins.starts[1:], allowed), batch_size=32)


def assign(columns: Array, splits: Split) -> Array:
    depth = len(splits.feature)
    leaf = jnp.zeros(columns.shape[1], leaf_type(depth))
    for level, split in enumerate(zip(*splits, strict=True)):
        leaf += _right(columns, Split(*split)).astype(leaf.dtype) << level
    return leaf


def leaf_sums(values: Array, leaf: Array, n_leaves: int) -> Array:
    block = jnp.arange(len(leaf)) // BLOCK
    partial = jnp.zeros((*values.shape[:-1], -(-len(leaf) // BLOCK), n_leaves), values.dtype)
    return partial.at[..., block, leaf].add(values).sum(axis=-2)


def total(values: Array) -> Array:
    return values.sum(axis=-1)


def moments(g: Array, c: Array, weight: Array) -> Moments:
    terms = formulas.moment_terms(g, c, jnp.broadcast_to(weight, g.shape))
    return Moments(*map(total, terms))
