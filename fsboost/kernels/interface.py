"""What a backend provides. Kernels know nothing of losses, and decide nothing.

Shapes: n rows, F columns, K outputs, L leaves, C channels, S slots.

A channel is one integer (curvature, gradient) pair per row: one channel per output, then
one more, whose curvature is the row's weight, if leaves have a least weight.

Histograms are (L, C, S, 2) int32. Column j owns slots `starts[j]` to `starts[j + 1]`, one
per bin, and a slot sums the rows in that bin or a lower one. Spare slots are zero. Being
integers and linear in the rows, they are equal on all backends and can go through a `psum`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from fsboost.arrays import static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bins:
    """The training rows' bins."""

    columns: Array  # (F, n) uint8
    blocks: Array  # (ceil(F / 8), n, 8) uint8: the same, dealt evenly into 8-byte words
    starts: Array  # (F + 1,) int32
    slots: int = static()  # S, rounded up so that similar tables share a compilation


class Split(NamedTuple):
    """One level's question, or with a leading axis a whole tree's."""

    feature: Array  # int32; -1 where the level asks nothing
    threshold: Array  # int32; higher bins go right
    missing_right: Array  # bool


class Level(NamedTuple):
    """A tree's leaves so far."""

    histograms: Array  # of this device's rows
    rows: Any  # which rows are in which leaf, in a form of the backend's own


class Limits(NamedTuple):
    """The gain formula's settings in the histograms' integer units: (K,) float32 each."""

    l2: Array
    l1: Array
    max_step: Array
    min_curvature: Array
    min_weight: Array  # compared with the last channel's curvature
    unit: Array  # what a gain of 1 is worth in units of the loss


class Allowed(NamedTuple):
    """The splits to choose from. A column that has none gains minus infinity."""

    first: Array  # (F,) int32: each column's lowest threshold
    stop: Array  # (F,) int32: one past its highest
    signs: Array  # (F, K) float32, or (F, 0): a leaf gains nothing by a step against its sign


class Candidates(NamedTuple):
    """Each column's best split: (F,) each. Ties go to missing-left, then to the lower bin."""

    gain: Array
    threshold: Array
    missing_right: Array


class Moments(NamedTuple):
    """Weighted sums over the rows: (K,) each."""

    abs_gradient: Array
    squared_gradient: Array
    flat_gradient: Array  # |gradient| of the rows that have no curvature
    curvature: Array
    weight: Array
    rows: Array  # how many have any weight


def leaf_type(depth: int) -> np.dtype:
    """The type of a leaf index, whose bit d says that the row went right at level d."""
    return np.dtype(np.uint8 if depth <= 8 else np.uint16)


class Backend(Protocol):
    def quantise(self, g: Array, c: Array, g_scale: Array, c_scale: Array) -> Array:
        """Scale (C, n) gradients and curvatures, and round them to (C, n, 2) pairs."""

    def root(self, bins: Bins, pairs: Array) -> Level:
        """All rows as one leaf."""

    def deepen(self, bins: Bins, pairs: Array, level: Level, split: Split) -> Level:
        """Split every leaf."""

    def score(self, bins: Bins, histograms: Array, limits: Limits, allowed: Allowed) -> Candidates:
        """Find each column's split with the greatest gain, summed over leaves and outputs."""

    def assign(self, columns: Array, splits: Split) -> Array:
        """Each row's leaf in one tree."""

    def leaf_sums(self, values: Array, leaf: Array, n_leaves: int) -> Array:
        """Sum (..., n) floats by leaf, without a long float32 sum's loss of precision."""

    def total(self, values: Array) -> Array:
        """Sum (..., n) floats over the rows, as precisely."""

    def moments(self, g: Array, c: Array, weight: Array) -> Moments:
        """Summarise weighted (K, n) gradients and curvatures."""
