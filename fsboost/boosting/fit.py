"""`fit`: from a table to an ensemble."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from fsboost.arrays import float_type
from fsboost.boosting.core import assemble, first_state
from fsboost.boosting.curves import Monitor, Reading, history_of, replay
from fsboost.boosting.holdout import as_holdout, split_rows
from fsboost.boosting.run import Watch, run
from fsboost.boosting.settings import FIT_DEFAULTS, parse, with_defaults
from fsboost.checks import integer, seed_of
from fsboost.data.dataset import Dataset, encode, encode_like, objective_of
from fsboost.data.table import Table, read_table
from fsboost.data.targets import Targets, conformed, freeze_for, read_targets
from fsboost.kernels import resolve_backend
from fsboost.losses.baseline import Baseline, baseline, check_losses
from fsboost.losses.glm import squared_error
from fsboost.losses.loss import Loss, as_loss
from fsboost.losses.objective import Objective, Position
from fsboost.model.ensemble import Ensemble
from fsboost.trees.tree import Rows, deepened

MOST_TREES = 10_000  # where early stopping chooses the number
SMALL_TABLE_TREES = 100
SQUARED_ERROR = squared_error()


def fit(
    X: Any,
    y: Any,
    loss: Any = SQUARED_ERROR,
    *,
    weight: Any = None,
    offset: Any = None,
    valid: Any = None,
    start: Ensemble | None = None,
    metrics: Mapping[str, Callable[[Any, Any], Any]] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Ensemble:
    """Boost oblivious trees on any differentiable loss.

    Args:
        X: A NumPy or JAX array, a sparse matrix, or a pandas, Polars or Arrow table.
        y: One target per row, or a dict or tuple of such arrays.
        loss: A `Loss`, or a JAX function `fn(f, y)` of one row's raw score and target.
        weight: How many times each row counts.
        offset: Added to the raw score, such as log(exposure) under a log link.
        valid: A `Holdout`, or a tuple (X, y, weight, offset), to stop early on.
        start: An ensemble to grow further, with its own bins and codes.
        metrics: Functions of (f, y) whose weighted means go into `history.metrics`.
        progress: Whether to show a bar; by default only on long fits that someone can see.
        **settings: n_trees, patience, learning_rate, depth, method, l2, l1, min_gain,
            min_leaf_curvature, min_leaf_weight, max_step, optimizer, max_bins, categorical,
            intercept, seed and backend. docs/fitting.md describes them.
    """
    loss = as_loss(loss)
    if start is not None:
        settings = _resuming(start, loss, offset, settings)
    given = with_defaults(settings, FIT_DEFAULTS)
    n_trees, patience = _rounds(given)
    if start is not None and n_trees is None and valid is None:
        raise ValueError(
            "start may have seen any row that early stopping would hold out. Pass n_trees, or "
            "valid with rows that it has not seen."
        )
    table = read_table(X)
    targets, frozen = freeze_for(read_targets(table, loss, y, weight, offset), loss)
    parse(given, loss.outputs, table.n_rows)  # refuse a bad setting before any long work
    backend = resolve_backend(given["backend"])
    job = _Job(
        frozen, loss.name, _frozen(metrics, frozen, targets), backend, given, start, progress
    )
    held_out = None if valid is None else _read_valid(valid, loss, targets)
    everything = job.prepare(table, targets)
    if held_out is not None or n_trees is not None:
        return job.grow(everything, held_out, MOST_TREES if n_trees is None else n_trees, patience)

    split = split_rows(targets, seed_of(given["seed"]))
    if split is None:
        return job.grow(everything, None, SMALL_TABLE_TREES, None)
    kept, held = ((table.take(rows), targets.take(rows)) for rows in split)
    trial = job.grow(job.prepare(*kept), held, MOST_TREES, patience)
    return replace(job.grow(everything, None, trial.n_trees, None), history=trial.history)


@dataclass(frozen=True)
class _Job:
    """What the runs of one `fit` share."""

    loss: Loss  # frozen
    loss_name: str
    metrics: dict[str, Partial]
    backend: str
    given: Mapping[str, Any]
    start: Ensemble | None
    progress: bool | None

    def prepare(self, table: Table, targets: Targets) -> tuple[Dataset, Objective, Baseline]:
        objective = objective_of(targets, self.loss, self.backend)
        origin = baseline(objective, self.given["intercept"])
        if self.start is None:
            options = (self.given[name] for name in ("categorical", "max_bins", "seed"))
            data = encode(table, targets, objective, origin, *options)
        else:
            data = encode_like(table, targets, objective, self.start.schema)
        return data, objective.around(origin.intercept), origin

    def grow(
        self,
        prepared: tuple[Dataset, Objective, Baseline],
        held_out: tuple[Table, Targets] | None,
        n_trees: int,
        patience: int | None,
    ) -> Ensemble:
        data, objective, origin = prepared
        settings = parse(self.given, self.loss.outputs, len(objective.weight))
        state = first_state(origin, self.given["optimizer"])
        old = None if self.start is None else self.start.trees
        train = Monitor(objective, Rows(data.bins.columns, None), self.metrics)
        position, train_start = self._catch_up(train)
        if old is not None and len(old.feature):
            kappa = np.asarray(old.kappa, float_type())[-1]
            state = replace(
                state,
                round=jax.device_put(np.int32(len(old.feature))),
                position=position,
                kappa=kappa,
            )

        valid = watch = valid_start = None
        if held_out is not None:
            with _about_valid():
                rows = jax.device_put(data.schema.rows_of(held_out[0]))
                theirs = objective_of(held_out[1], self.loss, self.backend)
                valid = Monitor(theirs.around(origin.intercept), rows, self.metrics)
                position, valid_start = self._catch_up(valid)
            watch = Watch(position, state.round, position.mean, float_type().type(0))

        limits: Any = {"n_trees": n_trees, "patience": patience, "progress": self.progress}
        watch, logs = run(state, watch, train, valid, data.bins, settings, **limits)

        parts = [log.trees for log in logs]
        if old is not None:
            depth = max(settings.depth, old.feature.shape[1])
            parts = [deepened(part, depth) for part in (old, *parts)]
        keep = None if watch is None or patience is None else int(watch.best_round)
        trees = jax.device_put(jax.tree.map(lambda array: array[:keep], _joined(parts)))
        history = history_of(
            _joined([train_start, *(log.train for log in logs)]),
            _joined([valid_start, *(log.valid for log in logs)]),
        )
        model = assemble(
            data, self.loss, self.loss_name, jax.device_put(origin.intercept), trees, history
        )
        return model if self.start is None else replace(model, link=model.link or self.start.link)

    def _catch_up(self, monitor: Monitor) -> tuple[Position, Reading]:
        """Where the rows stand before the first new tree, and the readings up to there."""
        count, trees = 0 if self.start is None else self.start.n_trees, None
        if self.start is not None and count:
            # Trees of zeros fill up to a power of 2, so that few lengths need compiling.
            spare = (1 << (count - 1).bit_length()) - count
            trees = jax.tree.map(
                lambda a: np.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)), self.start.trees
            )
        position, readings = replay(monitor, trees)
        check_losses(position)
        return position, jax.tree.map(lambda array: np.asarray(array)[: count + 1], readings)


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _rounds(given: Mapping[str, Any]) -> tuple[int | None, int | None]:
    n_trees, patience = given["n_trees"], given["patience"]
    if n_trees is None and patience is None:
        raise ValueError("patience=None turns early stopping off, so set n_trees too.")
    return (
        None if n_trees is None else integer(n_trees, "n_trees", 0),
        None if patience is None else integer(patience, "patience", 1),
    )


def _frozen(metrics: Any, loss: Loss, targets: Targets) -> dict[str, Partial]:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in metrics.items()
    ):
        raise TypeError("metrics must be a dict from names to functions of (f, y).")
    return {
        name: loss.freeze_like(
            metric.fn if isinstance(metric, Loss) else metric, targets.y, f"metrics[{name!r}]"
        )
        for name, metric in metrics.items()
    }


def _resuming(start: Any, loss: Loss, offset: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Check that `start` can go on with this loss, and return the settings to do so."""
    if not isinstance(start, Ensemble):
        raise TypeError(f"start must be an Ensemble, not {type(start).__name__}.")
    if loss is SQUARED_ERROR and start.loss_name != loss.name:
        raise ValueError(
            f"start was fitted with the loss {start.loss_name!r}, which a model does not keep. "
            "Pass loss= again."
        )
    if start.intercept.size != loss.outputs:
        raise ValueError(f"start has {start.intercept.size} output(s), but loss {loss.outputs}.")
    if start.link is not None and loss.link not in (None, start.link):
        raise ValueError(
            f"start has link={start.link!r}, but loss has link={loss.link!r}. Pass a loss for "
            "the same raw score, such as the one that start was fitted with."
        )
    if settings.get("optimizer") is not None:
        raise ValueError("start keeps no optimizer's state to go on from. Drop one of the two.")
    if start.needs_offset and offset is None:
        raise ValueError("start was fitted with an offset, so pass offset= here too.")
    return {"depth": start.trees.feature.shape[1], **settings, "intercept": start.intercept}


def _read_valid(valid: Any, loss: Loss, train: Targets) -> tuple[Table, Targets]:
    X, y, weight, offset = as_holdout(valid)
    with _about_valid():
        if train.offset is not None and offset is None:
            raise ValueError(
                "the training rows have an offset, so these need one too. Pass "
                "fsboost.Holdout(X, y, offset=...)."
            )
        if train.offset is None and offset is not None:
            raise ValueError(
                "these rows have an offset, so pass offset= for the training rows too."
            )
        table = read_table(X)
        return table, conformed(read_targets(table, loss, y, weight, offset), train)


@contextmanager
def _about_valid() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In valid: {error}") from error
