"""Finds out, by trying a loss, what its author did not state: its link and its domain."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsboost import programs
from fsboost.arrays import float_type, is_traced
from fsboost.losses.links import Link
from fsboost.losses.loss import Loss

SAMPLE = 16
FAR = 30.0  # a raw score at which a log or logit link has all but reached its limit


def sample_of(y: Any, weight: np.ndarray) -> tuple[float, ...]:
    """Targets from all over the range, if y is one float per row."""
    if not _is_plain(y):
        return ()
    counted = y[weight > 0]
    values = np.unique([*counted[:: 1 + len(counted) // 256], counted.min(), counted.max()])
    return tuple(values[np.linspace(0, len(values) - 1, SAMPLE).round().astype(int)].tolist())


def link_of(loss: Loss, sample: tuple[float, ...]) -> Link | None:
    """The stated link; else "identity" if the frozen loss falls towards f = y from both sides."""
    if loss.link is not None or loss.outputs > 1 or not sample:
        return loss.link
    y = np.array(sample, float_type())
    nudge = 1e-5 * abs(y) + 1e-4 * (np.median(abs(y - np.median(y))) or np.ptp(y) or 1)
    with jax.ensure_compile_time_eval():
        slopes = _slopes(loss, np.stack([y - nudge, y + nudge]), y)
    if is_traced(slopes):
        return None
    below, above = np.asarray(slopes)
    # NaN, where y is at the edge of the loss's domain, speaks neither for nor against.
    against = (below > 0).any() or (above < 0).any()
    return "identity" if ((below <= 0) & (above >= 0)).any() and not against else None


def unbounded_rows(loss: Loss, y: Any) -> np.ndarray | None:
    """Rows whose y the link cannot reach, and whose frozen loss falls without end on the way.

    Such as a negative count: one of them would drag its leaves down for ever.
    """
    if loss.link not in ("log", "logit") or loss.outputs > 1 or not _is_plain(y):
        return None
    side = np.where(y <= 0, -1, (y >= 1) & (loss.link == "logit")).astype(y.dtype)
    return np.asarray(_keeps_falling(loss, side, y)) if side.any() else None


def _is_plain(y: Any) -> bool:
    return isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind == "f"


@programs.jit
def _keeps_falling(loss: Loss, side: Array, y: Array) -> Array:
    far, farther = -side * _slopes(loss, FAR * jnp.stack([side, 2 * side]), y)
    return (far > 1e-6) & (farther >= far)


@programs.jit
def _slopes(loss: Loss, f: Array, y: Array) -> Array:
    losses, slopes = jax.vmap(jax.vmap(jax.value_and_grad(loss.fn)), (0, None))(f, y)
    return jnp.where(jnp.isnan(losses), jnp.nan, slopes)
