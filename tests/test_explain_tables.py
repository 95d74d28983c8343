import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from test_explain import DIGITS, EXPOSURE, NEW, OFFSET, TABLE, fitted, random_model
from test_explain_dependence import DATED, DAYS

from fsboost import explain
from fsboost.data.numeric import NumberBins
from fsboost.data.schema import Schema

LATTICE = np.array(list(itertools.product(range(10), repeat=4)), float)


def looked_up(frame, columns, X):
    """Each row's place in a frame, from the labels alone, as another system would find it."""
    cells = {}
    for name in columns:
        labels, values = frame[name].unique(), X[name].astype(object)
        intervals = [label for label in labels if label.endswith("]")]
        if intervals:
            highs = [float(label[:-1].split(", ")[1]) for label in intervals]
            found = np.array(intervals)[np.searchsorted(highs, values.astype(float).fillna(0))]
        else:
            found = np.where(values.map(str).isin(labels), values.map(str), "(unseen)")
        cells[name] = np.where(values.isna(), "(missing)", found)
    rows = pd.MultiIndex.from_frame(pd.DataFrame(cells))
    places = pd.MultiIndex.from_frame(frame[list(columns)]).get_indexer(rows)
    assert (places >= 0).all()
    return places


def test_the_printed_relativities_multiply_up_to_the_prediction():
    tables = explain.tables(fitted(), TABLE, weight=EXPOSURE)
    product = np.exp(tables.base) * EXPOSURE
    for columns, frame in tables.items():
        product *= frame.relativity.to_numpy()[looked_up(frame, columns, NEW)]
        masses = np.bincount(looked_up(frame, columns, TABLE), EXPOSURE, len(frame))
        np.testing.assert_allclose(frame.weight, masses)
    np.testing.assert_allclose(product, fitted().predict(NEW, OFFSET), rtol=2e-6)
    assert not tables.remainder.any() and "exact" in repr(tables)


@pytest.mark.parametrize("order", [None, 1, 2, 3])
@pytest.mark.parametrize(("depth", "outputs"), [(1, 1), (3, 2), (7, 1)])
def test_tables_add_up_and_every_slice_is_centred(depth, outputs, order):
    model = random_model(depth, outputs, n_trees=12, seed=depth)
    X = pd.concat([TABLE[:500], NEW[500:]])
    weight = np.where(TABLE.town == "town 3", 0, EXPOSURE)
    tables, scores = explain.tables(model, X, weight=weight, order=order), model.predict_raw(X)
    np.testing.assert_allclose(tables.predict_raw(X) + tables.remainder, scores, atol=2e-6)
    np.testing.assert_allclose(tables.base, np.average(scores, 0, weight), atol=1e-6)
    assert max(map(len, tables)) <= (order or depth)
    for term in tables.terms.values():
        for axis in range(term.weight.ndim):
            sums = (term.values.T * term.weight.T).T.sum(axis)
            np.testing.assert_allclose(sums, 0, atol=1e-7)
    if order is None:
        np.testing.assert_allclose(tables.predict_raw(NEW), model.predict_raw(NEW), atol=2e-6)


@pytest.mark.parametrize("order", [None, 1, 2, 3])
def test_with_independent_columns_they_are_the_classical_anova(order):
    model = random_model(6, n_trees=10, schema=DIGITS, X=LATTICE)
    shares = np.random.default_rng(0).dirichlet([3] * 10, 4)
    weight = np.einsum("a,b,c,d", *shares).ravel()
    tables = explain.tables(model, LATTICE, weight=weight, order=order)
    scores, left_out = model.predict_raw(LATTICE).reshape([10] * 4).astype(float), 0.0
    for key in (key for size in range(1, 5) for key in itertools.combinations(range(4), size)):
        expected = scores
        for j in range(4):
            mean = np.average(expected, j, shares[j], keepdims=True)
            expected = expected - mean if j in key else mean
        if key not in tables:
            left_out = left_out + expected
            continue
        term = tables.terms[key]
        cells = np.ix_(*(np.searchsorted(edges, range(10)) for edges in term.edges))
        np.testing.assert_allclose(term.values[cells], expected.squeeze(), atol=1e-6)
    np.testing.assert_allclose(tables.remainder.reshape([10] * 4), left_out, atol=2e-6)
    variance = np.cov(scores.ravel(), aweights=weight, ddof=0)
    assert tables.summary().variance.sum() / variance + tables.remainder_share == pytest.approx(1)


