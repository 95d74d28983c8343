"""Importance and SHAP values, and the models that all tests of `explain` share."""

import functools
import itertools
import json
import math
import subprocess
import sys
from dataclasses import replace

import catboost
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from problems import ROWS, coarse, poisson, policies

import fsboost as fb
from fsboost import explain
from fsboost.data.numeric import NumberBins
from fsboost.data.schema import Schema
from fsboost.data.table import read_table

TABLE, CLAIMS, OFFSET = policies()
EXPOSURE = np.exp(OFFSET)
NEW = TABLE.assign(
    brand=TABLE.brand.mask(np.arange(ROWS) % 3 == 0, "Tesla"),
    town=TABLE.town.mask(np.arange(ROWS) % 4 == 0, "Atlantis"),
)
DIGITS = Schema(tuple(NumberBins(j, "numbers", np.arange(9) + 0.5, 5) for j in range(4)), False)


@functools.cache
def fitted():
    return fb.fit(TABLE, CLAIMS, fb.losses.poisson(), offset=OFFSET, n_trees=10)


def leaves_of(model, X):
    """(M, n): each row's leaf in each tree."""
    bins = model.schema.rows_of(read_table(X)).columns[model.trees.feature]
    threshold, missing_right = (
        model.trees.threshold[..., None],
        model.trees.missing_right[..., None],
    )
    right = (bins > threshold) | ((bins == 0) & missing_right)
    return (right << np.arange(right.shape[1])[:, None]).sum(axis=1)


def random_model(depth, outputs=1, n_trees=6, seed=0, schema=None, X=TABLE, **fields):
    """Trees with idle levels, repeated columns and empty leaves that hold any value."""
    rng, schema = np.random.default_rng(seed), schema or fitted().schema
    feature = rng.integers(-1, len(schema.columns), (n_trees, depth), np.int32)
    threshold = rng.integers(np.array([column.n_bins for column in schema.columns])[feature])
    trees = fb.Tree(
        feature,
        np.where(feature < 0, 255, threshold).astype(np.int32),
        (rng.random(feature.shape) < 0.5) & (feature >= 0),
        rng.random(feature.shape, np.float32) * (feature >= 0),
        rng.normal(0, 0.3, (n_trees, 2**depth, outputs)).astype(np.float32),
        np.zeros((n_trees, 2**depth), np.float32),
        np.ones((n_trees, outputs), np.float32),
    )
    intercept = rng.normal(size=outputs).astype(np.float32).squeeze()
    fields = {"needs_offset": False} | fields
    model = replace(fitted(), trees=trees, intercept=intercept, schema=schema, **fields)
    for weight, leaf in zip(trees.weight, leaves_of(model, X), strict=True):
        np.add.at(weight, leaf, rng.random(len(leaf)))
    return model


def worth(model, m, leaf, present, level=0, node=0):
    """Algorithm 1 of Lundberg, Erion and Lee: a tree's mean, given the `present` columns."""
    feature, weight = model.trees.feature[m], model.trees.weight[m].astype(float)
    if level == len(feature):
        return model.trees.leaves[m, node].astype(float)
    bit, every = 1 << level, np.arange(len(weight))
    if feature[level] < 0 or model.columns[feature[level]] in present:
        return worth(model, m, leaf, present, level + 1, node | leaf & bit)
    below = weight * (every % bit == node)
    below = below if below.any() else weight
    right = below[every & bit > 0].sum() / below.sum()
    sides = [worth(model, m, leaf, present, level + 1, child) for child in (node, node | bit)]
    return (1 - right) * sides[0] + right * sides[1]


def brute_shapley(model, leaves):
    names = model.schema.names

    @functools.cache
    def total(present):
        return sum(worth(model, m, leaf, present) for m, leaf in enumerate(leaves))

    values = dict.fromkeys(names, 0.0)
    for order in itertools.permutations(names):
        for i, name in enumerate(order):
            change = total(frozenset(order[: i + 1])) - total(frozenset(order[:i]))
            values[name] = values[name] + change / math.factorial(len(names))
    return np.squeeze(list(values.values())), np.squeeze(model.intercept + total(frozenset()))


