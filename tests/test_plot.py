"""What each figure draws is read back from its artists. No test here judges the looks."""

import io
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from problems import poisson, policies
from test_onnx import few, random_model

import fsboost as fb
from fsboost import explain, metrics, plot
from fsboost.data.numeric import NumberBins

matplotlib.use("agg")

AGE, BRAND, LEVEL = r"age $\nosuch$", r"_brand $a^b^c$", r"$\x$ Audi"  # invalid as formulas
X, CLAIMS, OFFSET = policies()
X = X.replace("Audi", LEVEL).rename(columns={"age": AGE, "brand": BRAND})
NOISE = np.random.default_rng(0).normal(0, 0.01, (4, 3))
FOLDS = SimpleNamespace(
    train=np.array([[3, 2, 1, 0.5]] * 2),
    valid=np.array([[3, 2.1, 1.9, 2.0], [3, 2.3, 2.1, 2.4]]),
    best_n_trees=2,
    one_se_n_trees=1,
)
SEARCH = SimpleNamespace(
    candidates=[
        {"depth": depth, AGE: value, "seed": 0}
        for depth in (2, 4)
        for value in (None, fb.losses.tweedie(1.25))
    ],
    scores=np.array([[4], [2], [1], [3]]) + NOISE,
    n_trees=np.array([10, 20, 30, 40]),
)
# Each with the user's text that it must show.
FIGURES = {
    "learning_curve": (lambda m, **k: plot.learning_curve(m, **k), "Trees"),
    "search": (lambda m, **k: plot.search(SEARCH, **k), AGE),
    "search by": (lambda m, **k: plot.search(SEARCH, by=AGE, **k), AGE),
    "importance": (lambda m, **k: plot.importance(m, **k), BRAND),
    "curve": (lambda m, **k: plot.dependence(m, X, AGE, offset=0.0, individual=True, **k), AGE),
    "levels": (lambda m, **k: plot.dependence(m, X, BRAND, offset=0.0, **k), LEVEL),
    "map": (lambda m, **k: plot.dependence(m, X, [BRAND, "town"], offset=0.0, **k), LEVEL),
    "swarm": (lambda m, **k: plot.shap(m, X, **k), AGE),
    "shap number": (lambda m, **k: plot.shap(m, X, column=AGE, **k), AGE),
    "shap level": (lambda m, **k: plot.shap(m, X, column=BRAND, **k), LEVEL),
    "shap row": (lambda m, **k: plot.shap(m, X, row=0, **k), BRAND),
    "lift": (lambda m, **k: plot.lift(m, X, CLAIMS, offset=OFFSET, **k), "Actual"),
    "lorenz": (lambda m, **k: plot.lorenz(m, X, CLAIMS, offset=OFFSET, label=BRAND, **k), BRAND),
    "calibration": (
        lambda m, **k: plot.calibration(m, X, CLAIMS, None, OFFSET, label=AGE, **k),
        AGE,
    ),
    "tree": (lambda m, **k: plot.tree(m, **k), AGE),
    "loss": (lambda m, **k: plot.loss(fb.losses.poisson(), **k), "Curvature"),
}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def labelled(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label))


def ticks(ax):
    return [tick.get_text().replace(r"\$", "$").strip() for tick in ax.get_yticklabels()]


