"""Claim sizes on freMTPL2: training loss falls for 5,000 trees, while held-out loss turns up."""

import datasets

import fsboost as fb

policies, claims = datasets.fremtpl2_tables(datasets.parser(__doc__).parse_args().data)
paid = claims.ClaimAmount.clip(upper=100_000).groupby(claims.IDpol).agg(n="size", mean="mean")
book = policies.join(paid, on="IDpol", how="inner")
X = book.drop(columns=["IDpol", "ClaimNb", "Exposure", "n", "mean"])
settings = {"n_trees": 5000, "patience": None, "depth": 2, "learning_rate": 0.01}

print("| seed | best M | held-out deviance at 0 | at best | at 5,000 | training, at 5,000 |")
print("|---" * 6 + "|")
for seed in range(3):
    folds = fb.cross_validate(
        X, book["mean"], fb.losses.gamma(), weight=book.n, seed=seed, **settings
    )
    held = 2 * folds.valid.mean(axis=0)[[0, folds.best_n_trees, -1]]
    cells = " | ".join(f"{value:.4f}" for value in (*held, 2 * folds.train[:, -1].mean()))
    print(f"| {seed} | {folds.best_n_trees} | {cells} |")
fb.plot.learning_curve(folds).figure.savefig("severity.png", dpi=150)
