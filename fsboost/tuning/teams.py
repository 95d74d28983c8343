"""Grows the folds of one or more candidates in step, side by side on the cores."""

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from fsboost.arrays import float_type
from fsboost.boosting.curves import curve_of
from fsboost.boosting.job import Plan
from fsboost.boosting.stage import Goal, Part, Stage, stage
from fsboost.checks import errors_in
from fsboost.kernels.cpu.bridge import THREADS
from fsboost.tuning.folds import Fold

Job = Callable[[], int]  # grows a chunk, and returns its number of trees


def stages_for(
    goal: Goal,
    given: Mapping[str, Any],
    rows: Part,
    folds: Sequence[Fold],
    like: Sequence[Stage] | None = None,
) -> list[Stage]:
    """A stage for each fold, from its own training rows, all in shapes that compile once."""
    most_train, most_held = (max(map(len, sides)) for sides in zip(*folds, strict=True))
    stages = []
    for k, (train, held) in enumerate(folds):
        with errors_in(f"fold {k}, counting only its own rows"):
            parts = rows.take(train, most_train), rows.take(held, most_held)
            stages.append(stage(goal, given, *parts, like=like[k] if like else None))
    slots = max(each.data.bins.slots for each in stages)
    return [s._replace(data=s.data.replace(bins=replace(s.data.bins, slots=slots))) for s in stages]


class Team:
    """One model for each fold. They stop together, by their mean validation curve."""

    def __init__(self, plan: Plan, stages: Sequence[Stage]) -> None:
        self.plan, self.runs, self.started = plan, [plan.run_on(each) for each in stages], False

    def curves(self, rows: str, metric: str | None = None) -> NDArray[np.float64]:
        """(folds, rounds + 1) of the loss, or of a metric."""
        readings = [run.readings(rows) for run in self.runs]
        return np.array(
            [curve_of(r) if metric is None else r.metrics[metric] for r in readings], float
        )

    def next_jobs(self) -> list[Job]:
        left = trees_left(self.plan, self.runs[0].grown, lambda: best_round(self.curves("valid")))
        if self.started and not left:  # a model of no trees still needs an empty chunk
            return []
        self.started, length = True, min(left, *(run.pace.trees for run in self.runs))
        return [functools.partial(run.extend, length) for run in self.runs]


def trees_left(plan: Plan, grown: int, best: Callable[[], int]) -> int:
    """How many more trees are sure to be needed."""
    end = plan.n_trees
    if plan.patience is not None and plan.patience < end and grown < end:
        end = min(end, best() + plan.patience)
    return max(end - grown, 0)


def best_round(curves: NDArray) -> int:
    return int(np.argmin(np.nan_to_num(curves.mean(axis=0), nan=np.inf)))


def standard_error(by_fold: NDArray) -> Any:
    """Of the mean over the first axis; 0 for a single fold."""
    return by_fold.std(axis=0, ddof=len(by_fold) > 1) / np.sqrt(len(by_fold))


def grow_together(teams: Sequence[Any], count: Callable[[int], Any]) -> None:
    """Run the teams' or heats' `next_jobs` until there are none."""
    is_x64 = float_type() == np.float64  # a thread starts without its caller's context

    def do(job: Job) -> int:
        with jax.enable_x64(is_x64):
            return job()

    with ThreadPoolExecutor(THREADS) as pool:
        while jobs := [job for team in teams for job in team.next_jobs()]:
            for grown in pool.map(do, jobs):
                count(grown)
