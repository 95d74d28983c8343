"""Chapter 10 of The Elements of Statistical Learning: spam, California and interactions."""

import datasets
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_hastie_10_2
from sklearn.model_selection import train_test_split

import fsboost as fb

SEEDS = range(5)
WRONG = {"error": lambda f, y: (f > 0) != (y == 1)}
folder = datasets.parser(__doc__).parse_args().data
figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")


def report(ax, name, depth, published, finals, curves):
    print(
        f"| {name} | {depth} | {published} | {np.mean(finals):.4f} ± {np.std(finals, ddof=1):.4f} |"
    )
    ax.plot(np.mean(curves, axis=0), label=f"depth {depth}")
    ax.set(xlabel="Trees", title=name, ylim=(0, 3 * np.mean(finals)))
    ax.legend()


def test_curve(X, y, test, loss, metrics, **settings):
    watched = {"valid": (X[test], y[test]), "metrics": metrics, "patience": None}
    (history,) = fb.fit(X[~test], y[~test], loss, **watched, **settings).history.metrics.values()
    return history.valid


print("| test figure | depth | the book | ours |\n|---|---|---|---|")

# The book's trees have 2 and 5 leaves. The seed draws the folds that choose the number of trees.
X = datasets.read(folder, "spam")
y, test, loss = X.pop("spam"), X.pop("test").astype(bool), fb.losses.logistic()
for depth, published in {1: 0.047, 2: 0.045, 4: 0.045}.items():
    curve = test_curve(X, y, test, loss, WRONG, n_trees=3000, depth=depth)
    folds = [
        fb.cross_validate(X[~test], y[~test], loss, n_trees=3000, depth=depth, seed=s)
        for s in SEEDS
    ]
    report(
        axes[0], "Spam, error", depth, published, curve[[f.best_n_trees for f in folds]], [curve]
    )

# The book's have 6 leaves, with a Huber loss. The seed draws the test rows.
X, y, _ = datasets.california(folder)
tests = [
    np.isin(X.index, train_test_split(X.index, test_size=0.2, random_state=s)[1]) for s in SEEDS
]
for depth in 3, 5:
    miss, loss = {"miss": lambda f, y: abs(f - y)}, fb.losses.huber(0.7)
    curves = [test_curve(X, y, test, loss, miss, n_trees=800, depth=depth) for test in tests]
    report(axes[1], "California, absolute error", depth, 0.31, np.array(curves)[:, -1], curves)

# The true boundary is a sum of squares, so interactions can only add variance.
for depth in 1, 2, 4, 6:
    curves = []
    for seed in SEEDS:
        X, y = make_hastie_10_2(12_000, random_state=seed)
        settings = {"n_trees": 400, "depth": depth, "learning_rate": 1}
        curves.append(
            test_curve(X, y > 0, np.arange(12_000) >= 2000, fb.losses.adaboost(), WRONG, **settings)
        )
    report(
        axes[2],
        "Nested spheres, error",
        depth,
        0.058 if depth == 1 else "",
        np.array(curves)[:, -1],
        curves,
    )
figure.savefig("elements.png", dpi=150)
