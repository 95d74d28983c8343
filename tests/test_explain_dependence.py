from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import ROWS, coarse
from sklearn import inspection
from sklearn.base import BaseEstimator, RegressorMixin
from test_explain import DIGITS, EXPOSURE, NEW, OFFSET, TABLE, fitted, random_model

from fsboost import explain
from fsboost.data.numeric import NumberBins
from fsboost.data.schema import Schema

DAYS = pd.DataFrame({"day": pd.to_datetime("2024-01-01") + pd.to_timedelta(TABLE.age, "D")})
DATED = Schema((NumberBins("day", "dates", (19723.5 + np.arange(18, 79)) * 86400, 0),), True)


class Wrapped(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function, self.fitted_ = function, True

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.function(X)


def by_prediction(predict, X, result):
    """Each row's curve, from one table for each point."""
    points = pd.MultiIndex.from_product([range(len(grid)) for grid in result.grid])
    tables = [
        X.assign(**{n: g[i] for n, g, i in zip(result.columns, result.grid, at, strict=True)})
        for at in points
    ]
    return np.stack([predict(table) for table in tables], 1).reshape(result.individual.shape)


@pytest.mark.parametrize("columns", [[0], [3, 1]])
@pytest.mark.parametrize("raw", [False, True])
def test_it_is_scikit_learns_brute_method(columns, raw):
    X = coarse()[0]
    model = random_model(4, n_trees=20, schema=DIGITS, X=X, needs_offset=True)
    peer = Wrapped(lambda X: (model.predict_raw if raw else model.predict)(X, OFFSET))
    options = {"weight": EXPOSURE, "offset": OFFSET, "raw": raw, "individual": True}
    result = explain.partial_dependence(model, X, columns, **options)
    expected = inspection.partial_dependence(
        peer, X, columns, sample_weight=EXPOSURE, method="brute", kind="both"
    )
    np.testing.assert_array_equal(result.grid, expected.grid_values)
    np.testing.assert_allclose(result.values, expected.average[0], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(result.individual, expected.individual[0], rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("columns", "grid"),
    [
        ("age", None),
        ("age", [70, np.nan, -np.inf, 30.5, 70]),
        ("garage", None),
        ("brand", None),
        ("town", ["town 7", "Atlantis", "town 12", "Eldorado"]),
        (["town", "brand"], (["Atlantis", "town 3"], ["BMW", "Tesla", None])),
        (("brand", "age"), {"brand": pd.Series(["Tesla", "Audi"])}),
    ],
)
def test_curves_are_the_predictions_with_the_columns_set(columns, grid):
    model = random_model(4, 2, 15, link=("log", "logit"), offset_to=(0,), needs_offset=True)
    options = {"weight": EXPOSURE, "offset": OFFSET, "points": 6, "individual": True}
    result = explain.partial_dependence(model, NEW, columns, grid=grid, **options)
    expected = by_prediction(lambda X: model.predict(X, OFFSET), NEW, result)
    np.testing.assert_allclose(result.individual, expected, rtol=1e-5)
    np.testing.assert_allclose(result.values, np.average(expected, 0, EXPOSURE), rtol=1e-5)


def test_default_grids_hold_the_users_values_and_their_weight():
    def of(column, **options):
        return explain.partial_dependence(
            fitted(), TABLE, column, weight=EXPOSURE, offset=0.0, **options
        )

    for column in TABLE:
        expected = pd.Series(EXPOSURE).groupby(TABLE[column], dropna=False).sum()
        frame = of(column).frame()
        assert pd.Index(frame[column], object).equals(pd.Index(expected.index, object))
        np.testing.assert_allclose(frame.weight, expected)
    assert of("garage").grid[0][1] is True
    quartiles = of("age", points=2)
    below = [EXPOSURE[TABLE.age <= age].sum() for age in quartiles.grid[0][:2]]
    np.testing.assert_allclose(below / EXPOSURE[TABLE.age > 0].sum(), [0.25, 0.75], atol=0.03)
    assert np.isnan(quartiles.grid[0][2])
    assert quartiles.weight.sum() == pytest.approx(EXPOSURE.sum())


@pytest.mark.parametrize("grid", [None, [pd.Timestamp("2024-03-01"), None], DAYS.day[:5]])
def test_dates_stay_dates(grid):
    model = random_model(3, schema=DATED, X=DAYS)
    result = explain.partial_dependence(model, DAYS, "day", grid=grid, points=9, individual=True)
    assert set(result.frame().day.dropna()) <= set(DAYS.day)
    expected = by_prediction(model.predict, DAYS, result)
    np.testing.assert_allclose(result.individual, expected, rtol=1e-5)


def test_a_frame_is_in_the_tables_library_with_a_row_for_each_point():
    result = explain.partial_dependence(random_model(3, 2), pl.from_pandas(TABLE), ["brand", "age"])
    frame = result.frame()
    assert frame.columns == ["brand", "age", "prediction_0", "prediction_1", "weight"]
    row = frame.filter(brand="BMW", age=result.grid[1][3])
    assert row["prediction_1"].item() == result.values[1, 3, 1]


def test_rows_of_no_weight_take_no_part():
    counts = np.arange(ROWS) % 2 == 0
    options = {"columns": "age", "raw": True, "points": 7}
    offset = np.where(counts, OFFSET, -np.inf)
    result = explain.partial_dependence(fitted(), TABLE, weight=counts, offset=offset, **options)
    expected = explain.partial_dependence(fitted(), TABLE[counts], offset=OFFSET[counts], **options)
    pd.testing.assert_frame_equal(result.frame(), expected.frame())


def test_without_trees_it_is_flat():
    result = explain.partial_dependence(fitted()[:0], NEW, ["brand", "age"], offset=0.0)
    np.testing.assert_allclose(result.values, np.exp(fitted().intercept), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"offset": None}, ValueError, "pass offset="),
        ({"columns": "agee"}, ValueError, "Did you mean age"),
        ({"columns": ["age", "age"]}, ValueError, "two different"),
        ({"columns": ["age", "town", "brand"]}, ValueError, "two different"),
        ({"grid": ["old"]}, TypeError, "grid of 'age' holds text"),
        ({"grid": 20}, ValueError, "flat list"),
        ({"grid": []}, ValueError, "one or more"),
        ({"grid": {"town": ["town 1"]}}, ValueError, "names among"),
        ({"grid": np.arange(300_000)}, ValueError, "over the limit"),
        ({"X": TABLE[:0]}, ValueError, "no rows"),
        ({"weight": -EXPOSURE}, ValueError, "weight is negative"),
        (
            {"X": pd.concat([TABLE] * 9), "grid": np.arange(50_000), "individual": True},
            ValueError,
            "sample of X",
        ),
    ],
)
def test_bad_input_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        explain.partial_dependence(
            fitted(), **{"X": TABLE, "columns": "age", "offset": 0} | options
        )


def test_a_model_with_no_link_has_only_raw_dependence():
    with pytest.raises(ValueError, match="raw=True"):
        explain.partial_dependence(replace(fitted(), link=None), TABLE, "age", offset=0.0)