def test_order_one_is_the_best_additive_fit():
    tables = explain.tables(fitted(), TABLE, weight=EXPOSURE, order=1)
    design = np.hstack([np.eye(len(t))[looked_up(t, key, TABLE)] for key, t in tables.items()])
    scores, roots = fitted().predict_raw(TABLE, 0.0), np.sqrt(EXPOSURE)
    best = design @ np.linalg.lstsq(design * roots[:, None], scores * roots)[0]
    np.testing.assert_allclose(tables.predict_raw(TABLE, 0.0), best, atol=1e-6)
    assert 0 < tables.remainder_share < 0.5 and "remainder" in repr(tables)


def test_an_additive_tree_has_no_interaction_even_in_empty_cells():
    X = LATTICE[LATTICE[:, 0] <= LATTICE[:, 1]]
    model = random_model(2, n_trees=1, schema=DIGITS, X=X)
    model.trees.feature[:], model.trees.threshold[:] = [0, 1], 5
    model.trees.leaves[0, :, 0] = [0, 1, 2, 3]
    tables = explain.tables(model, X)
    assert tables[0, 1].weight.min() == 0
    np.testing.assert_allclose(tables[1, 0].effect, 0, atol=1e-12)
    assert np.ptp(tables[0].effect) == pytest.approx(1)


def test_labels_are_the_users_levels_intervals_and_dates():
    tables = explain.tables(fitted(), pl.from_pandas(TABLE), order=1)
    brands = ["Audi", "BMW", "Citroën", "Dacia", "(missing)", "(unseen)"]
    assert tables["brand"]["brand"].to_list() == brands
    assert tables["garage"]["garage"].to_list() == ["False", "True"]
    assert isinstance(tables.summary(), pl.DataFrame)
    model = random_model(1, n_trees=1, schema=DATED, X=DAYS)
    model.trees.feature[:], model.trees.threshold[:] = 0, 1
    days = ["(-inf, 2024-01-19 12:00:00]", "(2024-01-19 12:00:00, inf]", "(missing)"]
    assert explain.tables(model, DAYS)["day"].day.tolist() == days


@pytest.mark.parametrize(
    ("values", "edge"), [([20180131, 20180132], "20180131.5"), ([0, 2 / 3], "0.333333")]
)
def test_edges_have_the_digits_that_the_data_needs_and_no_name_is_overwritten(values, edge):
    X = pd.DataFrame({"weight": values})
    schema = Schema((NumberBins("weight", "numbers", np.mean(values, keepdims=True), 1),), True)
    model = random_model(1, n_trees=1, schema=schema, X=X)
    model.trees.feature[:], model.trees.threshold[:] = 0, 1
    frame = explain.tables(model, X)["weight"]
    assert frame.weight.tolist() == [f"(-inf, {edge}]", f"({edge}, inf]"]
    assert frame.weight_.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("link", "names"),
    [(None, []), (("interval", 0.0, 1.0), []), (("identity", "log"), ["relativity_1"])],
)
def test_only_outputs_with_a_log_link_have_relativities(link, names):
    frame = explain.tables(random_model(3, 2, link=link), TABLE)["age"]
    assert list(frame) == ["age", "effect_0", "effect_1", *names, "weight"]


@pytest.mark.parametrize(("width", "need", "order"), [(9, "cells", 3), (40, "tables", 2)])
def test_too_large_a_decomposition_is_refused_with_an_order_that_fits(width, need, order):
    edges = np.linspace(0, 1, 200)
    schema = Schema(tuple(NumberBins(j, "numbers", edges, 1) for j in range(width)), False)
    X = np.random.default_rng(0).random((20, width))
    model = random_model(6, n_trees=600, schema=schema, X=X)
    with pytest.raises(ValueError, match=f"{need}.*Pass order={order} or less"):
        explain.tables(model, X)
    assert max(map(len, explain.tables(model, X, order=order))) == order


def test_no_trees_have_no_tables_and_bad_input_is_refused():
    tables = explain.tables(fitted()[:0], TABLE, order=2)
    assert not tables and tables.base == fitted().intercept and tables.summary().empty
    with pytest.raises(KeyError, match="no table"):
        tables["age"]
    with pytest.raises(ValueError, match="pass offset="):
        tables.predict_raw(TABLE)
    with pytest.raises(ValueError, match="order must be"):
        explain.tables(fitted(), TABLE, order=0)
    with pytest.raises(ValueError, match="no rows"):
        explain.tables(replace(fitted(), link=None), TABLE[:0])
