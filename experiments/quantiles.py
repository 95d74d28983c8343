"""The pinball loss on California housing, beside LightGBM's and CatBoost's built-in ones."""

import catboost
import datasets
import lightgbm
from sklearn.metrics import mean_pinball_loss

import fsboost as fb

ROUNDS, PATIENCE, RATE, DEPTH = 1000, 50, 0.1, 6


def fit_fsboost(alpha, train, valid):
    return fb.fit(*train, fb.losses.quantile(alpha), valid=valid, n_trees=ROUNDS)


def fit_lightgbm(alpha, train, valid):
    settings = {"max_depth": DEPTH, "num_leaves": 2**DEPTH, "early_stopping_round": PATIENCE}
    settings |= {"objective": "quantile", "alpha": alpha, "learning_rate": RATE, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(*train), ROUNDS, [lightgbm.Dataset(*valid)])


def fit_catboost(alpha, train, valid):
    model = catboost.CatBoostRegressor(
        ROUNDS, RATE, DEPTH, loss_function=f"Quantile:alpha={alpha}", allow_writing_files=False
    )
    return model.fit(*train, eval_set=valid, early_stopping_rounds=PATIENCE, verbose=False)


X, y, rows = datasets.california(datasets.parser(__doc__).parse_args().data)
train, valid, test = ((X.iloc[part], y[part]) for part in rows)
print("| level | fsboost | LightGBM | CatBoost | fsboost over the better |\n" + "|---" * 5 + "|")
for alpha in 0.5, 0.9, 0.99:
    ours, *peers = (
        mean_pinball_loss(test[1], fit(alpha, train, valid).predict(test[0]), alpha=alpha)
        for fit in (fit_fsboost, fit_lightgbm, fit_catboost)
    )
    print(f"| {alpha} | {ours:.5f} | {peers[0]:.5f} | {peers[1]:.5f} | {ours / min(peers):.3f} |")
