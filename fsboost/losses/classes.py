"""Classification losses other than the logistic."""

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from fsboost.checks import integer
from fsboost.losses.domains import label
from fsboost.losses.loss import Loss


def adaboost() -> Loss:
    """The exponential loss, for y of 0 or 1. The raw score is half the log odds."""
    return Loss(_exponential, link="half_logit", domain=Partial(label, 2))


def softmax(n_classes: int) -> Loss:
    """The multiclass log loss, for y from 0 to `n_classes` - 1. Predicts each probability."""
    n_classes = integer(n_classes, "n_classes", 2)
    return Loss(_cross_entropy, "softmax", n_classes, domain=Partial(label, n_classes))


def _exponential(f: Array, y: Array) -> Array:
    return jnp.exp((1 - 2 * y) * f)


def _cross_entropy(f: Array, y: Array) -> Array:
    # Measured from the leading score, whose own term is the 1 of log1p: so 1 - p never cancels.
    classes = jnp.arange(len(f))
    leads = classes == jnp.argmax(f)
    behind = jnp.where(leads, 0, f - _sum_where(leads, f))
    return jnp.log1p(_sum_where(~leads, jnp.exp(behind))) - _sum_where(classes == y, behind)


def _sum_where(chosen: Array, values: Array) -> Array:
    # On CPUs, XLA runs a short sum for each row faster as a dot product.
    return jnp.dot(chosen.astype(values.dtype), values, precision="highest")
