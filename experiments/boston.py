"""The trade-off between the number of trees M and the rate nu, on Boston house prices (ISLP)."""

import datasets
import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import train_test_split

import fsboost as fb

PUBLISHED = {0.001: 14.48, 0.2: 14.50}  # test MSE after 5,000 trees of depth 3, on split 0
RATES, SPLITS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.2], range(10)

X = datasets.read(None, "boston")
y = X.pop("medv")


def parts(split):
    return train_test_split(X, y, test_size=0.3, random_state=split)


def test_errors(rate, split):
    train, test, y_train, y_test = parts(split)
    settings = {"n_trees": 5000, "depth": 3, "learning_rate": rate, "patience": None}
    return 2 * fb.fit(train, y_train, valid=(test, y_test), **settings).history.valid


def by_scikit_learn(rate, split):
    train, test, y_train, y_test = parts(split)
    model = GradientBoostingRegressor(n_estimators=5000, learning_rate=rate, random_state=0)
    return np.mean((model.fit(train, y_train).predict(test) - y_test) ** 2)


def summary(by_split):
    return f"{by_split[0]:.2f}; {np.mean(by_split):.2f} ± {np.std(by_split, ddof=1):.2f}"


errors = np.array([[test_errors(rate, split) for split in SPLITS] for rate in RATES])
best = errors.mean(axis=1).argmin(axis=1)
print("| rate | ISLP | scikit-learn | fsboost | best M | MSE there |\n" + "|---" * 6 + "|")
for rate, own, m in zip(RATES, errors, best, strict=True):
    theirs = (
        summary([by_scikit_learn(rate, split) for split in SPLITS]) if rate in PUBLISHED else ""
    )
    cells = rate, PUBLISHED.get(rate, ""), theirs, summary(own[:, -1]), m, f"{own[:, m].mean():.2f}"
    print(f"| {' | '.join(map(str, cells))} |")

figure, (curves, trade) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
curves.loglog(np.arange(1, 5001), errors.mean(axis=1)[:, 1:].T, label=RATES)
curves.set(xlabel="Trees", ylabel="Test MSE, mean of 10 splits")
curves.legend(title="Rate")
trade.loglog(RATES, best, "o-")
trade.set(xlabel="Rate", ylabel="Best number of trees, up to 5,000")
figure.savefig("boston.png", dpi=150)
