import itertools
from dataclasses import replace

import jax
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from problems import coarse, policies

import fsboost as fb
from fsboost.data.categories import FewLevels, ManyLevels
from fsboost.data.numeric import NumberBins
from fsboost.data.schema import Schema
from fsboost.interop import onnx_inputs, to_onnx

EDGES = np.array([-np.inf, -1e30, -0.1, 0, 1e-40, 1 / 3, 0.5, 20180131.5, 1e30])


def few(name, *levels):
    return FewLevels(name, levels, np.random.default_rng(0).dirichlet(np.ones(len(levels))))


def many(name, levels):
    bins = np.random.default_rng(0).integers(1, 200, (6, len(levels) + 1)).astype(np.uint8)
    return ManyLevels(name, tuple(levels), bins, 0)


TOWNS = [f"town {i}" for i in range(40)]
COLUMNS = (
    NumberBins("gappy", "numbers", EDGES, 0),
    NumberBins("price in $ [é]", "numbers", np.linspace(-1, 1, 254), 100),
    few("brand", "Audi", None, "Citroën", "None", "Dacia"),
    few("doors", 4, 0, 0.1, -3),
    many("town", TOWNS),
    many("postcode", [None, *range(300)]),
    few("town", *TOWNS),
)


def random_model(columns=COLUMNS, outputs=1, depth=5, n_trees=40, dtype=np.float32, **fields):
    """Trees that ask every kind of question, some columns several times, and some nothing."""
    rng, shape = np.random.default_rng(0), (n_trees, depth)
    feature = rng.integers(-1, len(columns), shape).astype(np.int32)
    n_bins = np.array([column.n_bins for column in columns])[feature]
    threshold = np.where(feature < 0, 255, rng.integers(n_bins)).astype(np.int32)
    missing_right = (rng.random(shape) < 0.5) & (feature >= 0)
    leaves = rng.normal(0, 0.1, (n_trees, 2**depth, outputs)).astype(dtype)
    trees = fb.Tree(feature, threshold, missing_right, None, leaves, None, None)
    intercept = rng.normal(size=outputs).astype(dtype).squeeze()
    schema = Schema(tuple(columns), is_named=True)
    model = fb.Ensemble(intercept, trees, fb.History(None), schema, "f", "identity", (0,), False)
    return replace(model, **fields)


def around(edges, dtype):
    """Each edge in this type, its neighbours, and the ends of the line."""
    edges = edges.astype(dtype)
    beside = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([edges, *beside, np.array([np.nan, np.inf, -0.0], dtype)])


def random_table(dtype=np.float64):
    rng = np.random.default_rng(1)
    every_edge = around(COLUMNS[1].edges, dtype)
    choices = {
        "gappy": around(EDGES, dtype),
        "brand": np.array([*COLUMNS[2].levels, "Tesla"], object),
        "doors": np.array([4, 0, -0.0, 0.1, -3, 7, np.nan], dtype),
        "town": np.array([*TOWNS[:12], "Atlantis", None], object),
        "postcode": np.array([*range(0, 400, 20), np.nan], dtype),
    }
    drawn = {name: rng.choice(values, len(every_edge)) for name, values in choices.items()}
    return pd.DataFrame({COLUMNS[1].name: every_edge, **drawn})


def run(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    (values,) = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, inputs)
    return values


def assert_agrees(model, X, offset=None, dtype=np.float64, tolerance=1e-6, **options):
    inputs = onnx_inputs(model, X, offset, dtype=dtype)
    values = run(to_onnx(model, dtype=dtype, **options), inputs)
    expected = (model.predict_raw if options.get("raw") else model.predict)(X, offset)
    np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_it_agrees_at_every_edge_and_on_missing_values_and_new_levels(dtype):
    assert_agrees(random_model(), random_table(dtype), dtype=dtype)


def test_known_levels_give_the_same_bits_whatever_the_scale():
    model = random_model(n_trees=300)
    model = replace(model, trees=replace(model.trees, leaves=model.trees.leaves * 1e6))
    X = random_table().query("brand != 'Tesla' and doors in (4, 0) and town in @TOWNS")
    assert_agrees(model, X, tolerance=0)


