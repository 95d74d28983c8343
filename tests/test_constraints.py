import itertools

import numpy as np
import optax
import pytest
from problems import ROWS, coarse, policies
from scipy import optimize
from sklearn.isotonic import IsotonicRegression

import fsboost as fb
from fsboost.trees.monotone import in_order

VALUES = np.arange(-1.0, 11)
EVERYWHERE = np.array(list(itertools.product([*VALUES, np.nan], repeat=4)))
SIGNS = {0: 1, 1: -1, 3: 1}  # each against much of the signal


def awkward(family, seed):
    """Columns that move together and have gaps, so that many leaves are empty."""
    X, y = coarse(family, seed)
    rng = np.random.default_rng(seed)
    X[:, 3] = np.clip(X[:, 0] + rng.integers(-1, 2, ROWS), 0, 9)
    return np.where(rng.random(X.shape) < 0.1, np.nan, X), y


def assert_monotone(model, signs=SIGNS):
    cube = model.predict_raw(EVERYWHERE).reshape(13, 13, 13, 13, -1)
    for column, sign in signs.items():
        steps = np.diff(np.delete(cube, -1, axis=column), axis=column) * sign
        assert steps.min() >= 0
    assert np.ptp(cube) > 0


@pytest.mark.parametrize(
    ("family", "loss", "settings"),
    [
        ("poisson", fb.losses.poisson(), {"subsample": 0.5, "dropout": 0.1}),
        ("squared", fb.losses.squared_error(), {"method": "newton", "min_leaf_weight": 9}),
        ("squared", fb.losses.quantile([0.2, 0.8]), {"method": "gradient", "backend": "xla"}),
        ("gamma", fb.losses.normal(), {"optimizer": optax.sgd(1.0, momentum=0.8)}),
    ],
)
def test_no_input_breaks_a_monotone_constraint(family, loss, settings):
    for seed in range(6):
        penalties = {
            "l2": [0, None, 5][seed % 3],
            "l1": seed // 4,
            "max_step": [None, 0.3][seed % 2],
        }
        X, y = awkward(family, seed)
        model = fb.fit(X, y, loss, n_trees=25, depth=5, monotone=SIGNS, **settings, **penalties)
        assert_monotone(model)


def test_forests_and_adaboost_keep_it_too():
    X, y = awkward("logistic", 0)
    assert_monotone(fb.forest(X, y, n_trees=10, depth=4, monotone=SIGNS))
    assert_monotone(fb.adaboost(X, y, n_trees=10, depth=3, monotone=SIGNS))


def test_one_column_tends_to_its_isotonic_regression():
    X, y = coarse()
    X[:, 1:] = 0
    y = y + X[:, 0] / 10
    model = fb.fit(X, y, n_trees=400, depth=3, monotone={0: 1}, l2=0, learning_rate=0.03)
    np.testing.assert_allclose(
        model.predict(X), IsotonicRegression().fit_transform(X[:, 0], y), atol=0.01
    )


def test_a_constraint_that_the_data_obey_costs_nothing():
    (X, y), held = coarse(), coarse(seed=1)
    settings = {"valid": held, "n_trees": 300, "depth": 3}
    free = fb.fit(X, y, **settings).history.valid.min()
    assert fb.fit(X, y, monotone={1: 1, 2: 1, 3: -1}, **settings).history.valid.min() < free * 1.01


def test_the_repair_is_near_the_exact_projection():
    feature, signs = np.array([0, 1, 0], np.int32), np.array([[1], [-1]], np.float32)
    leaf, eye = np.arange(8), np.eye(8)
    rises = np.vstack([(eye[leaf | 1 << d] - eye) * signs[j] for d, j in enumerate(feature)])
    for seed in range(10):
        rng = np.random.default_rng(seed)
        leaves, weight = rng.normal(size=8), rng.uniform(0.2, 1, 8)
        # By duality, the weighted projection on a cone is a non-negative least-squares problem.
        pushes = optimize.nnls(rises.T / np.sqrt(weight)[:, None], -leaves * np.sqrt(weight))[0]
        ours = in_order(np.float32(leaves[:, None]), np.float32(weight[:, None]), feature, signs)
        np.testing.assert_allclose(ours[:, 0], leaves + rises.T @ pushes / weight, atol=0.03)