@pytest.mark.parametrize(("depth", "outputs"), [(1, 1), (2, 1), (3, 2), (5, 1), (6, 3), (9, 1)])
def test_shap_values_are_the_brute_force_shapley_sum(depth, outputs):
    model = random_model(depth, outputs, seed=depth)
    assert len(model.columns) > len(model.schema.names)
    result = explain.shap(model, TABLE[:4])
    assert result.columns == tuple(TABLE.columns)
    for values, leaves in zip(result.values, leaves_of(model, TABLE[:4]).T, strict=True):
        expected, base = brute_shapley(model, leaves)
        np.testing.assert_allclose(values, expected, atol=1e-12, strict=True)
        np.testing.assert_allclose(result.base, base, atol=1e-12, strict=True)


@pytest.mark.parametrize("feature", [[0, 1, 2, 3, 4, 5] * 2, range(12), [*range(7), 4, 3, 2, 1, 0]])
def test_shap_values_of_the_deepest_trees_add_up_and_treat_equal_columns_equally(feature):
    schema = Schema(tuple(replace(DIGITS.columns[0], name=j) for j in range(12)), False)
    X = np.random.default_rng(0).integers(10, size=(ROWS, 12)).astype(float)
    model = random_model(12, n_trees=1, schema=schema, X=X)
    model.trees.feature[:], model.trees.threshold[:] = feature, 5
    result = explain.shap(model, X)
    np.testing.assert_allclose(result.base + result.values.sum(1), model.predict_raw(X), atol=1e-6)

    # A tree that is 1 in its last leaf alone: columns that are asked equally often share alike.
    model.trees.leaves[:], model.trees.leaves[0, -1], model.trees.weight[:] = 0, 1, 1
    values, counts = explain.shap(model, np.full((1, 12), 9.0)).values[0], np.bincount(feature)
    for j, count in enumerate(counts):
        others = math.prod(np.polynomial.Polynomial([0.5**c, 1 - 0.5**c]) for c in counts)
        others //= np.polynomial.Polynomial([0.5**count, 1 - 0.5**count])
        assert values[j] == pytest.approx((1 - 0.5**count) * others.integ()(1), abs=1e-12)


def test_shap_values_are_catboosts_on_its_own_trees(tmp_path):
    X, y = coarse()
    peer = catboost.CatBoostRegressor(20, depth=4, verbose=0, allow_writing_files=False).fit(X, y)
    peer.save_model(tmp_path / "model.json", "json")
    trees = json.loads((tmp_path / "model.json").read_text())["oblivious_trees"]
    model = random_model(4, n_trees=20, schema=DIGITS, X=X)
    for m, tree in enumerate(trees):  # CatBoost's root is the last split, and the highest bit
        model.trees.feature[m] = [split["float_feature_index"] for split in tree["splits"][::-1]]
        model.trees.threshold[m] = [int(split["border"]) + 1 for split in tree["splits"][::-1]]
        model.trees.leaves[m, :, 0] = np.reshape(tree["leaf_values"], [2] * 4).T.ravel()
        model.trees.weight[m] = np.reshape(tree["leaf_weights"], [2] * 4).T.ravel()
    model = replace(model, intercept=np.float32(peer.get_scale_and_bias()[1]))
    expected = peer.get_feature_importance(catboost.Pool(X), type="ShapValues")
    result = explain.shap(model, X)
    np.testing.assert_allclose(result.values, expected[:, :-1], atol=1e-6)
    np.testing.assert_allclose(result.base, expected[0, -1], atol=1e-6)


