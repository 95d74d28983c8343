"""One round of boosting: Algorithm 10.3 of The Elements of Statistical Learning."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from fsboost.boosting import guard
from fsboost.boosting.settings import Settings, check_size
from fsboost.kernels.interface import Bins
from fsboost.losses.objective import Objective, Position
from fsboost.losses.slopes import Slopes, slopes_at
from fsboost.trees.grow import Penalty, grow
from fsboost.trees.leaves import Sums, as_if, clipped, from_the_root, joint_step, sum_by_leaf
from fsboost.trees.tree import Tree, look_up


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """What one round hands to the next."""

    round: Array  # how many trees there are
    intercept: Array  # (K,)
    position: Position  # of the training rows
    kappa: Array  # (K,): the curvature to assume where the loss shows none
    sound: Array  # false once a gradient or the loss has not been finite

    @property
    def loss(self) -> Array:
        """The weighted mean training loss."""
        return self.position.mean


def advance(
    state: State, objective: Objective, bins: Bins, settings: Settings
) -> tuple[State, Tree]:
    check_size(bins, objective.loss, settings)
    f, kernels, weight = state.position, objective.kernels, objective.weight

    # (a) The pseudo-residuals r = -g, and the curvature that weighs them.
    r = slopes_at(objective, f.boost, state.kappa, settings.method)
    penalty = settings.penalty_for(r.unit)

    # (b) Fit a tree to them, giving the terminal regions R.
    R = grow(kernels, bins, r, weight, penalty, objective.loss.varying, settings.depth)

    # (c) In each region, the value gamma that minimises the loss.
    sums = sum_by_leaf(kernels, r, weight, R.leaf, settings.depth)
    gamma, kappa = _region_values(objective, f, r, R.leaf, sums, penalty, settings.method)

    # (d) Update f by nu times gamma.
    leaves = (settings.learning_rate(state.round) * gamma).astype(gamma.dtype)
    if settings.method == "newton":
        f = objective.at(f.boost + look_up(leaves, R.leaf), f)
    else:
        leaves, f = guard.descend(objective, f, leaves, R.leaf)

    sound = state.sound & jnp.isfinite(f.mean) & jnp.isfinite(r.abs_gradient).all()
    state = replace(state, round=state.round + 1, position=f, kappa=kappa, sound=sound)
    return state, Tree(*R.splits, R.gain, leaves, sums.weight[:, 0], kappa)


def _region_values(
    objective: Objective,
    position: Position,
    slopes: Slopes,
    leaf: Array,
    sums: Sums,
    penalty: Penalty,
    method: str,
) -> tuple[Array, Array]:
    """Each leaf's (L, K) value, and the next round's kappa."""
    if method == "newton" and sums.cross is None:
        return from_the_root(sums, penalty, method), slopes.kappa
    step, kappa = joint_step(sums, penalty), slopes.kappa
    if method != "newton":
        problem = objective, position, leaf, sums, step, penalty, slopes.first_order.any()
        t = guard.multipliers(*jax.lax.stop_gradient(problem), exact=method == "gradient")
        step = clipped(t[:, None] * step, penalty)
        kappa = jnp.where(slopes.first_order, guard.remeasured(kappa, t, sums), kappa)
    return from_the_root(as_if(sums, step, penalty), penalty, method), kappa
