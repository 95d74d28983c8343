"""`search`: the settings that cross-validate best."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fsboost.boosting.job import Plan, read_goal, read_plan
from fsboost.boosting.run import progress_bar
from fsboost.boosting.settings import FIT_DEFAULTS, with_defaults
from fsboost.boosting.stage import Goal, Part, Stage, padded_size, stage
from fsboost.checks import errors_in
from fsboost.data.frames import frame, library_of
from fsboost.data.numeric import NumberBins
from fsboost.data.table import read_table
from fsboost.losses.glm import SQUARED_ERROR
from fsboost.losses.loss import Loss
from fsboost.losses.probes import link_of, sample_of
from fsboost.model.ensemble import Ensemble
from fsboost.tuning.folds import Fold, read_folds
from fsboost.tuning.grid import candidates_of, parameters_of, with_parameters
from fsboost.tuning.heats import SCORES_IN_HEAT, Heat, heat_size
from fsboost.tuning.teams import best_round, grow_together, stages_for, standard_error

BINNING = "max_bins", "categorical", "backend"
CODING = "intercept", "seed"  # these and the loss change only the codes of categories
WAVE_ROWS = 4_000_000  # heats grow together while all their folds have fewer rows than this


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    candidates: tuple[dict[str, Any], ...]
    n_trees: NDArray[np.int64]  # each candidate's best
    scores: NDArray[np.float64]  # (candidates, folds): the validation loss, or the metric, there
    best: dict[str, Any]  # the candidate with the least mean score, and its n_trees
    model: Ensemble  # fitted with those on all rows
    library: nw.Implementation

    @property
    def table(self) -> Any:
        """A data frame with a row for each candidate, in order."""
        columns = {
            "max_trees" if name == "n_trees" else name: _shown([c[name] for c in self.candidates])
            for name in self.candidates[0]
        }
        errors = [standard_error(by_fold) for by_fold in self.scores]
        summary = {"n_trees": self.n_trees, "score": self.scores.mean(axis=1), "error": errors}
        return frame(columns | summary, self.library)

    def __repr__(self) -> str:
        return f"Search({len(self.candidates):,} candidates, best={self.best})"


class Entry(NamedTuple):
    """A candidate, read and checked."""

    goal: Goal
    rows: Part
    plan: Plan


def search(
    X: Any,
    y: Any,
    loss: Any = SQUARED_ERROR,
    grid: Mapping[str, Any] | None = None,
    draws: int | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    *,
    folds: Any = 5,
    groups: Any = None,
    stratify: bool | None = None,
    weight: Any = None,
    offset: Any = None,
    progress: bool | None = None,
    **settings: Any,
) -> Search:
    """Cross-validate candidates on the same folds, each at its own best number of trees.

    Args:
        grid: From the name of a setting, of a parameter of the loss, or "loss", to a list of
            values or a SciPy distribution.
        draws: How many candidates to draw at random; by default all combinations are tried.
        metric: A function of (f, y), or a `Loss`, to minimise in place of each one's own loss.

    The other arguments and the settings are those of `cross_validate`.
    """
    base = with_defaults(settings, FIT_DEFAULTS)
    candidates = candidates_of(grid, draws, base["seed"])
    of_loss = [n for n in candidates[0] if n == "loss" or n not in FIT_DEFAULTS]
    known = FIT_DEFAULTS | dict.fromkeys(["loss", *parameters_of(candidates[0].get("loss", loss))])
    with errors_in("grid"):
        with_defaults(candidates[0], known)
    if twice := [name for name in candidates[0] if name in settings and name != "seed"]:
        raise ValueError(f"{twice[0]!r} is both in grid and a fixed setting. Drop one.")

    table, metrics = read_table(X).cached(), None if metric is None else {"metric": metric}
    goals: dict[int, tuple[Goal, Part]] = {}
    by_loss = _grouped(range(len(candidates)), lambda i: _key(candidates[i], of_loss))
    if len(by_loss) > 1 and metric is None:
        raise ValueError("grid varies the loss, and different losses do not compare. Pass metric=.")
    for members in by_loss:
        values = {name: candidates[members[0]][name] for name in of_loss}
        own = with_parameters(values.pop("loss", loss), values)
        goals |= dict.fromkeys(members, read_goal(table, y, own, weight, offset, metrics))
    first, rows = goals[0]
    _check_one_scale([goals[members[0]][0].loss for members in by_loss], metric, rows)
    pairs = read_folds(folds, groups, stratify, X, rows, first.loss, base["seed"])

    size, entries = padded_size(max(len(train) for train, _ in pairs)), []
    for i, candidate in enumerate(candidates):
        given = base | {name: value for name, value in candidate.items() if name in FIT_DEFAULTS}
        entries.append(Entry(*goals[i], read_plan(given, goals[i][0].loss, size)))
    with progress_bar(progress, None) as bar:
        n_trees, scores = _scored(entries, pairs, metrics and "metric", bar.update)

    winner = best_round(scores.T)
    goal, rows, plan = entries[winner]
    run = read_plan(plan.given, goal.loss, rows.size).run_on(stage(goal, plan.given, rows, None))
    best = candidates[winner] | {"n_trees": int(n_trees[winner])}
    model = run.grow(best["n_trees"], None, progress)
    return Search(tuple(candidates), n_trees, scores, best, model, library_of(X))


def _scored(
    entries: Sequence[Entry], folds: Sequence[Fold], judge: Any, count: Callable[[int], Any]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each entry's best number of trees, and its folds' scores there."""
    n_trees, scores = np.zeros(len(entries), np.int64), np.zeros((len(entries), len(folds)))

    def coding(i: int) -> Hashable:
        return id(entries[i].goal), _key(entries[i].plan.given, CODING)

    for alike in _grouped(range(len(entries)), lambda i: _key(entries[i].plan.given, BINNING)):
        shared: list[Stage] | None = None
        for members in _grouped(alike, coding):
            goal, rows, plan = entries[members[0]]
            stages = stages_for(goal, plan.given, rows, folds, shared)
            if all(isinstance(c, NumberBins) for c in stages[0].data.schema.columns):
                shared = stages
            heats = _heats(members, entries, stages[0])
            at_once = max(1, WAVE_ROWS // max(rows.size, SCORES_IN_HEAT) // len(folds))
            for first in range(0, len(heats), at_once):
                wave = heats[first : first + at_once]
                grown = [Heat([entries[i].plan for i in own], stages, judge) for own in wave]
                grow_together(grown, count)
                for own, heat in zip(wave, grown, strict=True):
                    for place, i in enumerate(own):
                        curves = heat.curves(place, judge)
                        n_trees[i] = best_round(curves)
                        scores[i] = curves[:, n_trees[i]]
    return n_trees, scores


def _heats(members: list[int], entries: Sequence[Entry], on: Stage) -> list[list[int]]:
    def program(i: int) -> Hashable:
        leaves, structure = jax.tree.flatten(entries[i].plan.settings_on(on))
        return entries[i].plan.scheme, structure, tuple(map(np.shape, leaves))

    return [
        alike[first : first + size]
        for alike in _grouped(members, program)
        for size in [heat_size(entries[alike[0]].plan, on)]
        for first in range(0, len(alike), size)
    ]


def _check_one_scale(losses: list[Loss], metric: Any, rows: Part) -> None:
    """The metric gets raw scores, so these must mean the same to all."""
    sample = sample_of(rows.targets.y, rows.targets.weight)
    links = {link_of(loss, sample) for loss in losses} | {getattr(metric, "link", None)}
    if len(links - {None}) > 1:
        raise ValueError(
            f"The losses and the metric have different links, {sorted(map(str, links - {None}))}, "
            "so their raw scores do not compare. Search each link apart, with a metric for it."
        )


def _key(values: Mapping[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
    return tuple(v if isinstance(v, Real | str) else id(v) for v in map(values.get, names))


def _grouped(items: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _shown(values: list[Any]) -> list[Any]:
    """A column that any data frame can hold."""
    if all(isinstance(value, int) for value in values):
        return values
    if all(isinstance(value, Real) for value in values):
        return [float(value) for value in values]
    return [str(value) for value in values]