def test_shap_values_are_xgboosts_on_the_same_trees():
    X, y = coarse()
    model, rng = random_model(6, n_trees=8, schema=DIGITS, X=X), np.random.default_rng(0)
    trees, inner = model.trees, np.arange(63)
    trees.feature[:], trees.threshold[:] = rng.integers([[[4]], [[9]]], size=(2, 8, 6))
    trees.weight[:] = rng.uniform(1, 9, trees.weight.shape)
    peer = xgboost.train({"base_score": 0.0}, xgboost.DMatrix(X, y), 8)
    saved, level = json.loads(peer.save_raw("json")), np.log2(inner + 1).astype(int)
    for m, tree in enumerate(saved["learner"]["gradient_booster"]["model"]["trees"]):
        leaves, weight = (a[m].reshape([2] * 6).T.ravel() for a in (trees.leaves, trees.weight))
        cover = np.concatenate([weight.reshape(2**d, -1).sum(axis=1) for d in range(7)])
        tree["tree_param"]["num_nodes"] = "127"
        tree.update(
            left_children=(2 * inner + 1).tolist() + [-1] * 64,
            right_children=(2 * inner + 2).tolist() + [-1] * 64,
            parents=[2**31 - 1, *inner.repeat(2).tolist()],
            split_indices=trees.feature[m, level].tolist() + [0] * 64,
            split_conditions=(trees.threshold[m, level] - 0.5).tolist() + leaves.tolist(),
            sum_hessian=cover.tolist(),
            **dict.fromkeys(["default_left", "split_type"], [0] * 127),
            **dict.fromkeys(["base_weights", "loss_changes"], [0.0] * 127),
        )
    peer.load_model(bytearray(json.dumps(saved).encode()))
    expected, result = peer.predict(xgboost.DMatrix(X), pred_contribs=True), explain.shap(model, X)
    np.testing.assert_allclose(result.values, expected[:, :-1], atol=2e-6)
    np.testing.assert_allclose(result.base - model.intercept, expected[0, -1], atol=2e-6)


def test_shap_values_of_tweedie_with_an_offset_add_up_to_the_prediction():
    model = fb.fit(TABLE, CLAIMS, fb.losses.tweedie(1.5), offset=OFFSET, n_trees=10, depth=2)
    result = explain.shap(model, NEW)
    total = np.exp(result.base + result.values.sum(axis=1) + OFFSET)
    np.testing.assert_allclose(total, model.predict(NEW, OFFSET), rtol=2e-6)


def test_an_unseen_level_has_the_mean_shap_values_of_the_known_ones():
    model, brand = random_model(5, 2, n_trees=12), fitted().schema.columns[1]
    known = [explain.shap(model, NEW.assign(brand=level)).values for level in brand.levels]
    result = explain.shap(model, NEW.assign(brand="Tesla"))
    np.testing.assert_allclose(result.values, np.tensordot(brand.shares, known, 1), atol=1e-12)
    result = explain.shap(model, NEW)
    np.testing.assert_allclose(
        result.base + result.values.sum(1), model.predict_raw(NEW), atol=2e-6
    )


def test_shap_compiles_nothing_and_does_not_depend_on_its_batches(compilations, monkeypatch):
    model = random_model(8, n_trees=40)
    compilations.clear()
    whole = explain.shap(model, NEW)
    monkeypatch.setattr(explain.shapley, "BATCH", 3 * 8 * 256)
    np.testing.assert_allclose(explain.shap(model, NEW).values, whole.values, atol=1e-12)
    assert compilations == []


def test_shap_values_of_no_trees_no_rows_and_no_training_weight():
    result = explain.shap(fitted()[:0], TABLE)
    assert result.base == fitted().intercept and not result.values.any()
    assert explain.shap(fitted(), TABLE[:0]).values.shape == (0, 4)
    model = random_model(3)
    model.trees.weight[:] = 0
    result = explain.shap(model, TABLE)
    total = result.base + result.values.sum(axis=1)
    np.testing.assert_allclose(total, model.predict_raw(TABLE), atol=1e-6)


def test_shap_frames_and_importance_follow_the_table():
    X = TABLE[::-1][["town", "garage", "brand", "age"]]
    result = explain.shap(fitted(), X)
    expected = pd.DataFrame(explain.shap(fitted(), TABLE).values, columns=TABLE.columns)[::-1]
    pd.testing.assert_frame_equal(result.frame(), expected)
    sizes = np.average(expected.abs(), axis=0, weights=EXPOSURE)
    np.testing.assert_allclose(result.importance(EXPOSURE).values, sizes)
    several = explain.shap(random_model(3, 2), pl.from_pandas(TABLE))
    np.testing.assert_array_equal(several.frame(1)["town"], several.values[:, 2, 1])
    with pytest.raises(ValueError, match="output="):
        several.frame()


