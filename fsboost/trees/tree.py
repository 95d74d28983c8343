"""An oblivious tree, and its value at binned rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsboost.arrays import padded_to
from fsboost.kernels.formulas import goes_right
from fsboost.kernels.interface import NO_SPLIT, Backend, Split


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree:
    """One question per level. Bit d of a leaf's index says that its rows go right at level d.

    An ensemble's trees are one `Tree` whose arrays have a leading axis of length M.
    """

    feature: Array  # (depth,): the column's position, or -1 where the level asks nothing
    threshold: Array  # (depth,): higher bins go right
    missing_right: Array  # (depth,)
    gain: Array  # (depth,): on XGBoost's scale
    leaves: Array  # (2**depth, K): already shrunk by the learning rate
    weight: Array  # (2**depth,): of the training rows in each leaf
    kappa: Array  # (K,): the mean curvature after this tree, from which a fit can resume

    @property
    def splits(self) -> Split:
        return Split(self.feature, self.threshold, self.missing_right)


class Unseen(NamedTuple):
    """Which rows hold a level of a small category that training never saw."""

    patterns: Array  # (P, F) bool: each distinct set of such columns
    pattern: Array  # (n,): each row's
    shares: Array  # (F, bins): each level's share of the training weight


class Rows(NamedTuple):
    """Rows to predict."""

    columns: Array  # (F, n) uint8 bins
    unseen: Unseen | None

    def padded(self, size: int) -> "Rows":
        """On the host: with the last row repeated, and shapes that similar rows share."""
        columns = padded_to(size, self.columns, axis=1)
        if self.unseen is None:
            return Rows(columns, None)
        patterns, pattern, shares = self.unseen
        patterns = padded_to(1 << (len(patterns) - 1).bit_length(), patterns)
        shares = padded_to(-(-shares.shape[1] // 16) * 16, shares, 1, "constant")
        return Rows(columns, Unseen(patterns, padded_to(size, pattern), shares))


def add_tree(scores: Array, tree: Tree, rows: Rows, kernels: Backend) -> Array:
    leaf = kernels.assign(rows.columns, tree.splits.packed)
    if rows.unseen is None:
        return kernels.add_leaves(scores, tree.leaves, leaf)
    patterns, pattern, shares = rows.unseen
    leaves = jax.vmap(averaged_leaves, (None, 0, None))(tree, patterns, shares)
    return scores + leaves[pattern, leaf].T


def averaged_leaves(tree: Tree, unseen: Array, shares: Array) -> Array:
    """The leaves, each averaged over all levels of the columns that `unseen` marks."""
    bit = 1 << jnp.arange(len(tree.feature))
    right = goes_right(jnp.arange(shares.shape[1])[:, None], tree.threshold, tree.missing_right)

    def average(leaves: Array, column: Array) -> tuple[Array, None]:
        own_bits = jnp.where(tree.feature == column, bit, 0)
        other_bits = jnp.arange(len(leaves)) & ~own_bits.sum()
        by_level = leaves[(right * own_bits).sum(axis=1)[:, None] | other_bits]
        mean = (shares[column][:, None, None] * by_level).sum(axis=0)
        return jnp.where(unseen[column] & (column >= 0), mean, leaves), None

    return jax.lax.scan(average, tree.leaves, tree.feature)[0]


def blank_trees(count: int, depth: int, kappa: Array) -> Tree:
    """A stack of trees that are 0 everywhere, with outputs and floats like `kappa`'s."""
    splits = [np.full((count, depth), field) for field in NO_SPLIT]
    shapes = (2**depth, len(kappa)), (2**depth,), (len(kappa),)
    floats = [np.zeros((count, *shape), kappa.dtype) for shape in shapes]
    fields: list[Any] = [*splits, np.zeros((count, depth), np.float32), *floats]
    return Tree(*fields)


def deepened(trees: Tree, depth: int) -> Tree:
    """The same stacked trees, on the host, with idle levels added to reach `depth`."""
    extra = depth - trees.feature.shape[1]

    def padded(array: Array, width: int, value: Any = 0) -> Any:
        return np.pad(array, [(0, 0), (0, width)], constant_values=value)

    feature, threshold, missing_right = map(padded, trees.splits, [extra] * 3, NO_SPLIT)
    leaves: Any = np.tile(trees.leaves, (1, 2**extra, 1))
    gain, weight = padded(trees.gain, extra), padded(trees.weight, 2**depth - trees.weight.shape[1])
    return Tree(feature, threshold, missing_right, gain, leaves, weight, trees.kappa)
