"""Checks each backend on JAX's default device against the CPU, then times it beside the peers.

On a GPU, install fsboost's `cuda` extra, and for the peers their GPU builds. It stops starting
new work in time to end within 8 minutes.
"""

import argparse
import importlib.util
import os
import pickle
import subprocess
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too

import jax
import numpy as np
from tasks import simulated

import fsboost as fb

SHAPES = [(10**6, 28), (10**7, 28), (400_000, 500)]
TREES, LOSS, LAST_START = 100, fb.losses.logistic(), time.monotonic() + 6 * 60
ON_GPU = jax.default_backend() == "gpu"
BACKENDS = ["xla", *["cuda"] * ON_GPU, *["cpu"] * (jax.default_backend() == "cpu")]


def checked_fit(backend):
    X, y, *_ = simulated(100_000, 12, "logistic", missing=0.1).train
    model = fb.fit(X, y, LOSS, n_trees=5, min_leaf_weight=5, backend=backend)
    return np.asarray(model.trees.splits.packed), np.asarray(model.predict(jax.numpy.asarray(X)))


def check(backend, reference):
    (splits, chances), (_, again) = checked_fit(backend), checked_fit(backend)
    gap = abs(chances - reference[1]).max()
    is_sound = (splits == reference[0]).all() and gap < 1e-5 and (chances == again).all()
    print(f"{backend}: {'equals' if is_sound else 'DIFFERS FROM'} the CPU, by {gap:.1g} at most")
    return is_sound


def fit_fsboost(backend):
    def fit(X, y, n_trees):
        model = fb.fit(X, y, LOSS, n_trees=n_trees, backend=backend)
        return lambda X: np.asarray(model.predict_raw(jax.numpy.asarray(X)))

    return fit


def fit_xgboost(X, y, n_trees):
    import xgboost

    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "max_bin": 255}
    settings["device"] = "cuda" if ON_GPU else "cpu"
    model = xgboost.train(settings, xgboost.QuantileDMatrix(X, y, max_bin=255), n_trees)
    return lambda X: model.inplace_predict(X, predict_type="margin")


def fit_catboost(X, y, n_trees):
    import catboost

    settings = {
        "task_type": "GPU" if ON_GPU else "CPU",
        "border_count": 254,
        "bootstrap_type": "No",
    }
    settings |= {"leaf_estimation_iterations": 1, "boosting_type": "Plain", "gpu_ram_part": 0.3}
    model = catboost.CatBoostClassifier(n_trees, 0.1, 6, allow_writing_files=False, **settings)
    model.fit(X, y, verbose=False)
    return lambda X: model.predict(X, prediction_type="RawFormulaVal")


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def row(fit, task):
    if time.monotonic() > LAST_START:
        return "out of time | | |"
    X, y, *_ = task.train
    try:
        _, first = timed(fit, X, y, 1)
        raw, fitting = timed(fit, X, y, TREES)
        predicting = min(timed(raw, X)[1] for _ in range(2))
    except Exception as error:  # one library's failure should not cost the others their turn
        return f"failed: {str(error).splitlines()[0][:80]} | | |"
    return f"{first:.3g} | {fitting:.3g} | {predicting:.3g} | {task.test_loss(raw):.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows by this")
    parser.add_argument("--reference", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.reference:
        return pickle.dump(checked_fit("cpu"), sys.stdout.buffer)
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    reference = pickle.loads(
        subprocess.check_output([sys.executable, __file__, "--reference"], env=on_cpu)
    )
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    fits = {f"fsboost {name}": fit_fsboost(name) for name in BACKENDS if check(name, reference)}
    all_sound, peers = (
        len(fits) == len(BACKENDS),
        {"xgboost": fit_xgboost, "catboost": fit_catboost},
    )
    fits |= {name: fit for name, fit in peers.items() if importlib.util.find_spec(name)}
    print(f"\n| table | library | first tree, s | {TREES} trees, s | predict, s | test loss |")
    print("|---" * 6 + "|")
    for rows, columns in SHAPES:
        task = simulated(rows // arguments.shrink, columns, "logistic")
        for name, fit in fits.items():
            print(f"| {len(task.train.y):,} x {columns} | {name} | {row(fit, task)} |", flush=True)
    sys.exit(not all_sound)


if __name__ == "__main__":
    main()
