"""The best constant raw score, for any loss."""

import jax
import jax.numpy as jnp
from jax import Array

from fsboost.losses.line_search import NOISE, minimise
from fsboost.losses.objective import Objective

RUNAWAY = 1e12  # a loss that falls by this many times its first size has no minimum
SWEEPS = 30  # over the outputs, at most; the trees finish what these leave


@jax.jit
def fit_intercept(objective: Objective) -> tuple[Array, Array]:
    """Minimise one output at a time. Return the (K,) intercept, and whether it is bounded."""
    fixed = jax.lax.stop_gradient(objective)
    outputs = objective.loss.outputs

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        intercept, turn, idle = carry
        better = _improve_output(fixed, intercept, turn % outputs)
        moved = abs(better - intercept) > NOISE * abs(intercept)
        return better, turn + 1, jnp.where(moved.any(), 0, idle + 1)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        _, turn, idle = carry
        return (idle < outputs) & (turn < (3 if outputs == 1 else SWEEPS * outputs))

    guess, loss = _first_guess(fixed)
    intercept, _, _ = jax.lax.while_loop(unfinished, improve, (guess, jnp.int32(0), jnp.int32(0)))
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


def _improve_output(objective: Objective, intercept: Array, output: Array) -> Array:
    total = objective.kernels.total
    epsilon = jnp.finfo(intercept.dtype).eps
    losses = objective.losses(intercept[:, None])
    gradient = objective.gradient(intercept[:, None])[output]
    slope, flat = total(gradient), 8 * epsilon * total(abs(gradient))
    sign = -jnp.sign(slope)
    direction = jnp.where(jnp.arange(len(intercept)) == output, sign, 0)

    def trial(t: Array) -> tuple[Array, Array]:
        boost = (intercept + t * direction)[:, None]
        change = total(objective.losses(boost) - losses)
        return change, sign * total(objective.gradient(boost)[output])

    noise, resolution = NOISE * total(abs(losses)), epsilon / 2 * abs(intercept[output])
    t = minimise(trial, abs(slope) > flat, noise, flat=flat, resolution=resolution)
    return jnp.where(t > 0, intercept + t * direction, intercept)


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