def rendered(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    return file.getvalue()


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return fb.fit(X, CLAIMS, fb.losses.poisson(), offset=OFFSET, n_trees=30)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", FIGURES)
def test_each_draws_on_the_axes_it_is_given_and_keeps_dollars_as_text(model, name):
    draw, words = FIGURES[name]
    assert words in rendered(draw(model))
    plt.close("all")
    own, other = plt.subplots(1, 2)[1]
    assert draw(model, ax=own) is own
    assert own.has_data() and not other.has_data() and len(plt.get_fignums()) == 1


@pytest.mark.parametrize("name", sorted(set(FIGURES) - {"tree", "search", "search by", "loss"}))
def test_a_model_without_trees(model, name):
    assert FIGURES[name][0](model[:0]).has_data()


def test_importing_needs_no_extra():
    code = "import sys, fsboost.plot; assert not {'matplotlib', 'onnx', 'pandas'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_learning_curves_mark_the_best_number_of_trees(model):
    ax = plot.learning_curve(FOLDS)
    close(labelled(ax, "Validation").get_ydata(), [3, 2.2, 2, 2.2])
    assert [labelled(ax, name).get_xdata()[0] for name in ("Best", "Within")] == [2, 1]
    curves = fb.History(*FOLDS.valid)
    model = replace(model, history=fb.History(*FOLDS.valid, {"own": curves}))[:1]
    assert labelled(plot.learning_curve(model), "Best").get_xdata()[0] == 2
    assert labelled(plot.learning_curve(model, metric="own"), "Kept").get_xdata()[0] == 1


def test_a_search_is_ranked_and_names_what_varies():
    ax = plot.search(SEARCH, top=2)
    assert ticks(ax) == [f"depth=4, {AGE}=None", f"depth=2, {AGE}=tweedie(1.25)"]
    close(ax.lines[0].get_xdata(), SEARCH.scores.mean(axis=1)[[2, 1]])
    lines = [bars.lines[0].get_xydata() for bars in plot.search(SEARCH, by="depth").containers]
    close(np.round(lines), [[[2, 4], [4, 1]], [[2, 2], [4, 3]]])


def test_bars_and_dots_stand_beside_their_own_names(model):
    ax, splits = plot.importance(model, "splits", top=3), explain.importance(model, "splits")
    drawn = dict(zip(ticks(ax), (bar.get_width() for bar in ax.patches), strict=True))
    assert drawn.items() < dict(zip(splits.columns, splits.values, strict=True)).items()
    ax = plot.dependence(model, X, "town", offset=0.0, top=5)
    means = [model.predict(X.assign(town=town), 0.0).mean() for town in ticks(ax)]
    close(ax.lines[0].get_xdata(), means)


@pytest.mark.parametrize("columns", [["town", AGE], [AGE, "town"]])
def test_a_heat_map_has_its_cells_the_right_way_round(model, columns):
    ax = plot.dependence(model, X, columns, offset=0.0, grid={AGE: [60, 25]}, top=3)
    means = [
        [model.predict(X.assign(town=town, **{AGE: age}), 0.0).mean() for age in (25, 60)]
        for town in ticks(ax)
    ]
    close(ax.collections[0].get_array(), means)


def test_a_rows_steps_end_at_its_raw_score(model):
    last = plot.shap(explain.shap(model, X), row=3, top=2).patches[-1]
    close(last.get_x() + last.get_width(), model.predict_raw(X, 0.0)[3])


def test_pricing_figures_show_the_metrics(model):
    arguments = model, X, CLAIMS, None, OFFSET
    bands = metrics.calibration(*arguments)
    close([bar.get_height() for bar in plot.lift(*arguments).patches], bands.actual)
    close(plot.calibration(*arguments).lines[1].get_xydata(), bands[["expected", "actual"]])
    exposure, claims = plot.lorenz(*arguments).lines[1].get_data()
    assert 1 - 2 * np.trapezoid(claims, exposure) == pytest.approx(metrics.gini(*arguments), 1e-3)


def test_a_tree_reads_as_it_predicts():
    columns = NumberBins("day", "numbers", 20180130.5 + np.arange(3), 0), few("c", "a", "b", None)
    model = random_model(columns, depth=4, n_trees=1, intercept=np.float32(0))
    splits = {
        "feature": np.array([[0, -1, 1, 0]], np.int32),
        "threshold": np.array([[2, 255, 1, 0]], np.int32),
        "missing_right": np.array([[True, False, False, False]]),
    }
    model = replace(model, trees=replace(model.trees, weight=np.ones((1, 16)), **splits))
    ax = plot.tree(model)
    questions = ["day > 20180131.5 or missing?", "c is not a?", "day is not missing?"]
    assert [line[5:] for line in ax.get_xlabel().splitlines()] == questions
    rows = pd.DataFrame({"day": [20180131, np.nan, 20180132], "c": ["b", "a", None]})
    close(ax.collections[0].get_array()[[0b01, 0b10, 0b11], [1, 0, 1]], model.predict(rows))


def test_a_loss_is_drawn_with_its_derivatives():
    ax = plot.loss(lambda f, y: poisson(f, y["count"]), {"count": 3})
    f = labelled(ax, "Loss").get_xdata()
    close(f.mean(), np.log(3))
    close(labelled(ax, "Gradient").get_ydata() + 3, np.exp(f))
    close(labelled(ax, "Curvature").get_ydata(), np.exp(f))
    ax = plot.loss(fb.losses.normal(), 2, output=1, span=(0, 1))
    close(labelled(ax, "Gradient").get_ydata(), 1 - 4 * np.exp(-2 * np.linspace(0, 1, 400)))


def test_long_names_are_cut_but_stay_distinct():
    names = [f"{'long ' * 12}{middle} {'name ' * 12}" for middle in "AB"]
    for columns in names, [name * 20 + str(i) for i, name in enumerate(names)]:
        labels = ticks(plot.importance(explain.Importance("gain", columns, np.ones(2))))
        assert len(set(labels)) == 2 and max(map(len, labels)) < 250


def test_bad_arguments_are_named(model):
    two = random_model([few("c", "a", "b")], outputs=2)
    refusals = {
        "output=": lambda: plot.dependence(two, pd.DataFrame({"c": ["a"]}), "c"),
        "index must be": lambda: plot.tree(model, 30),
        "no trees": lambda: plot.tree(model[:0]),
        "metric must be": lambda: plot.learning_curve(model, metric="auc"),
        "by must be": lambda: plot.search(SEARCH, by="eta"),
        "top must be": lambda: plot.importance(model, top=0),
        "a model and X": lambda: plot.shap(model),
        "ax must be": lambda: plot.importance(model, ax=plt.subplots(2)[1]),
        "offset": lambda: plot.lift(model, X, CLAIMS),
        "domain": lambda: plot.loss(fb.losses.gamma(), 0),
    }
    for message, call in refusals.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
