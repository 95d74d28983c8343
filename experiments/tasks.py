"""Prediction tasks: twelve on public data, and simulated ones of any size."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import datasets
import numpy as np
from scipy import special

POWER, LEVEL = 1.5, 0.9  # of the Tweedie and the quantile loss


def _tweedie_deviance(y, f):
    low, high = 1 - POWER, 2 - POWER
    return 2 * (y**high / low / high - y * np.exp(low * f) / low + np.exp(high * f) / high)


# Each row's test loss, from its raw score: a deviance, a log loss or an error.
ROW_LOSSES = {
    "squared": lambda y, f: (y - f) ** 2,
    "quantile": lambda y, f: (y - f) * (LEVEL - (y < f)),
    "logistic": lambda y, f: np.logaddexp(0, f) - y * f,
    "softmax": lambda y, f: -special.log_softmax(f, axis=1)[np.arange(len(y)), y.astype(int)],
    "poisson": lambda y, f: 2 * special.kl_div(y, np.exp(f)),
    "gamma": lambda y, f: 2 * (y * np.exp(-f) + f - np.log(y) - 1),
    "tweedie": _tweedie_deviance,
    "own tweedie": _tweedie_deviance,
}


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def take(self, rows):
        X = self.X.iloc[rows] if hasattr(self.X, "iloc") else self.X[rows]
        return Rows(
            X, *(part if part is None else np.asarray(part, float)[rows] for part in self[1:])
        )


@dataclass(frozen=True)
class Task:
    family: str
    train: Rows
    valid: Rows
    test: Rows
    settings: dict = field(default_factory=dict)  # in fsboost's names, and "validate"

    @classmethod
    def of(cls, family, rows, is_test=None):
        is_test = None if is_test is None else np.asarray(is_test, bool)
        return cls(family, *map(rows.take, datasets.split(len(rows.X), is_test)))

    def using(self, **settings):
        return Task(self.family, self.train, self.valid, self.test, self.settings | settings)

    def row_losses(self, raw):
        """`raw` maps a table to raw scores without the offset."""
        X, y, _, offset = self.test
        scores = np.asarray(raw(X), float) + (0 if offset is None else offset)
        return ROW_LOSSES[self.family](y, scores)

    def test_loss(self, raw):
        return np.average(self.row_losses(raw), weights=self.test.weight)


def simulated(rows, columns, family, missing=0.0):
    """Normal columns, which all matter a little and of which four matter more."""
    rng, held = np.random.default_rng(0), max(min(rows // 5, 200_000), 2000)
    X = rng.standard_normal((rows + 2 * held, columns), dtype=np.float32)
    score = np.sin(2 * X[:, 0]) + np.tanh(X[:, 1] * X[:, 2]) + (X[:, 3] > 0.5)
    score += X[:, 4:] @ rng.normal(0, 0.7 / np.sqrt(columns), columns - 4).astype(np.float32)
    if family in ("squared", "quantile"):
        y = score + rng.normal(size=len(X))
    elif family == "logistic":
        y = score + rng.logistic(size=len(X)) > 0
    else:
        y = rng.poisson(np.exp(score / 2 - 1))
        y = y if family == "poisson" else rng.gamma(y)
    if missing:
        X[rng.random(X.shape, np.float32) < missing] = np.nan
    parts = slice(rows), slice(rows, -held), slice(-held, None)
    return Task(family, *map(Rows(X, y).take, parts))


def fremtpl2_frequency(folder):
    X, claims, offset, parts = datasets.fremtpl2(folder)
    return Task("poisson", *map(Rows(X, claims, offset=offset).take, parts))


def fremtpl2_premium(folder):
    (X, _, _, parts), (policies, claims) = (
        datasets.fremtpl2(folder),
        datasets.fremtpl2_tables(folder),
    )
    paid = (
        claims.groupby("IDpol").ClaimAmount.sum().reindex(policies.IDpol.astype(int), fill_value=0)
    )
    years = policies.Exposure.to_numpy()
    return Task("tweedie", *map(Rows(X, paid.to_numpy() / years, years).take, parts))


BELGIAN_OUTCOMES = ["id", "expo", "claim", "nclaims", "amount", "average"]


def bemtpl97_frequency(folder):
    table = datasets.read(folder, "beMTPL97")
    X = table.drop(columns=BELGIAN_OUTCOMES).astype({"postcode": "category"})
    return Task.of("poisson", Rows(X, table.nclaims, offset=np.log(table.expo)))


def bemtpl97_severity(folder):
    table = datasets.read(folder, "beMTPL97")
    table = table[table.nclaims > 0]
    X = table.drop(columns=[*BELGIAN_OUTCOMES, "postcode"])
    return Task.of("gamma", Rows(X, table.average, table.nclaims))


def datacar_premium(folder):
    table = datasets.read(folder, "dataCar")
    X = table.filter(["veh_value", "veh_body", "veh_age", "gender", "area", "agecat"])
    return Task.of("tweedie", Rows(X, table.claimcst0 / table.exposure, table.exposure))


def autoclaim(folder):
    X = datasets.read(folder, "AutoClaim").drop(
        columns=["POLICYNO", "PLCYDATE", "IN_YY", "CLM_FLAG"]
    )
    return Task.of("tweedie", Rows(X, X.pop("CLM_AMT")))


def bikeshare(folder):
    X = datasets.read(folder, "bikeshare").drop(columns=["casual", "registered"])
    return Task.of("poisson", Rows(X, X.pop("bikers")))


def california(folder):
    X, y, parts = datasets.california(folder)
    return Task("squared", *map(Rows(X, y).take, parts))


def adult(folder):
    X = datasets.read(folder, "adult")
    return Task.of("logistic", Rows(X, X.pop("income") == ">50K"), X.pop("test"))


def spam(folder):
    X = datasets.read(folder, "spam").rename(columns=lambda name: name.replace("[", "bracket"))
    return Task.of("logistic", Rows(X, X.pop("spam")), X.pop("test"))


def covertype(folder):
    X = datasets.read(folder, "covertype_20k")
    return Task.of("softmax", Rows(X, X.pop("X55") - 1))


def flights(folder):
    table = datasets.read(folder, "nycflights13")
    table = table[table.arr_delay.notna()]
    known = "month day sched_dep_time sched_arr_time distance carrier tailnum origin dest"
    return Task.of("squared", Rows(table[known.split()], table.arr_delay))


def boston(folder):
    X = datasets.read(folder, "boston")
    return Task.of("squared", Rows(X, X.pop("medv")))


TWELVE = [
    *(fremtpl2_frequency, fremtpl2_premium, bemtpl97_frequency, bemtpl97_severity),
    *(datacar_premium, autoclaim, bikeshare, california, adult, spam, covertype, flights),
]
