"""Chooses a tree's splits, level by level, from integer histograms."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fsboost.arrays import choose
from fsboost.kernels.interface import Allowed, Backend, Bins, Limits, Split
from fsboost.losses.slopes import Slopes
from fsboost.trees.tree import NO_SPLIT


class Penalty(NamedTuple):
    """The regularisers, in the units of the loss."""

    l2: Array  # (K,)
    l1: Array
    max_step: Array  # infinite when off
    min_gain: Array
    min_curvature: Array
    min_weight: Array | None  # None spares the histograms a channel


class Regions(NamedTuple):
    splits: Split
    gain: Array  # (depth,)
    leaf: Array  # (n,): each training row's


def grow(
    kernels: Backend,
    bins: Bins,
    slopes: Slopes,
    weight: Array,
    penalty: Penalty,
    outputs: tuple[int, ...],
    depth: int,
    allowed_after: Callable[[list[Array]], Allowed],
) -> Regions:
    """Split greedily for the gain of `outputs`. The choice has no derivative.

    `allowed_after` takes the columns that the levels above have asked.
    """
    pairs, limits = _in_integers(
        kernels, *jax.lax.stop_gradient((slopes, weight, penalty)), outputs
    )
    min_gain = jax.lax.stop_gradient(penalty.min_gain)
    level = kernels.root(bins, pairs)
    chosen: list[tuple[Split, Array]] = []
    for remaining in reversed(range(depth)):
        allowed = allowed_after([split.feature for split, _ in chosen])
        if allowed.signs.size:
            allowed = allowed._replace(signs=allowed.signs[:, list(outputs)])
        best = kernels.score(bins, level.histograms, limits, allowed)
        column = jnp.argmax(best.gain).astype(jnp.int32)
        gain, split = best.gain[column], Split(column, *(field[column] for field in best[1:]))
        split, gain = choose(
            (gain > 0) & (gain >= min_gain), (split, gain), (NO_SPLIT, jnp.float32(0))
        )
        chosen.append((split, gain))
        if remaining:
            level = kernels.deepen(bins, pairs, level, split)
    splits, gains = jax.tree.map(lambda *by_level: jnp.stack(by_level), *chosen)
    return Regions(splits, gains, kernels.assign(bins.columns, splits))


def _in_integers(
    kernels: Backend, slopes: Slopes, weight: Array, penalty: Penalty, outputs: tuple[int, ...]
) -> tuple[Array, Limits]:
    """Round the slopes so that no sum overflows 32 bits, and put the penalty in those units."""

    def chosen(array: Array) -> Array:
        return array if len(outputs) == len(array) else array[jnp.array(outputs)]

    g, c = chosen(slopes.g), chosen(slopes.c)
    g_scale = _scale_for(chosen(slopes.abs_gradient))
    c_scale = _scale_for(chosen(slopes.kappa * slopes.weight))
    w_scale = _scale_for(slopes.weight[:1])
    limits = Limits(
        l2=chosen(penalty.l2) * c_scale,
        l1=penalty.l1 * g_scale,
        max_step=penalty.max_step * g_scale / c_scale,
        min_curvature=penalty.min_curvature * c_scale,
        min_weight=w_scale * (0 if penalty.min_weight is None else penalty.min_weight),
        unit=c_scale / g_scale / g_scale,
    )
    limits = Limits(*(jnp.broadcast_to(limit, len(g)).astype(jnp.float32) for limit in limits))
    if penalty.min_weight is not None:
        g, c = jnp.vstack([g, jnp.zeros_like(weight)]), jnp.vstack([c, weight])
        g_scale, c_scale = jnp.hstack([g_scale, w_scale]), jnp.hstack([c_scale, w_scale])
    return kernels.quantise(g, c, g_scale, c_scale), limits


def _scale_for(total: Array) -> Array:
    """The power of 2 that brings `total` just under 2^30: its rounding errors do not show."""
    exponent = jax.lax.bitcast_convert_type(total.astype(jnp.float32), jnp.int32) >> 23
    biased = jnp.clip(2 * 127 + 29 - exponent, 1, 254)
    return jax.lax.bitcast_convert_type(biased << 23, jnp.float32).astype(total.dtype)
