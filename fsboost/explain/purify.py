"""The least squares behind the tables. Arrays have one axis per column, then the outputs."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import NDArray

PRIOR = 1e-6  # the share of the weight that is spread over all cells, to settle the empty ones
TOLERANCE = 1e-11
MOST_STEPS = 2000


def margins(weight: NDArray) -> list[NDArray[np.float64]]:
    """Each axis's shares of the weight."""
    axes = range(weight.ndim)
    return [weight.sum(tuple(set(axes) - {axis})) / weight.sum() for axis in axes]


def purify(values: NDArray, weight: NDArray) -> list[NDArray[np.float64]]:
    """Take from a table, in place, all that tables of one column fewer can hold; return those.

    Every slice of what stays has a weighted mean of 0. Empty cells leave some freedom, so this
    starts from the answer for independent columns and changes it as little as it can.
    """
    parts = []
    for axis, shares in enumerate(margins(weight)):
        parts.append(np.tensordot(shares, values, (0, axis)))
        values -= np.expand_dims(parts[-1], axis)
    if weight.ndim > 1:
        filled = np.nonzero(weight)
        groups = [
            np.ravel_multi_index(filled[:axis] + filled[axis + 1 :], part.shape[:-1])
            for axis, part in enumerate(parts)
        ]
        sizes = [part[..., 0].size for part in parts]
        for axis, effect in enumerate(additive_fit(values[filled], weight[filled], groups, sizes)):
            parts[axis] += effect.reshape(parts[axis].shape)
            values -= np.expand_dims(effect.reshape(parts[axis].shape), axis)
    return parts


def additive_fit(
    values: NDArray, weight: NDArray, groups: Sequence[NDArray], sizes: Sequence[int]
) -> list[NDArray[np.float64]]:
    """For each way of grouping the (n, K) values, effects whose sum fits them best."""
    starts = np.cumsum([0, *sizes])
    places = np.stack(groups, axis=1) + starts[:-1]
    roots = np.sqrt(weight / weight.sum())
    norms = np.sqrt(np.bincount(places.ravel(), np.repeat(roots**2, len(groups)), starts[-1]))
    norms[norms == 0] = 1
    rows = np.arange(0, places.size + 1, len(groups))
    entries = (roots[:, None] / norms[places]).ravel()
    design = scipy.sparse.csr_array((entries, places.ravel(), rows), (len(weight), starts[-1]))
    solve = functools.partial(
        scipy.sparse.linalg.lsqr, atol=TOLERANCE, btol=TOLERANCE, conlim=0, iter_lim=MOST_STEPS
    )
    effects = np.stack([solve(design, roots * output)[0] / norms for output in values.T], axis=1)
    return np.split(effects, starts[1:-1])


def low_orders(
    values: NDArray, weight: NDArray, order: int
) -> Iterator[tuple[tuple[int, ...], NDArray[np.float64]]]:
    """Tables on up to `order` axes whose sum is nearest to a small table, with their axes."""
    spread = [shares + PRIOR for shares in margins(weight)]
    weight = weight / weight.sum() + PRIOR * functools.reduce(np.multiply.outer, spread)
    # Treatment coding: a cell has a parameter if at most `order` of its places are not the first.
    cells = np.indices(weight.shape).reshape(weight.ndim, -1)
    has_parameter = np.count_nonzero(cells, axis=0) <= order
    design = np.ones((weight.size, has_parameter.sum()), bool)
    for size, places in zip(weight.shape, cells, strict=True):
        own = places[has_parameter]
        design &= ((own == 0) | (own == np.arange(size)[:, None]))[places]
    weighted = design.T * weight.ravel()
    effects = np.zeros(values.shape)
    targets = weighted @ values.reshape(weight.size, -1)
    effects[has_parameter.reshape(weight.shape)] = np.linalg.solve(weighted @ design, targets)
    for axes in itertools.combinations(range(weight.ndim), order):
        part = effects[tuple(slice(None) if axis in axes else 0 for axis in range(weight.ndim))]
        table = part.copy()
        part[...] = 0  # so that the next tables do not count these parameters again
        for axis in range(order):
            along = np.moveaxis(table, axis, 0)
            along[1:] += along[0]
        yield axes, table
