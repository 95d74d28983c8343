"""Which splits a level may choose from, after sampling and constraints."""

import jax.numpy as jnp
from jax import Array

from fsboost.boosting.constraints import Constraints
from fsboost.boosting.sampling import Sampling, Use
from fsboost.kernels.formulas import BINS
from fsboost.kernels.interface import Allowed, Bins


def allowed(
    sampling: Sampling,
    constraints: Constraints,
    bins: Bins,
    outputs: tuple[int, ...],
    round_: Array,
    asked: Array,
) -> Allowed:
    """For the level below those that have `asked` these columns."""
    count, owner, signs = len(bins.columns), constraints.owner, constraints.signs
    own_draws = len(asked) * count  # each level has its own stretch of the random stream
    signs = jnp.zeros((0, len(outputs)), jnp.float32) if signs is None else signs[:, list(outputs)]
    size = count if sampling.random_splits or owner is not None else 0
    first, stop = jnp.zeros(size, jnp.int32), jnp.full(size, BINS, jnp.int32)
    if sampling.random_splits:
        choices = jnp.diff(bins.starts) - 2  # thresholds that leave values on both sides
        draws = sampling.uniform(round_, Use.THRESHOLDS, own_draws + jnp.arange(count))
        first = jnp.minimum(1 + (draws * choices).astype(jnp.int32), choices)
        stop = first + 1
    if owner is None:
        return Allowed(first, stop, signs)

    columns = jnp.ones(count, bool)
    if sampling.colsample is not None:
        draws = sampling.uniform(round_, Use.COLUMNS, owner)
        columns = _share_of(columns, sampling.colsample, draws, owner)
    if constraints.groups is not None and len(asked):
        columns &= _companions(asked, constraints.groups, owner)
    if sampling.colsample_level is not None:
        draws = sampling.uniform(round_, Use.LEVELS, own_draws + owner)
        columns = _share_of(columns, sampling.colsample_level, draws, owner)
    return Allowed(first, jnp.where(columns, stop, first), signs)


def _share_of(columns: Array, share: Array, draws: Array, owner: Array) -> Array:
    """Those with the lowest draws, and at least one. A column's encodings count once."""
    distinct = columns & (owner == jnp.arange(len(owner)))
    wanted = jnp.maximum(1, jnp.floor(share * distinct.sum() + 0.5)).astype(jnp.int32)
    return columns & (draws <= jnp.sort(jnp.where(distinct, draws, 1))[wanted - 1])


def _companions(asked: Array, groups: Array, owner: Array) -> Array:
    """The columns that may share a tree with all those `asked`."""
    used = (owner == jnp.where(asked >= 0, owner[asked], -1)[:, None]).any(axis=0)
    holds_all = (groups | ~used).all(axis=1, keepdims=True)
    return (groups & holds_all).any(axis=0) | used | ~used.any()
