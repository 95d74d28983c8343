"""Bins for a column of labels. A level's code is its own shrunken Newton step, sum g / sum c."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsboost.data.columns import Column, Labels, Numbers, as_labels
from fsboost.data.numeric import fit_numbers
from fsboost.data.table import title

FEW_LEVELS = 32  # up to this many, each level keeps a bin of its own
FOLDS = 5
PRIOR_ROWS = 10  # the rows' worth of curvature that shrinks a code towards 0
UNSEEN = 0  # the bin of a new level among few; such columns have no other use for it


class Residuals(NamedTuple):
    """What the intercept leaves unexplained: weighted, and 0 on rows of no weight."""

    g: NDArray
    c: NDArray
    unit: float  # one row's worth of curvature
    y: NDArray  # breaks ties between codes


@dataclass(frozen=True, eq=False)
class Levels:
    name: Hashable
    levels: tuple[Hashable, ...]

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @functools.cached_property
    def _kinds(self) -> set[str]:
        return _kinds_of(self.levels)

    def positions(self, column: Column) -> NDArray[np.intp]:
        """Each row's place in `levels`, or -1. Levels match by value, never by their codes."""
        labels = as_labels(column)
        kinds = _kinds_of(labels.levels)
        if kinds and self._kinds and kinds.isdisjoint(self._kinds):
            (was, *_), (is_, *_) = self._kinds, kinds
            raise TypeError(
                f"{title(self.name)} had {was} for levels in training, but has {is_} here, "
                f"so none would match. Convert it to {was}."
            )
        found = [self._positions.get(level, -1) for level in labels.levels]
        return np.array(found, np.intp)[labels.codes]


@dataclass(frozen=True, eq=False)
class FewLevels(Levels):
    """Level i has bin i + 1. A new level is predicted as the weighted mean of them all."""

    shares: NDArray[np.float64]  # of the training weight

    @property
    def n_bins(self) -> int:
        return len(self.levels) + 1

    @property
    def bins_by_position(self) -> NDArray[np.uint8]:
        return np.append(np.arange(1, self.n_bins), UNSEEN).astype(np.uint8)

    def bin(self, column: Column) -> NDArray[np.uint8]:
        return self.bins_by_position[self.positions(column)]

    def trains_apart(self, bins: NDArray[np.uint8]) -> bool:
        return bool((bins == UNSEEN).any())

    def bin_for_training(self, column: Column, weight: NDArray) -> NDArray[np.uint8]:
        """New levels train as known ones, drawn by their shares, which is how they predict."""
        bins = self.bin(column)
        new = np.flatnonzero(bins == UNSEEN)
        bins[new] = 1 + np.random.default_rng(0).choice(len(self.levels), len(new), p=self.shares)
        return bins


@dataclass(frozen=True, eq=False)
class ManyLevels(Levels):
    """Codes are binned as numbers. A row trains on a code that has not seen its own target."""

    bins: NDArray[np.uint8]  # (1 + FOLDS, levels + 1): from all rows, then without each fold
    seed: int  # of the folds. The last entry of each row of `bins` is for new levels.

    @property
    def n_bins(self) -> int:
        return int(self.bins.max()) + 1

    @property
    def bins_by_position(self) -> NDArray[np.uint8]:
        return self.bins[0]

    def bin(self, column: Column) -> NDArray[np.uint8]:
        return self.bins_by_position[self.positions(column)]

    def trains_apart(self, bins: NDArray[np.uint8]) -> bool:
        return True

    def bin_for_training(self, column: Column, weight: NDArray) -> NDArray[np.uint8]:
        return self.bins[1 + _folds(weight, self.seed), self.positions(column)]


def fit_levels(
    name: Hashable, column: Labels, weight: NDArray, residuals: Residuals, max_bins: int, seed: int
) -> FewLevels | ManyLevels:
    used = np.flatnonzero(np.bincount(column.codes, weight))
    levels = tuple(dict.fromkeys(column.levels[code] for code in used))
    size = len(levels) + 1  # the last place takes the levels that have no weight
    place = Levels(name, levels).positions(column) % size

    def codes(g: NDArray, c: NDArray) -> NDArray[np.float64]:
        stiffness = c + PRIOR_ROWS * residuals.unit
        return np.divide(g, stiffness, out=np.zeros_like(g), where=stiffness > 0)

    if len(levels) <= FEW_LEVELS:
        terms = residuals.g, residuals.c, residuals.y, weight
        g, c, y, mass = (np.bincount(place, term, size)[:-1] for term in terms)
        keys = _rounded(-codes(g, c)), _rounded(y / mass), map(repr, levels)
        order = [key[-1] for key in sorted(zip(*keys, range(len(levels)), strict=True))]
        return FewLevels(name, tuple(levels[i] for i in order), mass[order] / mass.sum())

    cell = _folds(weight, seed) * size + place
    terms = residuals.g, residuals.c, weight
    g, c, mass = (np.bincount(cell, term, FOLDS * size).reshape(FOLDS, size) for term in terms)
    others = np.vstack([np.ones(FOLDS), 1 - np.eye(FOLDS)])
    table = -codes(others @ g, others @ c)
    numbers = fit_numbers(name, Numbers(table[1:].ravel()), mass.ravel(), max_bins)
    return ManyLevels(name, levels, numbers.bin(Numbers(table.ravel())).reshape(-1, size), seed)


def _folds(weight: NDArray, seed: int) -> NDArray[np.intp]:
    """By position among the rows that count, so rows added at the end move no other's fold."""
    counts = weight > 0
    folds = np.zeros(len(weight), np.intp)
    folds[counts] = np.random.default_rng(seed).integers(FOLDS, size=np.count_nonzero(counts))
    return folds


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values that differ only by rounding errors tie."""
    return np.round(values / (abs(values).max() or 1), 6)


def _kinds_of(levels: list[Hashable] | tuple[Hashable, ...]) -> set[str]:
    return {"text" if kind is str else "numbers" for kind in {*map(type, levels)} - {type(None)}}
