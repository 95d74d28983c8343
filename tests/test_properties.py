"""What must not matter, on seeded random tables with ties, gaps and a small category."""

import numpy as np
import pandas as pd
import pytest
from problems import ROWS

import fsboost as fb

pytestmark = pytest.mark.parametrize("seed", range(6))


def problem(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "smooth": rng.normal(size=ROWS),
            "gaps": np.where(rng.random(ROWS) < 0.2, np.nan, rng.integers(20, size=ROWS)),
            "mostly zero": rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.3),
            "word": rng.choice(list("abcde"), ROWS),
        }
    )
    signal = np.sin(X.smooth) + X.gaps.fillna(3) / 20 + (X.word < "c") - X["mostly zero"] / 2
    return rng, X, rng.poisson(np.exp(signal))


def fit(X, y, **settings):
    return fb.fit(X, y, fb.losses.poisson(), **{"n_trees": 12, "depth": 2} | settings)


def assert_same(one, other, X, other_X=None):
    np.testing.assert_allclose(
        one.predict(X), other.predict(X if other_X is None else other_X), 1e-4
    )


def test_the_order_of_rows_and_of_columns(seed):
    rng, X, y = problem(seed)
    rows = rng.permutation(ROWS)
    assert_same(fit(X, y), fit(X.iloc[rows, rng.permutation(4)], y[rows]), X)


def test_whether_a_row_is_repeated_or_weighted(seed):
    rng, X, y = problem(seed)
    weight = rng.multinomial(ROWS, np.full(ROWS, 1 / ROWS))
    rows = np.arange(ROWS).repeat(weight)
    weighted, repeated = fit(X, y, weight=weight), fit(X.iloc[rows], y[rows])
    assert_same(weighted, repeated, X)


def test_what_rows_of_no_weight_hold(seed):
    rng, X, y = problem(seed)
    _, other_X, other_y = problem(seed + 100)
    counts = rng.random(ROWS) < 0.9
    mixed = fit(
        pd.concat([X[counts], other_X[~counts]]).sort_index(),
        np.where(counts, y, other_y),
        weight=counts,
    )
    without = fit(X[counts], y[counts])
    for ours, theirs in zip(mixed.schema.columns[:3], without.schema.columns[:3], strict=True):
        np.testing.assert_array_equal(ours.edges, theirs.edges)
    assert_same(mixed, without, other_X)


def test_an_increasing_transform_of_each_column(seed):
    _, X, y = problem(seed)
    bent = X.assign(smooth=np.exp(9 * X.smooth), gaps=-1 / (1 + X.gaps))
    assert_same(fit(X, y), fit(bent, y), X, bent)


def test_whether_a_fit_is_resumed(seed):
    rng, X, y = problem(seed)
    first = int(rng.integers(5, 9))
    resumed = fit(X, y, n_trees=12 - first, start=fit(X, y, n_trees=first))
    np.testing.assert_array_equal(resumed.predict(X), fit(X, y).predict(X))


def test_the_backend(seed):
    _, X, y = problem(seed)
    assert_same(fit(X, y, backend="cpu"), fit(X, y, backend="xla"), X)