def test_each_output_may_have_its_own_sign():
    X, y = awkward("gamma", 0)
    settings = {"n_trees": 25, "depth": 5, "optimizer": optax.sgd(1.0, momentum=0.8)}
    model = fb.fit(X, y, fb.losses.normal(), monotone={0: (1, 0)}, **settings)
    steps = np.diff(model.predict(np.column_stack([VALUES, np.full((12, 3), 5)])), axis=0)
    assert steps[:, 0].min() >= 0 > steps[:, 1].min()


def test_it_holds_beside_categories_and_at_new_levels():
    X, claims, offset = policies()
    settings = {"offset": offset, "n_trees": 30, "monotone": {"age": 1, "garage": -1}}
    model = fb.fit(X, claims, fb.losses.poisson(), depth=3, **settings)
    X.loc[::2, ["brand", "town"]] = "new"
    by_age = [model.predict(X.assign(age=age), 0.0) for age in range(10, 90, 3)]
    assert np.diff(by_age, axis=0).min() >= 0
    assert (
        model.predict(X.assign(garage=True), 0.0) < model.predict(X.assign(garage=False), 0.0)
    ).any()


def interaction(model, columns):
    """The largest mixed difference over these columns, which is 0 unless they all interact."""
    cube = model.predict_raw(EVERYWHERE).astype(float).reshape(13, 13, 13, 13)
    for column in columns:
        cube = np.diff(cube, axis=column)
    return abs(cube).max()


@pytest.mark.parametrize("groups", [[[0, 1], [1, 2]], [[0, 3], [2]], [[0, 1, 2], [2, 3]]])
def test_only_columns_of_one_group_interact(groups):
    for seed in range(4):
        X, y = awkward("squared", seed)
        model = fb.fit(
            X, y, n_trees=60, depth=3, interactions=groups, colsample_level=0.7, seed=seed
        )
        for columns in [*itertools.combinations(range(4), 2), *itertools.combinations(range(4), 3)]:
            may = any(set(columns) <= set(group) for group in groups)
            assert (interaction(model, columns) > 1e-4) == may
        assert all(interaction(model, [column]) > 1e-3 for column in range(4))


def test_no_groups_give_an_additive_model_also_with_categories():
    X, claims, _ = policies()
    model = fb.fit(X, claims, n_trees=50, depth=3, interactions=[])
    asked = [{model.columns[j] for j in tree if j >= 0} for tree in model.trees.feature.tolist()]
    assert max(map(len, asked)) == 1
    assert set().union(*asked) == set(X.columns)


@pytest.mark.parametrize("depth", [1, 3])
def test_depth_bounds_the_order_of_interactions(depth):
    X, y = awkward("squared", 0)
    model = fb.fit(X, y, n_trees=60, depth=depth, valid=(X, y))
    largest = [
        max(interaction(model, c) for c in itertools.combinations(range(4), order))
        for order in (depth, depth + 1)
    ]
    assert largest[0] > 1e-2 and largest[1] < 1e-5


def test_start_must_keep_the_constraints():
    X, y = awkward("squared", 0)
    free = fb.fit(X, y, n_trees=20, depth=3)
    for constraint in {"monotone": SIGNS}, {"interactions": [[0, 1]]}:
        with pytest.raises(ValueError, match=f"start has trees that {next(iter(constraint))}"):
            fb.fit(X, y, n_trees=1, start=free, **constraint)
    held = fb.fit(X, y, n_trees=10, depth=3, monotone=SIGNS)
    assert_monotone(fb.fit(X, y, n_trees=10, start=held, monotone=SIGNS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotone": {"brand": 1}}, "'brand' of X is a category"),
        ({"monotone": {"Age": 1}}, "monotone holds 'Age'"),
        ({"monotone": {"age": 2}}, r"monotone\['age'\] must be 1"),
        ({"monotone": {"age": "up"}}, r"monotone\['age'\] must be 1"),
        ({"monotone": (1, 0, 0, 0)}, "must be a dict"),
        ({"monotone": {"age": 1}, "loss": fb.losses.softmax(2)}, "softmax"),
        ({"monotone": {"age": (1, -1)}, "loss": fb.losses.quantile([0.1, 0.9])}, "one sign"),
        ({"interactions": ["age", "brand"]}, "list of groups"),
        ({"interactions": [["age", "make"]]}, "interactions holds 'make'"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(settings, message):
    X, claims, _ = policies()
    with pytest.raises((ValueError, TypeError), match=message):
        fb.fit(X, claims > 0, n_trees=1, **settings)
