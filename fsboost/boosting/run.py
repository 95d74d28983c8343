"""Runs rounds in chunks: one compilation serves any number of trees, and the host stays alert."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from fsboost.boosting.core import check_sound
from fsboost.boosting.curves import Monitor, Reading
from fsboost.boosting.round import State, advance
from fsboost.boosting.settings import Settings
from fsboost.kernels.interface import Bins
from fsboost.losses.objective import Position
from fsboost.trees.tree import Tree

CHUNK_TREES = 256  # at most
CHUNK_SECONDS = 0.7  # the aim: Ctrl-C and the progress bar wait for a chunk to end
QUIET_SECONDS = 2.0  # a shorter fit shows no progress bar unless asked to


class Watch(NamedTuple):
    """The validation rows, and the best round so far."""

    position: Position
    best_round: Array
    best_mean: Array
    excess: Array  # of the mean over the best, as a sum of fine changes


class Log(NamedTuple):
    """What rounds leave behind; stacked, one entry for each."""

    trees: Tree
    train: Reading
    valid: Reading | None


def run(
    state: State,
    watch: Watch | None,
    train: Monitor,
    valid: Monitor | None,
    bins: Bins,
    settings: Settings,
    *,
    n_trees: int,
    patience: int | None,
    progress: bool | None,
) -> tuple[Watch | None, list[Log]]:
    """Grow `n_trees` more, or stop `patience` rounds after the best. The logs are on the host."""
    logs: list[Log] = []
    grown, length, chunk = 0, 1, None
    limit = np.int32(2**31 - 1 if patience is None else patience)
    may_stop = watch is not None and patience is not None
    with _bar(progress, None if may_stop else n_trees) as bar:
        while True:
            wanted = min(length, n_trees - grown)
            arguments = state, watch, train, valid, bins, settings, np.int32(wanted), limit
            chunk = chunk or _interruptibly(_chunk.lower(*arguments).compile)
            began = time.perf_counter()
            state, watch, count, log = chunk(*arguments)
            count = int(count)
            logs.append(jax.tree.map(lambda array, n=count: np.asarray(array)[:n], log))
            check_sound(state, train.objective)
            grown += count
            if watch is not None:
                bar.set_postfix_str(f"best validation loss {float(watch.best_mean):.6g}", False)
            bar.update(count)
            if count < wanted or grown == n_trees:
                return watch, logs
            fitting = CHUNK_SECONDS * count / (time.perf_counter() - began)
            length = int(np.clip(fitting, 1, CHUNK_TREES))


def _interruptibly(compile_: Callable[[], Any]) -> Any:
    """XLA takes seconds to compile and ignores Ctrl-C, so wait for it from another thread."""
    pool = ThreadPoolExecutor(1)
    compiled = pool.submit(compile_)
    pool.shutdown(wait=False)
    return compiled.result()


def _bar(progress: bool | None, total: int | None) -> Any:
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    shown = watched if progress is None else progress
    return tqdm(
        total=total, unit=" trees", disable=not shown, delay=0 if progress else QUIET_SECONDS
    )


@jax.jit
def _chunk(
    state: State,
    watch: Watch | None,
    train: Monitor,
    valid: Monitor | None,
    bins: Bins,
    settings: Settings,
    length: Array,
    patience: Array,
) -> tuple[State, Watch | None, Array, Log]:
    """Unlike a scan, this loop can end after any round, so early stopping wastes no tree."""

    def round_(state: State, watch: Watch | None) -> tuple[State, Watch | None, Log]:
        state, tree = advance(state, train.objective, bins, settings)
        if valid is None or watch is None:
            return state, None, Log(tree, train.read(state.position), None)
        watch = _updated(watch, valid.follow(watch.position, tree), state.round)
        return state, watch, Log(tree, train.read(state.position), valid.read(watch.position))

    def unfinished(carry: tuple[State, Watch | None, Array, Log]) -> Array:
        state, watch, count, _ = carry
        hopeful = watch is None or state.round - watch.best_round < patience
        return (count < length) & state.sound & hopeful

    def record(carry: tuple[State, Watch | None, Array, Log]) -> Any:
        state, watch, count, log = carry
        state, watch, entry = traced_once(state, watch)
        return state, watch, count + 1, jax.tree.map(lambda a, b: a.at[count].set(b), log, entry)

    traced_once = jax.jit(round_)
    entry = traced_once.eval_shape(state, watch)[2]
    empty = jax.tree.map(lambda leaf: jnp.zeros((CHUNK_TREES, *leaf.shape), leaf.dtype), entry)
    return jax.lax.while_loop(unfinished, record, (state, watch, jnp.int32(0), empty))


def _updated(watch: Watch, position: Position, round_: Array) -> Watch:
    excess = watch.excess + position.change
    # After a round whose loss was not finite, there is no change to add.
    excess = jnp.where(jnp.isfinite(excess), excess, position.mean - watch.best_mean)
    better = (excess < 0) & jnp.isfinite(excess)
    return Watch(
        position,
        jnp.where(better, round_, watch.best_round),
        jnp.where(better, position.mean, watch.best_mean),
        jnp.where(better, 0, excess),
    )
