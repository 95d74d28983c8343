"""A boosting curve's three acts, and four corners of depth and rate, on IBM's churn sample."""

import datasets
import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

import fsboost as fb

SPLITS, TREES, LOSS = range(5), 1000, fb.losses.logistic()

X = datasets.read(None, "churn")
y = X.pop("churn") == "Yes"


def curves(fit, **settings):
    """The training and the test loss, for each split."""
    for split in SPLITS:
        train, test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=split)
        history = fit(train, y_train, LOSS, valid=(test, y_test), **settings).history
        yield history.train, history.valid


runs = {
    f"depth {depth}, rate {rate}": curves(
        fb.fit, n_trees=TREES, patience=None, depth=depth, learning_rate=rate
    )
    for depth in (1, 6)
    for rate in (0.1, 0.5)
} | {"forest": curves(fb.forest, n_trees=300)}
runs = {name: np.array(list(by_split)) for name, by_split in runs.items()}

figure, (acts, corners) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
print("| model | best M | test log loss there | at the end |\n" + "|---" * 4 + "|")
for name, by_split in runs.items():
    test = by_split[:, 1].mean(axis=0)
    best, spread = test.argmin(), by_split[:, 1].std(axis=0, ddof=1)
    print(f"| {name} | {best} | {test[best]:.4f} ± {spread[best]:.4f} | {test[-1]:.4f} |")
    corners.semilogx(np.arange(1, len(test)), test[1:], label=name)
corners.set(xlabel="Trees", ylabel="Test log loss", ylim=(0.4, 0.6))
corners.legend()

train, test = runs["depth 6, rate 0.1"].mean(axis=0)[:, 1:]
acts.semilogx(np.arange(1, TREES + 1), np.c_[train, test], label=["training", "test"])
acts.axvspan(
    *1 + np.flatnonzero(test < 1.01 * test.min())[[0, -1]],
    color="0.9",
    label="within 1% of the best",
)
acts.set(xlabel="Trees of depth 6, at rate 0.1", ylabel="Log loss", title="Underfit, best, overfit")
acts.legend()
figure.savefig("churn.png", dpi=150)
