"""A normal distribution for each row, beside NGBoost, under the protocol of Duan et al. (2020).

Each split tests on 10% of the rows. The number of rounds is chosen by the likelihood of 20% of
the rest, and the model is then refitted on all 90%. Times cover both fits.
"""

import time

import datasets
import numpy as np
import pandas as pd
from ngboost import NGBRegressor
from scipy.stats import norm

import fsboost as fb

TARGETS = {"concrete": "compressive_strength", "power": "PE", "kin8nm": "y", "protein": "RMSD"}
PAPER = {"depth": 3, "learning_rate": 0.01}  # NGBoost's defaults too
ROUNDS, PATIENCE = 2000, 50


def with_fsboost(settings):
    def predict(train, valid, both, X):
        loss = fb.losses.normal()
        rounds = fb.fit(*train, loss, valid=valid, n_trees=ROUNDS, **settings).n_trees
        return fb.fit(*both, loss, n_trees=rounds, **settings).predict(X).T

    return predict


def with_ngboost(train, valid, both, X):
    trial = NGBRegressor(n_estimators=ROUNDS, random_state=0, verbose=False)
    trial.fit(*train, *valid, early_stopping_rounds=PATIENCE)
    model = NGBRegressor(n_estimators=trial.best_val_loss_itr + 1, random_state=0, verbose=False)
    forecast = model.fit(*both).pred_dist(X)
    return forecast.loc, forecast.scale


def run(method, X, y, splits):
    """The mean test NLL, and the seconds of the median split and of the first."""
    random, losses, seconds = np.random.RandomState(1), [], []
    for _ in range(splits):
        both, test = np.split(random.permutation(len(y)), [round(0.9 * len(y))])
        parts = *np.split(both, [round(0.8 * len(both))]), both
        began = time.perf_counter()
        mean, scale = method(*((X[rows], y[rows]) for rows in parts), X[test])
        seconds.append(time.perf_counter() - began)
        losses.append(-norm.logpdf(y[test], mean, scale).mean())
    return np.mean(losses), np.median(seconds), seconds[0]


parser = datasets.parser(__doc__)
parser.add_argument("--splits", type=int, nargs=4, default=[20, 20, 20, 5], help="per data set")
arguments = parser.parse_args()
if arguments.data is None:
    parser.error("--data is required")
print("| data | splits | model | test NLL | seconds a split | first split |\n" + "|---" * 6 + "|")
for (name, target), splits in zip(TARGETS.items(), arguments.splits, strict=True):
    table = pd.read_parquet(arguments.data / f"uci_{name}.parquet")
    y, X = table.pop(target).to_numpy(float), table.to_numpy(float)
    for label, method in [
        ("fsboost, defaults", with_fsboost({})),
        ("fsboost, depth 3 at 0.01", with_fsboost(PAPER)),
        ("NGBoost", with_ngboost),
    ]:
        first = run(method, X, y, 1)[2] if method is not with_ngboost else None  # this compiles
        loss, median, warm = run(method, X, y, splits)
        row = f"{loss:.3f} | {median:.2f} | {first or warm:.1f}"
        print(f"| {name} | {splits} | {label} | {row} |", flush=True)
