"""Times `fit` and `predict` beside XGBoost, LightGBM and CatBoost, in one run.

All get the same table, trees, depth, rate, bins and threads, and binning counts. They take
turns, and medians are reported. fsboost's first call compiles, and has a column of its own.
"""

import time
from dataclasses import dataclass

import catboost
import datasets
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import metrics

import fsboost as fb

DEPTH, RATE, BINS = 6, 0.1, 255
# Each loss: ours, XGBoost's, LightGBM's, CatBoost's, and the test loss of a raw score.
LOSSES = {
    "squared": (
        *(fb.losses.squared_error(), "reg:squarederror", "regression", "RMSE"),
        metrics.mean_squared_error,
    ),
    "logistic": (
        *(fb.losses.logistic(), "binary:logistic", "binary", "Logloss"),
        lambda y, f: metrics.log_loss(y, 1 / (1 + np.exp(-f))),
    ),
    "poisson": (
        *(fb.losses.poisson(), "count:poisson", "poisson", "Poisson"),
        lambda y, f: metrics.mean_poisson_deviance(y, np.exp(f)),
    ),
}


@dataclass
class Work:
    loss: str
    trees: int
    X: object
    y: np.ndarray
    test_X: object
    test_y: np.ndarray
    offset: np.ndarray | None = None
    test_offset: np.ndarray | float = 0.0

    @property
    def margin(self):
        """The peers fit no intercept under an offset, so theirs includes the best one."""
        return None if self.offset is None else self.offset + self.intercept

    @property
    def intercept(self):
        return 0 if self.offset is None else np.log(self.y.sum() / np.exp(self.offset).sum())


# Each returns a function from a table to raw scores without the offset.
def fit_fsboost(work):
    model = fb.fit(work.X, work.y, LOSSES[work.loss][0], offset=work.offset, n_trees=work.trees)
    return lambda X: model.predict_raw(X, None if work.offset is None else 0.0)


def fit_xgboost(work):
    data = xgboost.QuantileDMatrix(
        work.X, work.y, base_margin=work.margin, max_bin=BINS, enable_categorical=True
    )
    settings = {"objective": LOSSES[work.loss][1], "max_depth": DEPTH, "eta": RATE, "max_bin": BINS}
    model = xgboost.train(settings, data, work.trees)

    def predict(X):
        margin = None if work.offset is None else np.full(len(X), intercept)
        return model.inplace_predict(X, predict_type="margin", base_margin=margin)

    intercept = work.intercept
    return predict


def fit_lightgbm(work):
    settings = {"objective": LOSSES[work.loss][2], "max_depth": DEPTH, "num_leaves": 2**DEPTH}
    settings |= {"learning_rate": RATE, "max_bin": BINS, "verbose": -1}
    data = lightgbm.Dataset(work.X, work.y, init_score=work.margin)
    model, intercept = lightgbm.train(settings, data, work.trees), work.intercept
    return lambda X: model.predict(X, raw_score=True) + intercept


def fit_catboost(work):
    settings = {"loss_function": LOSSES[work.loss][3], "depth": DEPTH, "learning_rate": RATE}
    settings |= {"iterations": work.trees, "border_count": BINS - 1, "verbose": False}
    # Its fastest plain form: one Newton step a leaf, no resampling and no crossed categories.
    settings |= {"leaf_estimation_iterations": 1, "bootstrap_type": "No", "boosting_type": "Plain"}
    settings |= {"max_ctr_complexity": 1, "one_hot_max_size": 32, "allow_writing_files": False}
    is_frame = isinstance(work.X, pd.DataFrame)
    categories = list(work.X.select_dtypes("category")) if is_frame else None
    data = catboost.Pool(work.X, work.y, cat_features=categories, baseline=work.margin)
    model, intercept = catboost.CatBoost(settings).fit(data), work.intercept
    return lambda X: model.predict(X, prediction_type="RawFormulaVal") + intercept


