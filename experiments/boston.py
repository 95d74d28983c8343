"""The trade-off between the number of trees M and the rate nu, on Boston house prices (ISLP)."""

import datasets
import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

import fsboost as fb

PUBLISHED = {0.001: 14.48, 0.2: 14.50}  # test MSE after 5,000 trees of depth 3, on split 0
RATES, SPLITS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.2], range(10)

X = datasets.read(None, "boston")
y = X.pop("medv")


def test_errors(rate, split):
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=split)
    settings = {"n_trees": 5000, "depth": 3, "learning_rate": rate, "patience": None}
    return 2 * fb.fit(train, y_train, valid=(test, y_test), **settings).history.valid


errors = np.array([[test_errors(rate, split) for split in SPLITS] for rate in RATES])
best = errors.mean(axis=1).argmin(axis=1)
print(
    "| rate | ISLP | ours, its split | mean of 10 splits | best M | MSE there |\n"
    + "|---" * 6
    + "|"
)
for rate, own, m in zip(RATES, errors, best, strict=True):
    last = f"{own[0, -1]:.2f} | {own[:, -1].mean():.2f} ± {own[:, -1].std(ddof=1):.2f}"
    print(f"| {rate} | {PUBLISHED.get(rate, '')} | {last} | {m:,} | {own[:, m].mean():.2f} |")

figure, (curves, trade) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
curves.loglog(np.arange(1, 5001), errors.mean(axis=1)[:, 1:].T, label=RATES)
curves.set(xlabel="Trees", ylabel="Test MSE, mean of 10 splits")
curves.legend(title="Rate")
trade.loglog(RATES, best, "o-")
trade.set(xlabel="Rate", ylabel="Best number of trees, up to 5,000")
figure.savefig("boston.png", dpi=150)
