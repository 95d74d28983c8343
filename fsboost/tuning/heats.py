"""Candidates that share their folds and a compilation. Only their validation curves are kept."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from fsboost.boosting.chunk import Setup, chunk, compiled_for
from fsboost.boosting.core import check_sound
from fsboost.boosting.curves import Reading, curve_of
from fsboost.boosting.job import Plan
from fsboost.boosting.run import NEVER, Pace, fresh_state
from fsboost.boosting.stage import Stage
from fsboost.tuning.teams import Job, best_round, trees_left

MOST_IN_HEAT = 16
SCORES_IN_HEAT = 2**15  # with more, the cost of a call no longer shows


def heat_size(plan: Plan, stage: Stage) -> int:
    """A short heat is filled up with idle candidates, so that one compilation serves all."""
    most = MOST_IN_HEAT if plan.settings.dropout is None else 1  # DART's state holds its trees
    return int(np.clip(SCORES_IN_HEAT // stage.state.position.boost.size, 1, most))


def _chunks(setup: Setup, state: Any, watch: Any, lengths: Any) -> Any:
    """`chunk` for each candidate in turn. Their settings, states and lengths are stacked."""

    def one(own: Any) -> Any:
        settings, state, watch, length = own
        patience = jax.numpy.int32(NEVER)
        state, watch, _, log = chunk(
            setup._replace(settings=settings), state, watch, length, patience
        )
        return state, watch, log.valid

    return jax.lax.map(one, (setup.settings, state, watch, lengths))


class Lane:
    """One fold of a heat."""

    def __init__(self, plans: Sequence[Plan], stage: Stage) -> None:
        origin, watch = jax.tree.map(np.asarray, (stage.state, stage.watch))
        starts = []
        for plan in plans:
            own = plan.settings_on(stage)
            starts.append(
                (own, fresh_state(origin, plan.scheme, own, plan.given["optimizer"]), watch)
            )
        starts += starts[:1] * (heat_size(plans[0], stage) - len(plans))
        settings, self.state, self.watch = jax.tree.map(lambda *parts: np.array(parts), *starts)
        self.setup = Setup(stage.train, stage.valid, stage.data.bins, plans[0].scheme, settings)
        lengths = np.zeros(len(starts), np.int32)
        self._chunks = compiled_for(_chunks, self.setup, self.state, self.watch, lengths)
        self.pace, self.first = Pace(stage, settings.depth), stage.readings["valid"]
        self._logs: list[tuple[NDArray, Reading]] = []

    def extend(self, lengths: NDArray[np.int32]) -> int:
        began = time.perf_counter()
        self.state, self.watch, log = self._chunks(self.setup, self.state, self.watch, lengths)
        self._logs.append((lengths, jax.tree.map(np.asarray, log)))
        for failed in np.flatnonzero(~np.asarray(self.state.sound)):
            check_sound(
                jax.tree.map(lambda a, at=failed: a[at], self.state), self.setup.train.objective
            )
        self.pace.note(int(lengths.sum()), time.perf_counter() - began)
        return int(lengths.sum())

    def curve(self, candidate: int, metric: str | None) -> NDArray:
        def joined(field: Any) -> Any:
            later = (field(log)[candidate, : lengths[candidate]] for lengths, log in self._logs)
            return np.concatenate([field(self.first), *later])

        if metric is not None:
            return joined(lambda reading: reading.metrics[metric])
        return curve_of(Reading(joined(lambda r: r.mean), joined(lambda r: r.change), {}))


class Heat:
    """Each candidate's folds stop together, by their mean validation curve."""

    def __init__(self, plans: Sequence[Plan], stages: Sequence[Stage], judge: str | None) -> None:
        self.plans, self.judge = plans, judge
        self.lanes = [Lane(plans, stage) for stage in stages]
        self.grown = np.zeros(heat_size(plans[0], stages[0]), np.int32)

    def curves(self, candidate: int, metric: str | None) -> NDArray[np.float64]:
        return np.array([lane.curve(candidate, metric) for lane in self.lanes], float)

    def next_jobs(self) -> list[Job]:
        def best(candidate: int) -> int:
            return max(best_round(self.curves(candidate, name)) for name in {None, self.judge})

        lengths = np.zeros_like(self.grown)
        for i, plan in enumerate(self.plans):
            lengths[i] = trees_left(plan, self.grown[i], functools.partial(best, i))
        if not lengths.any():
            return []
        share = min(lane.pace.trees for lane in self.lanes) // np.count_nonzero(lengths)
        lengths = lengths.clip(max=max(int(share), 1))
        self.grown += lengths
        return [functools.partial(lane.extend, lengths) for lane in self.lanes]
