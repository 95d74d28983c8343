"""Grows the folds of one or more candidates in step, side by side on the cores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from fsboost.arrays import float_type
from fsboost.boosting.curves import curve_of
from fsboost.boosting.job import Plan
from fsboost.boosting.run import Run
from fsboost.boosting.stage import Goal, Part, Stage, stage
from fsboost.checks import errors_in
from fsboost.kernels.cpu.bridge import THREADS
from fsboost.tuning.folds import Fold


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
    """One candidate's folds. They stop together, by their mean validation curve."""

    def __init__(self, plan: Plan, stages: Sequence[Stage], judge: str | None = None) -> None:
        self.plan, self.judge = plan, judge
        self.runs = [plan.run_on(each) for each in stages]

    def curves(self, rows: str, metric: str | None = None) -> NDArray[np.float64]:
        """(folds, rounds + 1) of the loss, or of a metric."""
        readings = [run.readings(rows) for run in self.runs]
        return np.array(
            [curve_of(r) if metric is None else r.metrics[metric] for r in readings], float
        )

    def wanted(self) -> int:
        """The length of the next chunk. No tree in it can prove needless."""
        grown, patience = self.runs[0].grown, self.plan.patience
        end = self.plan.n_trees
        if patience is not None and patience < end and grown < end:
            best = max(best_round(self.curves("valid", name)) for name in {None, self.judge})
            end = min(end, best + patience)
        return min(end - grown, *(run.pace for run in self.runs))


def best_round(curves: NDArray) -> int:
    return int(np.argmin(np.nan_to_num(curves.mean(axis=0), nan=np.inf)))


def standard_error(by_fold: NDArray) -> float:
    return float(by_fold.std(ddof=1) / np.sqrt(len(by_fold))) if len(by_fold) > 1 else 0.0


def grow_together(teams: Sequence[Team], count: Callable[[int], Any]) -> None:
    is_x64 = float_type() == np.float64  # a thread starts without its caller's context

    def extend(job: tuple[Run, int]) -> int:
        with jax.enable_x64(is_x64):
            return job[0].extend(job[1])

    jobs = _jobs(teams, least=0)
    with ThreadPoolExecutor(THREADS) as pool:
        while jobs:
            for grown in pool.map(extend, jobs):
                count(grown)
            jobs = _jobs(teams, least=1)


def _jobs(teams: Iterable[Team], least: int) -> list[tuple[Run, int]]:
    wanted = [(team, team.wanted()) for team in teams]
    return [(run, length) for team, length in wanted if length >= least for run in team.runs]
