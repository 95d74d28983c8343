import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from problems import GLM_LOSSES, ROWS, absolute, coarse, pinball, poisson
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import log_loss, mean_tweedie_deviance

import fsboost as fb

RNG = np.random.default_rng(0)
WEIGHT, OFFSET = RNG.uniform(0.1, 3, ROWS), RNG.normal(0, 0.5, ROWS)


@pytest.mark.parametrize(
    ("loss", "power"),
    [(fb.losses.poisson(), 1), (fb.losses.gamma(), 2)]
    + [(fb.losses.tweedie(power), power) for power in (1, 1.01, 1.5, 1.99, 2, 2.5, 3)],
)
def test_log_link_losses_are_half_of_scikit_learns_deviance(loss, power):
    _, y = coarse("tweedie" if power < 2 else "gamma")
    ours = 2 * jax.jit(jax.vmap(loss))(OFFSET, y).mean()
    np.testing.assert_allclose(ours, mean_tweedie_deviance(y, np.exp(OFFSET), power=power), 1e-5)


def test_logistic_is_the_log_loss_and_keeps_its_curvature_in_the_tails():
    _, y = coarse("logistic")
    loss = fb.losses.logistic()
    np.testing.assert_allclose(jax.vmap(loss)(OFFSET, y).mean(), log_loss(y, expit(OFFSET)), 1e-5)
    f = np.array([-80.0, -15, 0, 15, 80])
    curvature = jax.jit(jax.vmap(jax.hessian(loss), (0, None)))(f, 1.0)
    np.testing.assert_allclose(curvature, expit(f) * expit(-f), rtol=1e-4)


@pytest.mark.parametrize("family", GLM_LOSSES)
def test_the_intercept_minimises_the_loss_with_weights_and_offsets(family):
    loss, (_, y) = GLM_LOSSES[family], coarse(family)
    found = intercept(loss, y, weight=WEIGHT, offset=OFFSET)
    with jax.enable_x64():
        total = jax.jit(lambda b, y: WEIGHT @ jax.vmap(loss)(b + OFFSET, y))
        best = minimize_scalar(lambda b: float(total(b, y)), bracket=(-1, 1), tol=1e-10).x
    np.testing.assert_allclose(found, best, atol=1e-5)


def intercept(loss, y, **options):
    return float(fb.init(fb.prepare(np.zeros((len(y), 1)), y, loss, **options), loss).intercept[0])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_intercept_needs_no_curvature_and_no_good_start(scale):
    y = scale * coarse("gamma")[1]
    quantile = np.quantile(y, 0.9, weights=WEIGHT, method="inverted_cdf")
    np.testing.assert_allclose(intercept(Partial(pinball, 0.9), y, weight=WEIGHT), quantile, 1e-5)
    np.testing.assert_allclose(np.exp(intercept(poisson, y)), y.mean(), 1e-5)
    np.testing.assert_allclose(intercept(lambda f, y: f - y * jnp.log(f), y), y.mean(), 1e-5)


def test_the_intercept_follows_a_narrow_ridge_among_many_outputs():
    rng = np.random.default_rng(0)
    mixing, y = np.float32(np.eye(9) + 10), rng.normal(size=(ROWS, 9)) + 3 * np.arange(9)
    loss = fb.Loss(lambda f, y: jnp.sum((mixing @ (f - y)) ** 2), outputs=9)
    found = fb.init(fb.prepare(np.zeros((ROWS, 1)), y, loss), loss).intercept
    np.testing.assert_allclose(found, y.mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    ("function", "link"),
    [
        (optax.huber_loss, "identity"),
        (optax.log_cosh, "identity"),
        (absolute, "identity"),
        (Partial(pinball, 0.2), "identity"),
        (lambda f, y: f - y * jnp.log(f), "identity"),
        (poisson, None),
        (lambda f, y: (f - jnp.log1p(y)) ** 2, None),
        (lambda f, y: (f + 0.01 - y) ** 2, None),
    ],
)
def test_a_bare_loss_has_the_identity_link_only_if_y_minimises_it(function, link):
    X, y = coarse("poisson")
    assert fb.boost(fb.prepare(X, y, function), function, n_trees=0, depth=1).link == link


@pytest.mark.parametrize("start", [-25.0, 25.0])
def test_the_guard_brings_poisson_home_from_far_away(start):
    X, y = coarse("poisson")
    near = fb.fit(X, y, poisson, n_trees=20, learning_rate=0.5)
    far = fb.fit(X, y, poisson, n_trees=80, learning_rate=0.5, intercept=start)
    assert (np.diff(far.history.train) <= 0).all()
    assert far.history.train[-1] < near.history.train[-1] + 0.02


def test_a_loss_that_is_nan_outside_a_region_stays_inside():
    X, y = coarse("poisson")
    model = fb.fit(X, y, lambda f, y: f - y * jnp.log(f), n_trees=100, learning_rate=0.5)
    assert model.predict(X).min() > 0
    assert model.history.train[-1] < model.history.train[0] - 0.1


def test_curvature_replaces_the_hessian():
    X, y = coarse()
    doubled = fb.Loss(fb.losses.squared_error().fn, curvature=lambda f, y: 2.0)
    settings = {"n_trees": 5, "method": "newton", "l2": 0}
    halved = fb.fit(X, y, learning_rate=0.05, **settings)
    np.testing.assert_allclose(
        fb.fit(X, y, doubled, **settings).predict(X), halved.predict(X), 1e-4
    )


def test_captured_values_are_read_afresh_even_inside_jit_or_a_derivative_rule():
    y = np.array([1.0, 2.0, 3.0])
    for shift in 0.0, 1.0:
        array = np.full(40, shift / 40, np.float32)

        def captured(f, y, array=array):
            return (f - y - jnp.sum(array)) ** 2

        ruled = jax.custom_jvp(lambda f, y: jnp.ones_like(f))
        ruled.defjvps(lambda t, _, f, y, shift=shift: t * (f - y - shift), None)
        for loss in captured, jax.jit(captured), ruled:
            np.testing.assert_allclose(intercept(loss, y), 2 + shift, rtol=1e-5)


def test_a_fit_traces_the_users_function_once():
    calls = []

    def counted(f, y):
        calls.append(1)
        return (f - y) ** 2 / 2

    fb.fit(*coarse(), counted, valid=coarse(seed=1), n_trees=10)
    assert len(calls) == 1


def test_new_numbers_and_new_lambdas_compile_nothing(compilations):
    X, y = coarse("tweedie")
    fb.fit(X, y, fb.losses.tweedie(1.5), n_trees=3)
    fb.fit(X, y, lambda f, y: jnp.exp(f) - y * f, n_trees=3, depth=5)
    assert compilations
    compilations.clear()
    penalties = {"l2": 2, "l1": 0.1, "min_gain": 0.1, "min_leaf_curvature": 1, "max_step": 2}
    fb.fit(X, y, fb.losses.tweedie(1), n_trees=300, learning_rate=0.3, **penalties)
    fb.fit(X, y, lambda f, y: jnp.exp(f) - y * f, n_trees=3, depth=5)
    assert compilations == []


def test_a_target_beyond_the_link_is_accepted_where_its_loss_has_a_floor():
    least_squares = fb.Loss(lambda f, y: (jnp.exp(f) - y) ** 2, link="log")
    np.testing.assert_allclose(intercept(least_squares, np.array([-1.0, 0, 7])), np.log(2), 1e-5)