def test_importance_counts_all_encodings_of_a_column_as_one():
    model = random_model(6, n_trees=20)
    asked = np.array([*model.columns, None])[model.trees.feature]
    gain, splits = explain.importance(model), explain.importance(model, "splits")
    assert gain.columns == tuple(TABLE.columns)
    assert splits.values.tolist() == [(asked == name).sum() for name in TABLE]
    expected = [model.trees.gain[asked == name].sum() for name in TABLE]
    np.testing.assert_allclose(gain.values, expected, rtol=1e-6)
    np.testing.assert_allclose(gain.shares, expected / np.sum(expected), rtol=1e-6)
    assert gain.frame().column.tolist() == list(TABLE.columns[np.argsort(expected)[::-1]])
    assert explain.importance(model[:0]).shares.tolist() == [0] * 4


def test_gain_importance_needs_no_data_frame_library(tmp_path):
    fitted().save(tmp_path / "model.fsb")
    code = (
        "import sys; from fsboost import explain, load;"
        "explain.importance(load(sys.argv[1])).shares; assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.fsb"], check=True)


def test_permutation_importance_is_the_rise_in_the_loss_of_a_shuffled_table():
    model, weight = fitted(), np.arange(ROWS) % 5 / 2
    y = np.where(weight > 0, CLAIMS, np.nan)
    options = {"weight": weight, "offset": OFFSET, "repeats": 3, "seed": 7}
    result = explain.permutation_importance(model, NEW, y, poisson, **options)
    X, y, offset, weight = (part[weight > 0] for part in (NEW, y, OFFSET, weight))

    def loss(X):
        scores = model.predict_raw(X, offset).astype(float)
        return np.average(np.exp(scores) - y * scores, weights=weight)

    for name, rises in zip(result.columns, result.repeats, strict=True):
        rng = np.random.default_rng(7)
        tables = [X.assign(**{name: rng.permutation(X[name].to_numpy())}) for _ in range(3)]
        np.testing.assert_allclose(rises, [loss(one) - loss(X) for one in tables], atol=1e-6)
    assert (result.values == result.repeats.mean(axis=1)).all() and (result.values > 0).all()
    assert list(result.frame()) == ["column", "importance", "share", "std"]


def test_permutation_importance_takes_a_function_of_several_outputs():
    model = random_model(3, 2, offset_to=(1,), needs_offset=True)
    second = replace(model.trees, leaves=model.trees.leaves[..., 1:])
    alone = replace(model, trees=second, intercept=model.intercept[1], offset_to=(0,))
    both, one = (
        explain.permutation_importance(model, TABLE, CLAIMS, loss, offset=OFFSET).values
        for model, loss in [(model, lambda f, y: poisson(f[1], y)), (alone, poisson)]
    )
    np.testing.assert_allclose(both, one, atol=1e-6)
    assert one.any()


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (poisson, {}, "pass offset="),
        (poisson, {"offset": OFFSET, "repeats": 0}, "repeats"),
        (fb.losses.squared_error(), {"offset": OFFSET}, "link='identity'"),
        (fb.losses.normal(), {"offset": OFFSET}, "2 output"),
    ],
)
def test_permutation_importance_refuses_what_would_mislead(loss, options, message):
    with pytest.raises(ValueError, match=message):
        explain.permutation_importance(fitted(), TABLE, CLAIMS, loss, **options)


def test_only_one_fitted_model_can_be_explained():
    with pytest.raises(TypeError, match="model must be an Ensemble"):
        explain.shap(TABLE, fitted())
    with pytest.raises(ValueError, match="batch"):
        explain.importance(jax.tree.map(lambda array: np.stack([array] * 2), fitted()))
    with pytest.raises(ValueError, match="kind must be"):
        explain.importance(fitted(), "weight")
