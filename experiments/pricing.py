"""A motor tariff from freMTPL2's raw tables. Writes figures, relativities and a model here."""

from pathlib import Path

import datasets
import numpy as np

import fsboost as fb

policies, claims = datasets.fremtpl2_tables(datasets.parser(__doc__).parse_args().data)
# Only claims with an amount count, so that frequency times severity is the cost. Each is capped.
paid = claims.ClaimAmount.clip(upper=100_000).groupby(claims.IDpol).agg(n="size", cost="sum")
book = policies.join(paid, on="IDpol").fillna({"n": 0, "cost": 0})
X, years = policies.drop(columns=["IDpol", "ClaimNb", "Exposure"]), book.Exposure.clip(upper=1)
test = np.random.RandomState(0).rand(len(X)) < 0.2

# Each model's rows, stated once: counts take an offset, and averages take a weight.
counts = {"X": X, "y": book.n, "offset": np.log(years)}
sizes = {"X": X, "y": book.cost / book.n, "weight": book.n}
costs = {"X": X, "y": book.cost / years, "weight": years}


def part(rows, chosen):
    return {name: values[chosen] for name, values in rows.items()}


def balanced(rows, loss, **settings):
    return fb.balance(fb.fit(**rows, loss=loss, **settings), **rows)


shape = {"depth": 4, "monotone": {"BonusMalus": 1}}
folds = fb.cross_validate(**part(counts, ~test), loss=fb.losses.poisson(), **shape)
frequency = balanced(part(counts, ~test), fb.losses.poisson(), n_trees=folds.best_n_trees, **shape)
severity = balanced(part(sizes, ~test & (book.n > 0)), fb.losses.gamma(), depth=2)
premium = balanced(part(costs, ~test), fb.losses.tweedie(1.5), **shape)
product = frequency.predict(X[test], offset=0.0) * severity.predict(X[test])

held, lorenz = part(costs, test), None
for name, model in {"Frequency x severity": product, "Tweedie": premium}.items():
    gini, ratio = fb.metrics.gini(model, **held), fb.metrics.actual_over_expected(model, **held)
    print(f"{name}, on the test rows: Gini {gini:.3f}, actual over expected {ratio:.3f}")
    lorenz = fb.plot.lorenz(model, **held, label=name, ax=lorenz)
lorenz.figure.savefig("lorenz.png", dpi=200)
fb.plot.lift(frequency, **part(counts, test)).figure.savefig("lift.png", dpi=200)
fb.plot.learning_curve(folds).figure.savefig("cross_validation.png", dpi=200)

tables = fb.explain.tables(frequency, X[~test], weight=years[~test], order=2)
Path("relativities").mkdir(exist_ok=True)
for columns, table in tables.items():
    table.to_csv(f"relativities/{'_'.join(columns)}.csv", index=False)
print(tables, tables["VehBrand"], sep="\n")

premium.save("premium.fsb")
(quote,) = fb.load("premium.fsb").predict(X[:1].assign(VehBrand="Tesla"))
print(f"A year's pure premium for a policy with an unseen brand: {quote:.2f}")
