"""Ten stumps at ten rates on the breast-cancer data, beside scikit-learn on the same ten folds."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import fsboost as fb

RATES, SEEDS = np.linspace(0.1, 1, 10), range(5)
X, y = load_breast_cancer(return_X_y=True)


def accuracies(rate, seed):
    folds = StratifiedKFold(10, shuffle=True, random_state=seed)
    settings = {"n_trees": 10, "depth": 1, "learning_rate": rate, "patience": None}
    ours = fb.cross_validate(X, y, fb.losses.logistic(), folds, **settings).predictions
    theirs = GradientBoostingClassifier(n_estimators=10, max_depth=1, learning_rate=rate)
    return np.mean((ours > 0.5) == y), cross_val_score(theirs, X, y, cv=folds).mean()


scores = np.array([[accuracies(rate, seed) for seed in SEEDS] for rate in RATES])
means, spreads = scores.mean(axis=1), scores.std(axis=1, ddof=1)
print("| rate | fsboost | scikit-learn |\n|---|---|---|")
for rate, mean, spread in zip(RATES, means, spreads, strict=True):
    print(f"| {rate:.1f} | {mean[0]:.3f} ± {spread[0]:.3f} | {mean[1]:.3f} ± {spread[1]:.3f} |")

_, ax = plt.subplots(layout="constrained")
for k, name in enumerate(["fsboost", "scikit-learn"]):
    ax.errorbar(RATES, means[:, k], spreads[:, k], marker="o", capsize=3, label=name)
ax.set(xlabel="Rate", ylabel="Accuracy of ten stumps, out of fold")
ax.legend()
plt.savefig("rate_sweep.png", dpi=150)
