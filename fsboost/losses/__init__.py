"""Built-in losses. Each is a plain function, and takes the same route as one of your own."""

from fsboost.losses.classes import adaboost, softmax
from fsboost.losses.distributions import (
    negative_binomial,
    normal,
    student_t,
    tweedie_likelihood,
    zero_inflated_poisson,
)
from fsboost.losses.glm import gamma, logistic, poisson, squared_error, tweedie
from fsboost.losses.robust import absolute_error, expectile, huber, quantile

__all__ = [
    "absolute_error",
    "adaboost",
    "expectile",
    "gamma",
    "huber",
    "logistic",
    "negative_binomial",
    "normal",
    "poisson",
    "quantile",
    "softmax",
    "squared_error",
    "student_t",
    "tweedie",
    "tweedie_likelihood",
    "zero_inflated_poisson",
]
