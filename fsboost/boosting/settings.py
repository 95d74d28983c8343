"""The settings: their defaults, their checks, and other libraries' names for them."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, ShapeDtypeStruct
from jax.tree_util import Partial

from fsboost.arrays import float_type, is_traced, numpy_for, static
from fsboost.boosting.constraints import Constraints, read_constraints
from fsboost.boosting.sampling import Sampling, key_of
from fsboost.checks import integer, number
from fsboost.data.dataset import Dataset
from fsboost.kernels.formulas import BINS
from fsboost.losses.loss import Loss
from fsboost.losses.tracing import freeze
from fsboost.trees.grow import Penalty

MAX_DEPTH = 12
MAX_HISTOGRAM_BYTES = 16 * 2**30
METHODS = "auto", "newton", "gradient"
L2_ROWS = 3  # the default l2, in rows' worth of curvature

CORE_DEFAULTS = {
    "learning_rate": 0.1,
    "depth": 6,
    "method": "auto",
    "l2": None,
    "l1": 0,
    "min_gain": 0,
    "min_leaf_curvature": 0,
    "min_leaf_weight": 0,
    "max_step": None,
    "subsample": 1,
    "colsample": 1,
    "colsample_level": 1,
    "dropout": 0,
    "monotone": None,
    "interactions": None,
    "optimizer": None,
    "intercept": None,
    "seed": 0,
    "backend": "auto",
}
FIT_DEFAULTS = CORE_DEFAULTS | {
    "n_trees": None,
    "patience": 50,
    "max_bins": 255,
    "categorical": (),
}

OTHER_NAMES = {
    "n_trees": "n_estimators num_boost_round num_round num_iterations num_trees iterations",
    "learning_rate": "eta shrinkage shrinkage_rate nu lr",
    "depth": "max_depth num_leaves max_leaves max_leaf_nodes",
    "l2": "lambda reg_lambda lambda_l2 l2_leaf_reg l2_regularization",
    "l1": "alpha reg_alpha lambda_l1",
    "min_gain": "gamma min_split_loss min_split_gain min_gain_to_split",
    "min_leaf_curvature": "min_child_weight min_sum_hessian_in_leaf",
    "min_leaf_weight": "min_data_in_leaf min_child_samples min_samples_leaf",
    "max_step": "max_delta_step",
    "subsample": "bagging_fraction max_samples",
    "colsample": "colsample_bytree feature_fraction",
    "colsample_level": "colsample_bylevel colsample_bynode max_features rsm",
    "dropout": "rate_drop drop_rate",
    "monotone": "monotone_constraints monotonic_cst",
    "interactions": "interaction_constraints interaction_cst",
    "max_bins": "max_bin border_count",
    "patience": "early_stopping_rounds early_stopping_round n_iter_no_change",
    "intercept": "base_score",
    "seed": "random_state random_seed",
    "categorical": "categorical_feature categorical_features cat_features",
    "loss": "objective obj loss_function",
    "weight": "sample_weight weights",
    "offset": "base_margin init_score exposure",
    "valid": "eval_set evals valid_sets",
    "folds": "nfold n_splits cv",
    "start": "xgb_model init_model warm_start",
    "metrics": "eval_metric metric feval",
    "progress": "verbose verbosity",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Settings:
    """What one round needs. Numbers are leaves, so changing them compiles nothing."""

    learning_rate: Partial  # a function of the round
    penalty: Penalty  # with a negative l2 for the default
    optimizer: Partial | None  # (gradient, state, scores) -> (update, state)
    sampling: Sampling
    dropout: Any  # None when off
    constraints: Constraints
    depth: int = static()
    method: str = static()
    exact: bool = static()  # whether each leaf's line search goes on to the very minimum

    def on(self, data: Dataset, loss: Loss, given: Mapping[str, Any]) -> "Settings":
        """Add what depends on the table."""
        check_size(len(data.schema.columns), loss, self.depth)
        sampling = self.sampling.over(data.weight)
        constraints = read_constraints(given, data.schema, loss)
        by_column = sampling.colsample, sampling.colsample_level, constraints.groups
        if any(rule is not None for rule in by_column):
            constraints = constraints._replace(owner=data.schema.owner)
        return replace(self, sampling=sampling, constraints=constraints)

    def penalty_for(self, unit: Array) -> Penalty:
        l2 = self.penalty.l2
        return self.penalty._replace(l2=jnp.where(l2 < 0, L2_ROWS * unit, l2))


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in defaults:
            raise TypeError(f"Unknown setting {name!r}. {_hint(name, defaults)}")
    return {**defaults, **given}


def _hint(name: str, known: Mapping[str, Any]) -> str:
    ours = {other: own for own, others in OTHER_NAMES.items() for other in others.split()}
    ours |= {own: own for own in (*OTHER_NAMES, *FIT_DEFAULTS)}
    nearest = [ours[match] for match in difflib.get_close_matches(name, ours, 1, cutoff=0.7)]
    if not nearest or nearest == [name]:
        return f"The settings here are {', '.join(known)}."
    return f"Did you mean {nearest[0]!r}?"


def parse(given: Mapping[str, Any], outputs: int, rows: int) -> Settings:
    """Check a full set of settings, for a problem of this size."""
    if given["method"] not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {given['method']!r}.")

    def amount(name: str, default: float = 0) -> Any:
        value = given[name]
        return number(default, name) if value is None else number(value, name, at_least=0)

    def unless(idle: float, value: Any) -> Any:
        return None if not is_traced(value) and value == idle else value

    def share(name: str) -> Any:
        return unless(1, number(given[name], name, above=0, at_most=1))

    max_step = amount("max_step")
    penalty = Penalty(
        l2=amount("l2", -1),
        l1=amount("l1"),
        max_step=numpy_for(max_step).where(max_step > 0, max_step, np.inf),
        min_gain=amount("min_gain"),
        min_curvature=amount("min_leaf_curvature"),
        min_weight=unless(0, amount("min_leaf_weight")),
    )
    return Settings(
        _schedule(given["learning_rate"]),
        penalty,
        _frozen_update(given["optimizer"], ShapeDtypeStruct((outputs, rows), float_type())),
        Sampling(key_of(given["seed"]), *map(share, ("subsample", "colsample", "colsample_level"))),
        unless(0, number(given["dropout"], "dropout", at_least=0, at_most=1)),
        Constraints(),
        integer(given["depth"], "depth", 1, MAX_DEPTH),
        given["method"],
        exact=given["method"] == "gradient",
    )


def check_size(columns: int, loss: Loss, depth: int) -> None:
    """Refuse at once a fit whose histograms would not fit in any likely memory."""
    size = 2**depth * columns * len(loss.varying) * 4 * BINS
    if size > MAX_HISTOGRAM_BYTES:
        raise ValueError(
            f"depth={depth} with {columns:,} columns and {loss.outputs} output(s) needs "
            f"{size / 2**30:.0f} GiB of histograms; the limit is "
            f"{MAX_HISTOGRAM_BYTES // 2**30} GiB. Each level less halves that."
        )


def _frozen_update(optimizer: Any, scores: ShapeDtypeStruct) -> Partial | None:
    if optimizer is None:
        return None
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            "optimizer must be an optax optimizer, such as optax.sgd(1.0, momentum=0.8), "
            f"not {optimizer!r}."
        )
    return freeze(optimizer.update, scores, jax.eval_shape(optimizer.init, scores), scores)


def _schedule(rate: Any) -> Partial:
    if callable(rate):
        return freeze(rate, ShapeDtypeStruct((), np.int32))
    return Partial(_constant, number(rate, "learning_rate", above=0))


def _constant(rate: Array, round_: Array) -> Array:
    return rate
