"""Each built-in loss against an outside reference, and on data whose parameters are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

import fsboost as fb
from fsboost import losses

RNG = np.random.default_rng(0)
N = 20_000
X = RNG.integers(2, size=(N, 2))
CELLS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def values(loss, f, y):
    return jax.jit(jax.vmap(loss))(np.float32(f), np.float32(y))


def grid(*axes):
    """Every combination, rounded to float32 so that the reference sees the same numbers."""
    return [np.float64(np.float32(axis)).ravel() for axis in np.meshgrid(*axes)]


def test_losses_of_the_residual():
    f, y = RNG.normal(size=(2, 100))
    pinball = [metrics.mean_pinball_loss(y, f + a, alpha=a) for a in (0.1, 0.8)]
    cases = [
        (losses.squared_error(), f, metrics.mean_squared_error(y, f) / 2),
        (losses.absolute_error(), f, metrics.mean_absolute_error(y, f)),
        (losses.huber(0.7), f, special.huber(0.7, f - y).mean()),
        (losses.quantile(0.8), f + 0.8, pinball[1]),
        (losses.quantile([0.1, 0.8]), f[:, None] + [0.1, 0.8], sum(pinball)),
    ]
    for loss, scores, expected in cases:
        np.testing.assert_allclose(values(loss, scores, y).mean(), expected, rtol=1e-5)


def test_the_expectile_is_scipys():
    y = RNG.lognormal(size=N)
    model = fb.fit(X, y, losses.expectile(0.9), n_trees=0, depth=2)
    np.testing.assert_allclose(model.intercept, stats.expectile(y, 0.9), rtol=1e-5)


def test_softmax_far_into_its_tails():
    *f, y = grid([-60, 0, 1], [0, 30], [-1, 0, 45], [0, 1, 2])
    f = np.stack(f, axis=1)
    p, loss = special.softmax(f, axis=1), losses.softmax(3)
    expected = -special.log_softmax(f, axis=1)[np.arange(len(y)), y.astype(int)]
    np.testing.assert_allclose(values(loss, f, y), expected, rtol=1e-5, atol=1e-15)
    rest = p @ (1 - np.eye(3))
    diagonal = np.diagonal(values(jax.hessian(loss), f, y), axis1=1, axis2=2)
    np.testing.assert_allclose(diagonal, p * rest, rtol=1e-4, atol=1e-36)


def zero_inflated(y, rate, log_odds):
    poisson = stats.poisson.logpmf(y, rate)
    return np.where(y > 0, poisson, np.logaddexp(log_odds, poisson)) - np.logaddexp(0, log_odds)


def compound_poisson(y, mean, dispersion, power):
    """The definition, in float64: a Poisson mixture of 40,000 Gamma densities."""
    claims = mean ** (2 - power) / (dispersion * (2 - power))
    if y == 0:
        return -claims
    j, shape = np.arange(1, 40_000), (2 - power) / (power - 1)
    sizes = stats.gamma.logpdf(y, j * shape, scale=mean / (claims * shape))
    return special.logsumexp(stats.poisson.logpmf(j, claims) + sizes)


COUNTS, LOGS = [0, 1, 3, 40, 2000], [-12, -3, 0, 2, 8]
DENSITIES = {
    "normal": (
        lambda y, a, b: stats.norm.logpdf(y, a, np.exp(b)),
        ([-1e4, 0, 0.5, 300], [-2, 0, 300], LOGS),
    ),
    "student_t": (
        lambda y, a, b, c: stats.t.logpdf(y, np.exp(c), a, np.exp(b)),
        ([-1e4, 0, 0.5, 300], [0, 300], LOGS, [-3, 0, 1.5, 5, 15]),
    ),
    "negative_binomial": (
        lambda y, a, b: stats.nbinom.logpmf(y, np.exp(-b), special.expit(-a - b)),
        (COUNTS, [-6, -3, 0, 2, 8], [-12, -5, -1, 0, 3, 9]),
    ),
    "zero_inflated_poisson": (
        lambda y, a, b: zero_inflated(y, np.exp(a), b),
        (COUNTS, LOGS, [-3000, -30, -2, 0, 3, 30]),
    ),
    "tweedie_likelihood": (
        np.vectorize(
            lambda y, a, b, c: compound_poisson(y, np.exp(a), np.exp(b), 1 + special.expit(c))
        ),
        ([0, 1e-3, 0.9, 3, 25], [1.1], np.log([0.005, 0.06, 0.4, 30]), [-3, 0.2, 3]),
    ),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_likelihoods_and_their_gradients_far_into_the_tails(name):
    log_density, axes = DENSITIES[name]
    y, *f = grid(*axes)
    loss, f = getattr(losses, name)(), np.stack(f, axis=1)
    expected = -log_density(y, *f.T)
    rounding = 1e-6 * y if name in ("negative_binomial", "zero_inflated_poisson") else 0
    assert (abs(values(loss, f, y) - expected) <= 2e-5 * (1 + abs(expected)) + rounding).all()
    assert np.isfinite(values(jax.hessian(loss), f, y)).all()
    gradient = values(jax.grad(loss), f, y)
    for k, nudge in enumerate(1e-4 * np.eye(f.shape[1])):
        slope = (log_density(y, *(f - nudge).T) - log_density(y, *(f + nudge).T)) / 2e-4
        np.testing.assert_allclose(gradient[:, k], slope, rtol=1e-3, atol=2e-3)


def sample_tweedie(rng, mean, dispersion, power):
    claims, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    return rng.gamma(shape * rng.poisson(claims), mean / (claims * shape))


def test_stated_curvatures_are_the_expected_hessians():
    rng, n = np.random.default_rng(0), 400_000
    cases = [
        (losses.normal(), [1, np.log(2)], rng.normal(1, 2, n)),
        (losses.student_t(), [1, np.log(2), np.log(4)], 1 + 2 * rng.standard_t(4, n)),
        (
            losses.zero_inflated_poisson(),
            [0.5, 0],
            rng.poisson(np.e**0.5, n) * rng.integers(2, size=n),
        ),
    ]
    for loss, f, y in cases:
        expected = np.mean(values(jax.hessian(loss), np.tile(f, (n, 1)), y), axis=0, dtype=float)
        stated = loss.curvature(jnp.array(f), 0.0)
        np.testing.assert_allclose(
            stated, expected if stated.ndim == 2 else np.diag(expected), 0.05
        )


def by_cell(first, second):
    """Two parameters, which depend on the first and on the second column."""
    return lambda X: (np.take(first, X[:, 0]), np.take(second, X[:, 1]))


PROBABILITIES = np.array([[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1]])
LEVEL_AND_SPREAD = by_cell([4.0, 7.0], [1.0, 2.0])
# name: the loss, the parameters, a sampler, and what should be predicted
RECOVERIES = {
    "squared": (losses.squared_error(), LEVEL_AND_SPREAD, "normal", lambda m, s: m),
    "absolute": (losses.absolute_error(), LEVEL_AND_SPREAD, "laplace", lambda m, s: m),
    "huber": (losses.huber(0.5), LEVEL_AND_SPREAD, "laplace", lambda m, s: m),
    "quantile": (losses.quantile(0.9), LEVEL_AND_SPREAD, "normal", lambda m, s: m + 1.2816 * s),
    "expectile": (losses.expectile(0.9), LEVEL_AND_SPREAD, "normal", lambda m, s: m + 0.8616 * s),
    "quantiles": (
        losses.quantile([0.25, 0.5, 0.98]),
        LEVEL_AND_SPREAD,
        "normal",
        lambda m, s: stats.norm.ppf([0.25, 0.5, 0.98], m[:, None], s[:, None]),
    ),
    "poisson": (losses.poisson(), LEVEL_AND_SPREAD, lambda r, m, s: r.poisson(m * s), np.multiply),
    "gamma": (losses.gamma(), LEVEL_AND_SPREAD, "gamma", np.multiply),
    "tweedie": (
        losses.tweedie(1.4),
        LEVEL_AND_SPREAD,
        lambda r, m, s: sample_tweedie(r, m, s, 1.4),
        lambda m, s: m,
    ),
    **{
        name: (
            getattr(losses, name)(),
            by_cell([0.5, 0.9], [0.7, 1.0]),
            lambda r, a, b: r.random(N) < a * b,
            np.multiply,
        )
        for name in ("logistic", "adaboost")
    },
    "softmax": (
        losses.softmax(4),
        by_cell([0, 1], [0, 0]),
        lambda r, a, _: r.multinomial(1, PROBABILITIES[a]).argmax(axis=1),
        lambda a, _: PROBABILITIES[a],
    ),
    "normal": (losses.normal(), LEVEL_AND_SPREAD, "normal", lambda *p: np.c_[p]),
    "student_t": (
        losses.student_t(),
        by_cell([4.0, 70.0], [1.0, 2.0]),  # so far apart that the best constant is a normal
        lambda r, m, s: m + s * r.standard_t(3, N),
        lambda *p: np.c_[*p, np.full(4, 3)],
    ),
    "negative_binomial": (
        losses.negative_binomial(),
        by_cell([4.0, 9.0], [0.3, 1.5]),
        lambda r, m, a: r.negative_binomial(1 / a, 1 / (1 + a * m)),
        lambda *p: np.c_[p],
    ),
    "zero_inflated_poisson": (
        losses.zero_inflated_poisson(),
        by_cell([2.0, 5.0], [0.2, 0.6]),
        lambda r, m, p: r.poisson(m) * (r.random(N) > p),
        lambda *p: np.c_[p],
    ),
}


@pytest.mark.parametrize("name", RECOVERIES)
def test_known_parameters_come_back(name):
    loss, parameters, sampler, expected = RECOVERIES[name]
    rng = np.random.default_rng(1)
    draw = getattr(type(rng), sampler) if isinstance(sampler, str) else sampler
    model = fb.fit(X, draw(rng, *parameters(X)), loss, n_trees=60, depth=2, learning_rate=0.3)
    tolerance = 0.1 if loss.outputs > 1 and name != "quantiles" else 0.04
    np.testing.assert_allclose(model.predict(CELLS), expected(*parameters(CELLS)), rtol=tolerance)


@pytest.mark.parametrize("name", ["negative_binomial", "zero_inflated_poisson"])
def test_counts_that_are_all_zero_predict_a_mean_of_zero(name):
    model = fb.fit(X, np.zeros(N), getattr(losses, name)(), n_trees=5, depth=2)
    assert model.predict(CELLS)[:, 0].max() < 1e-3 and model.history.train[-1] < 1e-6


@pytest.mark.usefixtures("optimised")
def test_the_tweedie_power_comes_back_while_the_dispersion_varies():
    for power, currency in (1.3, 1.0), (1.7, 5000.0):
        rng = np.random.default_rng(2)
        X, parameters = rng.integers(2, size=(50_000, 2)), by_cell([0.5, 4.0], [1.0, 3.0])
        y = currency * sample_tweedie(rng, *parameters(X), power)
        model = fb.fit(X, y, losses.tweedie_likelihood(), n_trees=25, depth=2, learning_rate=0.3)
        mean, dispersion, found = model.predict(CELLS).T
        assert np.ptp(found) == 0 and abs(found[0] - power) < 0.03
        np.testing.assert_allclose(mean / currency, parameters(CELLS)[0], rtol=0.06)
        np.testing.assert_allclose(
            dispersion / currency ** (2 - found), parameters(CELLS)[1], rtol=0.06
        )


def test_factories_check_their_parameters():
    for make, bad in [
        (losses.tweedie, 0.5),
        (losses.huber, 0),
        (losses.quantile, 1),
        (losses.quantile, [0.9, 0.1]),
        (losses.expectile, -1),
        (losses.softmax, 1),
    ]:
        with pytest.raises(ValueError, match="must be"):
            make(bad)
    with pytest.raises(ValueError, match=r"domain at row 1 .*whole numbers"):
        fb.fit(CELLS, [0, 3, 1, 2], losses.softmax(3))