@pytest.mark.parametrize(
    ("link", "outputs"),
    [
        *itertools.product(["log", "logit", "half_logit", ("interval", -2.0, 5.0)], [1, 2]),
        ("softmax", 3),
        ("ordered", 3),
        (("identity", "log", ("interval", 1.0, 2.0)), 3),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_link_with_an_offset(link, outputs, dtype):
    model, X = random_model(outputs=outputs, dtype=dtype, link=link), random_table()
    offset = np.linspace(-30, 30, len(X)).astype(np.float32)
    with jax.enable_x64(dtype == np.float64):
        tolerance = 1e-12 if dtype == np.float64 else 1e-5
        assert_agrees(replace(model, needs_offset=True), X, offset, tolerance=tolerance)


def test_an_offset_for_each_output_and_a_zero_exposure():
    X = random_table()
    model = random_model(outputs=2, link="log", needs_offset=True)
    offset = np.random.default_rng(0).normal(size=(len(X), 2))
    assert_agrees(replace(model, offset_to=None), X, offset)
    assert_agrees(model, X, offset, offset_per_output=True)
    assert_agrees(model, X, -np.inf)
    with pytest.raises(ValueError, match="offset"):
        run(to_onnx(model), onnx_inputs(replace(model, needs_offset=False), X))


@pytest.mark.parametrize(("n_trees", "depth"), [(0, 3), (1, 1), (3, 12)])
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_the_extremes_of_size(n_trees, depth, rows):
    for outputs, link in (1, "log"), (3, "softmax"), (2, "ordered"):
        model = random_model(COLUMNS, outputs, depth, n_trees, link=link)
        assert_agrees(model, random_table()[:rows])


def test_a_fitted_model_takes_a_tables_columns_as_they_are():
    X, y, offset = policies()
    model = fb.fit(X, y, fb.losses.poisson(), offset=offset, n_trees=30)
    X.loc[:50, "brand"], X.loc[30:90, "town"] = "Tesla", "Atlantis"
    inputs = {name: X[name].to_numpy(object if X[name].dtype.kind == "O" else float) for name in X}
    values = run(to_onnx(model), inputs | {"offset": offset})
    np.testing.assert_allclose(values, model.predict(X, offset), rtol=1e-5)


def test_a_model_fitted_on_an_array_takes_one():
    X, y = coarse()
    model = fb.fit(X, y, n_trees=30)
    np.testing.assert_array_equal(run(to_onnx(model), {"X": X}), model.predict(X))
    assert_agrees(model, X)


def test_dates_are_seconds():
    model = random_model([NumberBins("day", "dates", 1.6e9 + np.arange(3.0), 0)])
    days = pd.to_datetime([*(1.6e9 + np.arange(-1, 4, 0.5)), None], unit="s")
    assert_agrees(model, pd.DataFrame({"day": days}))


def test_columns_keep_names_that_the_graph_would_have_used():
    names = ["offset", "prediction", "t0", "t5", 7]
    model = random_model([NumberBins(name, "numbers", EDGES, 0) for name in names])
    model = replace(model, needs_offset=True)
    ends = [*to_onnx(model).graph.input, *to_onnx(model).graph.output]
    assert [end.name for end in ends] == [*map(str, names), "offset_", "prediction_"]
    assert_agrees(model, pd.DataFrame(np.eye(5), columns=names), 1.0)


def test_empty_text_stays_a_level_if_it_was_one():
    model = random_model([few("note", "", "a", None)])
    assert_agrees(model, pd.DataFrame({"note": ["", "a", None, "b"]}))


def test_a_model_without_a_link_exports_only_its_raw_score():
    model = random_model(link=None)
    with pytest.raises(ValueError, match=r"link=.*raw=True"):
        to_onnx(model)
    assert_agrees(model, random_table(), raw=True)
    assert_agrees(replace(model, link="log"), random_table(), raw=True)


@pytest.mark.parametrize(
    ("column", "dtype", "message"),
    [
        (few("id", 1, 2**53 + 1), "float64", "'id'.*9007199254740993.*text"),
        (few("id", 1, 2**24 + 1), "float32", "'id'.*16777217.*float64"),
        (few("mixed", 1, "a"), "float64", "'mixed'.*mix text"),
        (few("odd", "a", "\ud800"), "float64", "'odd'.*UTF-8"),
        (few("full", "", "None", "nan", "<NA>"), "float64", "'full'.*missing"),
        (few("", "a"), "float64", "Column '' .*Rename"),
        (NumberBins("day", "numbers", 20180131.5 + np.arange(4), 0), "float32", "'day'.*float64"),
        (NumberBins("day", "dates", np.array([1.6e9]), 0), "float32", "'day'.*float64"),
        (few("fine", "a"), "int32", "dtype must be"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(column, dtype, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(random_model([column]), dtype=dtype)


def test_batches_and_models_past_the_size_of_a_file_are_refused():
    model = random_model()
    with pytest.raises(ValueError, match="batch"):
        to_onnx(jax.tree.map(lambda array: array[None], model))
    leaves = np.broadcast_to(np.float32(0), (10_000, 4096, 20))
    with pytest.raises(ValueError, match="2 GB"):
        to_onnx(replace(model, trees=replace(model.trees, leaves=leaves)))
