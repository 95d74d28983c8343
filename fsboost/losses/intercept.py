"""The best constant raw score, for any loss."""

import jax
import jax.numpy as jnp
from jax import Array

from fsboost import programs
from fsboost.losses.line_search import NOISE, minimise
from fsboost.losses.objective import Objective

RUNAWAY = 1e12  # a loss that falls by this many times its first size has no minimum
PLATEAU = 12.0  # raw scores up to this keep a usable gradient under a log or logit link
SWEEPS = 30  # over the outputs, at most; the trees finish what these leave

_Sweep = tuple[Array, Array, Array, Array]


@programs.jit
def fit_intercept(objective: Objective) -> tuple[Array, Array]:
    """Minimise one output at a time. Return the (K,) intercept, and whether it is bounded."""
    fixed = jax.lax.stop_gradient(objective)
    outputs = objective.loss.outputs

    axes = jnp.eye(outputs, dtype=objective.weight.dtype)
    turns = 1 if outputs == 1 else outputs + 1

    def improve(carry: _Sweep) -> _Sweep:
        intercept, before_sweep, turn, idle = carry
        # A sweep ends with a search along all its moves together, which follows a ridge.
        direction = jnp.vstack([axes, intercept - before_sweep])[turn % turns]
        better = _improved(fixed, intercept, direction)
        moved = (abs(better - intercept) > NOISE * abs(intercept)).any()
        if outputs > 1:
            before, after = (fixed.losses(point[:, None]) for point in (intercept, better))
            moved &= fixed.mean(before - after) > NOISE / 100 * fixed.mean(abs(after))
        before_sweep = jnp.where(turn % turns == outputs, better, before_sweep)
        return better, before_sweep, turn + 1, jnp.where(moved, 0, idle + 1)

    def unfinished(carry: _Sweep) -> Array:
        *_, turn, idle = carry
        return (idle < turns) & (turn < (3 if outputs == 1 else SWEEPS * turns))

    guess, loss = _first_guess(fixed)
    first = guess, guess, jnp.zeros((), int), jnp.zeros((), int)
    intercept, *_ = jax.lax.while_loop(unfinished, improve, first)
    fall = loss - fixed.mean(fixed.losses(intercept[:, None]))
    return _at_minimum(objective, intercept), ~(fall > RUNAWAY * (1 + abs(loss)))


def _first_guess(objective: Objective) -> tuple[Array, Array]:
    """A start, and its loss. Zero may lie outside the loss's domain, or on a plateau."""
    y = jax.tree.leaves(objective.y)[0].reshape(len(objective.weight), -1)[:, 0]
    mean = objective.mean(jnp.where(objective.weight > 0, objective.weight * y, 0))
    guesses = jnp.stack([0, 1, mean, jnp.log(mean)])
    starts = jnp.broadcast_to(guesses[:, None, None], (len(guesses), objective.loss.outputs, 1))
    losses = jax.lax.map(lambda start: objective.mean(objective.losses(start)), starts)
    best = jnp.argmin(jnp.where(jnp.isfinite(losses + guesses), losses, jnp.inf))
    return starts[best, :, 0], losses[best]


def _improved(objective: Objective, intercept: Array, direction: Array) -> Array:
    """The least loss on the line through `intercept`."""
    total, epsilon = objective.kernels.total, jnp.finfo(intercept.dtype).eps

    def slopes(point: Array) -> Array:
        gradient = objective.gradient(point[:, None])
        return jnp.where(direction[:, None] != 0, direction[:, None] * gradient, 0).sum(axis=0)

    losses, first = objective.losses(intercept[:, None]), slopes(intercept)
    sign, flat = -jnp.sign(total(first)), 8 * epsilon * total(abs(first))

    def trial(t: Array) -> tuple[Array, Array]:
        point = intercept + t * sign * direction
        return total(objective.losses(point[:, None]) - losses), sign * total(slopes(point))

    noise = NOISE * total(abs(losses))
    resolution = epsilon / 2 * jnp.where(direction != 0, abs(intercept / direction), jnp.inf).min()
    t = minimise(trial, abs(total(first)) > flat, noise, flat=flat, resolution=resolution)
    better = jnp.where(t > 0, intercept + t * sign * direction, intercept)
    return better if len(better) == 1 else _off_the_plateau(objective, better, direction != 0)


def _off_the_plateau(objective: Objective, intercept: Array, moved: Array) -> Array:
    """Halve far outputs while that costs nothing.

    The best constant may lie at infinity, as for a dispersion of 0. So far out the gradient
    underflows, and no tree could bring the output back.
    """
    total = objective.kernels.total
    losses = objective.losses(intercept[:, None])

    def halve(k: Array, point: Array) -> Array:
        def is_idle(point: Array) -> Array:
            def costs_nothing() -> Array:
                nearer = objective.losses(point.at[k].divide(2)[:, None])
                return total(nearer - losses) <= NOISE * total(abs(losses))

            return jax.lax.cond(moved[k] & (abs(point[k]) > PLATEAU), costs_nothing, lambda: False)

        return jax.lax.while_loop(is_idle, lambda point: point.at[k].divide(2), point)

    return jax.lax.fori_loop(0, len(intercept), halve, intercept)


@jax.custom_jvp
def _at_minimum(objective: Objective, intercept: Array) -> Array:
    """Return `intercept`, with the derivative that keeps the total gradient at zero."""
    return intercept


@_at_minimum.defjvp
def _(primals: tuple[Objective, Array], tangents: tuple[Objective, Array]) -> tuple[Array, Array]:
    objective, intercept = primals

    def slope(objective: Objective, intercept: Array) -> Array:
        return objective.gradient(intercept[:, None]).sum(axis=1)

    _, pushed = jax.jvp(lambda moved: slope(moved, intercept), (objective,), (tangents[0],))
    # Without curvature, or along a redundant output, the minimum stays where it is.
    inverse = jnp.linalg.pinv(jnp.nan_to_num(jax.jacrev(slope, argnums=1)(objective, intercept)))
    return intercept, -inverse @ pushed
