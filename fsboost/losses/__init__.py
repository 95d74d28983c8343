"""Built-in losses. Each is a plain function, and takes the same route as one of your own."""

from fsboost.losses.glm import gamma, logistic, poisson, squared_error, tweedie

__all__ = ["gamma", "logistic", "poisson", "squared_error", "tweedie"]
