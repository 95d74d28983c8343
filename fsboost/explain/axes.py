"""One column as an axis of tables: its cells, their labels, and how trees sort them."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsboost.data.categories import FewLevels, Levels, _by_name
from fsboost.data.columns import Column
from fsboost.data.numeric import NumberBins
from fsboost.data.schema import Schema
from fsboost.explain.display import MISSING_LABEL, UNSEEN_LABEL, in_units
from fsboost.explain.grids import numbers_in
from fsboost.explain.stack import Stack, owners
from fsboost.kernels.formulas import MISSING


class Sorting(NamedTuple):
    """How one tree sorts a column's atoms."""

    answers: NDArray[np.int64]  # the distinct ways in which they set the bits of a leaf's index
    answer: NDArray[np.intp]  # each atom's place among those
    unseen: NDArray[np.float64] | None  # the mix of answers that stands for the last atom


@dataclass(frozen=True, eq=False)
class Intervals:
    """An atom is a bin, with the missing one last. A cell is a run of atoms between two cuts."""

    position: int  # in `schema.columns`
    encoding: NumberBins

    @property
    def _has_missing(self) -> bool:
        return self.encoding.missing_bin == MISSING

    def atoms(self, column: Column) -> NDArray[np.intp]:
        return (self.encoding.bin(column).astype(np.intp) - 1) % self.encoding.n_bins

    def cuts(self, tree: Stack) -> set[int]:
        """The atoms at which this tree starts a new cell."""
        thresholds = tree.threshold[tree.feature == self.position].tolist()
        return {cut for cut in thresholds if 0 < cut <= len(self.encoding.edges)}

    def size(self, cuts: set[int]) -> int:
        return 1 + len(cuts) + self._has_missing

    def starts(self, cuts: set[int]) -> NDArray[np.intp]:
        """Each cell's first atom."""
        return np.array([0, *sorted(cuts), *[self.encoding.n_bins - 1] * self._has_missing])

    def sorting(self, tree: Stack) -> Sorting:
        bins = np.arange(1, self.encoding.n_bins + self._has_missing) % self.encoding.n_bins
        answers = tree.answers(self.position, bins)[0]
        return Sorting(*np.unique(answers, return_inverse=True), None)

    def edges(self, starts: NDArray) -> NDArray | None:
        inner = starts[1 : len(starts) - self._has_missing]
        return in_units(self.encoding.edges[inner - 1], self.encoding.kind)

    def marks(self, column: Column) -> list[str]:
        """The text at which each atom starts."""
        edges, kind = self.encoding.edges, self.encoding.kind
        if kind == "numbers":
            return ["-inf", *_shortest(edges, np.unique(numbers_in(column))), "inf"]
        texts = [str(edge).removesuffix(" 00:00:00") for edge in in_units(edges, kind).tolist()]
        return ["-inf", *texts, "inf"]

    def labels(self, starts: NDArray, marks: list[str]) -> list[str]:
        ends = [marks[start] for start in starts[: len(starts) - self._has_missing]]
        intervals = [f"({low}, {high}]" for low, high in itertools.pairwise([*ends, marks[-1]])]
        return intervals + [MISSING_LABEL] * self._has_missing


@dataclass(frozen=True, eq=False)
class Categories:
    """An atom is a level, in order of name and with a new level last. Each is its own cell."""

    encoding: Levels  # the levels in that order
    bins: dict[int, NDArray[np.uint8]]  # each atom's, by position in `schema.columns`
    shares: dict[int, NDArray[np.float64]]  # for the one encoding, if any, that averages

    def atoms(self, column: Column) -> NDArray[np.intp]:
        return self.encoding.positions(column) % self.size(set())

    def cuts(self, tree: Stack) -> set[int]:
        return set()

    def size(self, cuts: set[int]) -> int:
        return len(self.encoding.levels) + 1

    def starts(self, cuts: set[int]) -> NDArray[np.intp]:
        return np.arange(self.size(cuts))

    def sorting(self, tree: Stack) -> Sorting:
        answers = np.sum([tree.answers(j, bins)[0] for j, bins in self.bins.items()], axis=0)
        for j, shares in self.shares.items():
            drawn = answers[-1] & ~tree.levels_of(j) | tree.answers(j, np.flatnonzero(shares))[0]
            distinct, place = np.unique(np.append(answers[:-1], drawn), return_inverse=True)
            mix = np.bincount(place[-len(drawn) :], shares[shares > 0], len(distinct))
            return Sorting(distinct, place[: len(answers)], mix)
        return Sorting(*np.unique(answers, return_inverse=True), None)

    def edges(self, starts: NDArray) -> NDArray | None:
        return None

    def marks(self, column: Column) -> list[str]:
        levels = self.encoding.levels
        return [*(MISSING_LABEL if one is None else str(one) for one in levels), UNSEEN_LABEL]

    def labels(self, starts: NDArray, marks: list[str]) -> list[str]:
        return marks


Axis = Intervals | Categories


def axis_of(schema: Schema, column: int) -> Axis:
    first = schema.columns[column]
    if isinstance(first, NumberBins):
        return Intervals(column, first)
    levels = tuple(sorted(first.levels, key=_by_name))
    bins, shares = {}, {}
    for j in np.flatnonzero(owners(schema) == column).tolist():
        encoding = schema.columns[j]
        by_level = dict(zip(encoding.levels, encoding.bins_by_position, strict=False))
        bins[j] = np.array([*map(by_level.get, levels), encoding.bins_by_position[-1]])
        if isinstance(encoding, FewLevels):
            shares[j] = schema.shares[j]
    return Categories(Levels(first.name, levels), bins, shares)


def _shortest(edges: NDArray, values: NDArray) -> list[str]:
    """Six digits or more: enough to tell the edges apart, and to keep each value on its side."""
    sides = values.searchsorted(edges, "right")
    for digits in range(6, 18):
        rounded = np.array([f"{edge:.{digits}g}" for edge in edges], float)
        if (np.diff(rounded) > 0).all() and (values.searchsorted(rounded, "right") == sides).all():
            break
    return [repr(edge).removesuffix(".0") for edge in rounded.tolist()]
