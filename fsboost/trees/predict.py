"""Adds stacked trees to (K, n) scores, in their order, so that every route gives the same bits."""

from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from fsboost.kernels import xla
from fsboost.kernels.cpu import host
from fsboost.trees.tree import Rows, Tree, averaged_leaves, values_at

_averaged_leaves = jax.jit(jax.vmap(averaged_leaves, (0, None, None)))


def add_on_host(boost: NDArray, trees: Any, rows: Any) -> NDArray:
    """For NumPy arrays. This writes to `boost`."""
    splits = [np.ascontiguousarray(field) for field in trees.splits]

    def add(sums: NDArray, columns: NDArray, leaves: Any) -> NDArray:
        arrays = np.ascontiguousarray(columns), *splits, np.ascontiguousarray(leaves, sums.dtype)
        host.add_trees(sums, *arrays)
        return sums

    if rows.unseen is None:
        return add(boost, rows.columns, trees.leaves)
    for number, unseen in enumerate(rows.unseen.patterns):
        chosen = np.flatnonzero(rows.unseen.pattern == number)
        with jax.ensure_compile_time_eval():
            leaves = _averaged_leaves(trees, unseen, rows.unseen.shares) if number else trees.leaves
        boost[:, chosen] = add(boost.take(chosen, 1), rows.columns.take(chosen, 1), leaves)
    return boost


@jax.jit
def add_on_device(boost: Array, trees: Tree, rows: Rows) -> Array:
    """In plain JAX, which can be differentiated and exported."""

    def over(rows: Rows) -> Array:
        def add(boost: Array, tree: Tree) -> tuple[Array, None]:
            return boost + values_at(tree, rows, xla), None

        return jax.lax.scan(add, boost, trees)[0]

    if rows.unseen is None:
        return over(rows)
    all_seen = rows._replace(unseen=None)
    return jax.lax.cond(rows.unseen.patterns.any(), lambda: over(rows), lambda: over(all_seen))