LIBRARIES = {
    "fsboost": fit_fsboost,
    "XGBoost": fit_xgboost,
    "LightGBM": fit_lightgbm,
    "CatBoost": fit_catboost,
}


def simulated(rows, columns, loss, trees):
    """Normal columns, which all matter a little and of which four matter more."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + rows // 5, columns), dtype=np.float32)
    score = np.sin(2 * X[:, 0]) + np.tanh(X[:, 1] * X[:, 2]) + (X[:, 3] > 0.5)
    score = score + X[:, 4:] @ rng.normal(0, 0.7 / np.sqrt(columns), columns - 4)
    y = {
        "squared": lambda: score + rng.normal(size=len(X)),
        "logistic": lambda: score + rng.logistic(size=len(X)) > 0,
        "poisson": lambda: rng.poisson(np.exp(score / 2 - 1)),
    }[loss]().astype(float)
    return Work(loss, trees, X[:rows], y[:rows], X[rows:], y[rows:])


def fremtpl2(folder):
    X, y, offset, (train, _, test) = datasets.fremtpl2(folder)
    parts = X.iloc[train], y[train], X.iloc[test], y[test], offset[train], offset[test]
    return Work("poisson", 300, *parts)


def california(folder):
    X, y, (train, _, test) = datasets.california(folder)
    return Work("squared", 500, X.iloc[train], y[train], X.iloc[test], y[test])


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def race(name, calls, repeats, notes=lambda result: ""):
    """Print one row of the table, and return each call's last result."""
    first, _ = timed(calls["fsboost"])
    seconds, results = {library: [] for library in calls}, {}
    for _ in range(repeats):
        for library, call in calls.items():
            took, results[library] = timed(call)
            seconds[library].append(took)
    ours, *peers = medians = [np.median(times) for times in seconds.values()]
    cells = [f"{m:.3g}{notes(result)}" for m, result in zip(medians, results.values(), strict=True)]
    print(f"| {name} | {first:.3g} | {' | '.join(cells)} | {min(peers) / ours:.1f} |", flush=True)
    return results


def race_fits(name, work, repeats):
    def test_loss(predict):
        return (
            f" ({LOSSES[work.loss][-1](work.test_y, predict(work.test_X) + work.test_offset):.4f})"
        )

    calls = {library: lambda fit=fit: fit(work) for library, fit in LIBRARIES.items()}
    return race(f"fit {name}, {work.loss}, {work.trees} trees", calls, repeats, test_loss)


def race_predictions(repeats):
    work, rows = simulated(20_000, 28, "squared", 1000), simulated(10**6, 28, "squared", 0).X
    models = {library: fit(work) for library, fit in LIBRARIES.items()}
    for name, X, times in [("1M rows", rows, repeats), ("1 row", rows[:1], 100 * repeats)]:
        calls = {library: lambda p=predict, X=X: p(X) for library, predict in models.items()}
        race(f"predict {name} x 28, 1,000 trees", calls, times)


def main():
    cases = {
        "tall": lambda: race_fits("1M x 28", simulated(10**6, 28, "logistic", 100), repeats),
        "counts": lambda: race_fits("1M x 28", simulated(10**6, 28, "poisson", 100), repeats),
        "wide": lambda: race_fits("20,000 x 500", simulated(20_000, 500, "squared", 100), repeats),
        "small": lambda: race_fits("1,000 x 10", simulated(1000, 10, "squared", 500), repeats),
        "predict": lambda: race_predictions(repeats),
        "fremtpl2": lambda: race_fits("freMTPL2", fremtpl2(arguments.data), repeats),
        "california": lambda: race_fits("California", california(arguments.data), repeats),
    }
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, help="real data needs --data or this")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    repeats = arguments.repeats
    print("Seconds, with the test loss in brackets.\n")
    print(f"| work | first call | {' | '.join(LIBRARIES)} | speed over the fastest peer |")
    print("|---" * 7 + "|")
    for name in arguments.only or list(cases)[: None if arguments.data else -2]:
        cases[name]()


if __name__ == "__main__":
    main()
