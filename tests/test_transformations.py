"""The pure core under `jit`, `vmap` and `grad`."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from problems import ROWS, coarse

import fsboost as fb

TRAIN, VALID = coarse("tweedie"), coarse("tweedie", seed=1)


def grown(data, rate, l2, weight, power, seed=0, **settings):
    loss, data = fb.losses.tweedie(power), data.replace(weight=weight)
    return fb.boost(
        data, loss, n_trees=8, depth=2, learning_rate=rate, l2=l2, seed=seed, **settings
    )


def test_vmap_agrees_with_a_loop():
    data, rng = fb.prepare(*TRAIN, fb.losses.tweedie()), np.random.default_rng(0)
    batch = (
        np.array([0.1, 0.5, 1.0]),
        np.array([0.0, 3.0, 30.0]),
        rng.poisson(1, (3, ROWS)).astype(float),
        np.array([1.1, 1.5, 1.9]),
        jax.random.split(jax.random.key(0), 3),
    )
    models = jax.vmap(lambda *each: grown(data, *each))(*batch)
    predictions = jax.vmap(lambda model: model.predict(VALID[0]))(models)
    for i, each in enumerate(zip(*batch, strict=True)):
        model = grown(data, *each)
        np.testing.assert_allclose(predictions[i], model.predict(VALID[0]), rtol=1e-4)
        np.testing.assert_allclose(models.history.train[i], model.history.train, rtol=1e-5)
    with pytest.raises(ValueError, match=r"batch of models.*vmap"):
        models.predict(VALID[0])
    with pytest.raises(ValueError, match="batch of models"):
        models[:2]


@pytest.mark.parametrize(
    "settings",
    [{"l2": None}, {"l2": 5.0, "method": "newton", "backend": "xla"}],
    ids=["default", "newton on xla"],
)
def test_grad_agrees_with_finite_differences(settings):
    with jax.enable_x64():
        data = fb.prepare(*TRAIN, fb.losses.tweedie())
        valid = fb.prepare(*VALID, fb.losses.tweedie(), like=data)
        rng = np.random.default_rng(0)

        def outcome(parameters):
            model = grown(data, **settings | parameters)
            held_out = fb.losses.tweedie(1.5)(model.predict_raw(valid), valid.y).mean()
            return held_out + model.history.train[-1], model.trees.splits

        at = {
            "rate": 0.3,
            "l2": settings["l2"],
            "weight": rng.uniform(0.5, 1.2, ROWS),
            "power": 1.4,
        }
        at = jax.tree.map(np.asarray, at)
        evaluate = jax.jit(jax.value_and_grad(outcome, has_aux=True))
        (_, splits), gradient = evaluate(at)
        for name in [name for name in at if at[name] is not None]:
            nudge = 1e-6 * rng.normal(size=at[name].shape)
            (up, same), (down, _) = (
                evaluate(at | {name: at[name] + s * nudge})[0] for s in (1, -1)
            )
            jax.tree.map(np.testing.assert_array_equal, same, splits)
            assert abs(up - down) > 1e-12
            np.testing.assert_allclose(
                np.sum(gradient[name] * nudge), (up - down) / 2, 1e-4, err_msg=name
            )


@pytest.mark.parametrize("loss", [fb.losses.quantile(0.7), fb.losses.student_t()], ids=["1st", "K"])
def test_grad_is_finite_through_line_searches_and_several_outputs(loss):
    data = fb.prepare(*coarse(), loss)

    def final_loss(rate):
        return fb.boost(data, loss, n_trees=3, depth=2, learning_rate=rate).history.train[-1]

    assert -np.inf < jax.grad(final_loss)(0.1) < 0


def test_grad_keeps_a_few_numbers_for_each_row_and_tree():
    data = fb.prepare(*TRAIN, fb.losses.tweedie())

    def final_loss(power):
        return fb.boost(data, fb.losses.tweedie(power), n_trees=500, depth=1).history.train[-1]

    kept = jax.eval_shape(lambda power: jax.vjp(final_loss, power)[1], 1.5)
    assert 1 <= sum(array.size for array in jax.tree.leaves(kept)) / (500 * ROWS) < 3


def test_the_gradient_of_predictions_counts_the_rows_in_each_leaf():
    X, y = coarse()
    model = fb.fit(X, y, n_trees=10)

    def total(leaves):
        trees = dataclasses.replace(model.trees, leaves=leaves)
        return dataclasses.replace(model, trees=trees).predict(X).sum()

    np.testing.assert_array_equal(jax.grad(total)(model.trees.leaves)[..., 0], model.trees.weight)


def test_a_new_optimizer_or_schedule_object_compiles_nothing(compilations):
    for _ in range(2):
        compilations.clear()
        optimizer, rate = optax.sgd(1.0, momentum=0.5), optax.cosine_decay_schedule(0.1, 9)
        fb.fit(*coarse(), n_trees=3, depth=1, optimizer=optimizer, learning_rate=rate)
    assert compilations == []
