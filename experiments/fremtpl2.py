"""Claim frequency on freMTPL2, with a hand-written Poisson loss and default settings."""

import datasets
import jax.numpy as jnp
from sklearn.metrics import mean_poisson_deviance

import fsboost as fb

PUBLISHED = {"constant": 0.3386, "GLM": 0.3217, "best booster": 0.3130}


def poisson(f, y):
    return jnp.exp(f) - y * f


folder = datasets.parser(__doc__).parse_args().data
X, claims, offset, (train, valid, test) = datasets.fremtpl2(folder)

model = fb.fit(
    X.iloc[train],
    claims[train],
    fb.Loss(poisson, link="log"),
    offset=offset[train],
    valid=fb.Holdout(X.iloc[valid], claims[valid], offset=offset[valid]),
)

print(model)
for name, each in [("constant", model[:0]), ("fsboost", model)]:
    deviance = mean_poisson_deviance(claims[test], each.predict(X.iloc[test], offset[test]))
    print(f"Test deviance, {name}: {deviance:.4f}")
rows = "the same" if folder else "other"
print(f"Noll, Salzmann and Wüthrich, on {rows} test rows: {PUBLISHED}")
