"""Functions whose first two derivatives stay accurate in float32.

Each `where` hands its idle branch a harmless argument, or that branch's NaN would reach the
gradient.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

LOG_2PI = math.log(2 * math.pi)


def log1p(x: Array) -> Array:
    """For finite x >= 0. JAX's own takes twice as long, and beside a sum up to seven times."""
    rounded = 1 + x
    lost = x - (jnp.maximum(rounded, 1) - 1)  # the maximum keeps XLA from cancelling the ones
    return jnp.log(rounded) + jax.lax.stop_gradient(lost / rounded)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)). The second derivative of JAX's own cancels to 0 beyond x = 15."""
    return jnp.where(x > 0, x, 0) + log1p(jnp.exp(jnp.where(x > 0, -x, x)))


def box_cox(a: Array, x: Array) -> Array:
    """(exp(a x) - 1) / a, which is smooth through a = 0."""
    near = abs(a * x) < 0.125
    small = jnp.where(near, a * x, 0)
    series: ArrayLike = 0.0
    for k in range(10 if x.dtype == jnp.float64 else 6, 0, -1):
        series = series * small + 1 / math.factorial(k)
    return jnp.where(near, x * series, (jnp.exp(a * x) - 1) / jnp.where(a == 0, 1, a))


def stirling_error(x: Array) -> Array:
    """log Gamma(x), less (x - 1/2) log x - x + log(2 pi) / 2. Accurate to 1e-9.

    Densities written with it have no large terms that cancel.
    """
    is_small = x < 4
    small = jnp.where(is_small, x, 1)
    inverse = 1 / jnp.where(is_small, x + 4, x)
    square = inverse * inverse
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    # Gamma(x + 4) = x (x + 1) (x + 2) (x + 3) Gamma(x)
    rising = (small + 1) * (small + 2) * (small + 3) * inverse * square
    shift = (small + 0.5) * jnp.log1p(4 / small) - jnp.log(jnp.where(is_small, rising, 1)) - 4
    return inverse * series + jnp.where(is_small, shift, 0)


def log_factorial_excess(y: Array) -> Array:
    """log y! - (y log y - y), which is 0 at y = 0."""
    safe = jnp.where(y > 0, y, 1)
    return jnp.where(y > 0, (LOG_2PI + jnp.log(safe)) / 2 + stirling_error(safe), 0)
