"""The `xla` backend, with its bins counted by a CUDA kernel. It has never run on a GPU."""

import functools
import importlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsboost.kernels import xla
from fsboost.kernels.cuda import launch
from fsboost.kernels.interface import Bins


def count(bins: Bins, pairs: Array, parent: Array, n_parents: int) -> Array:
    empty = jnp.zeros((n_parents, len(pairs), bins.slots, 2), jnp.int32)
    inputs = np.array([n_parents], np.int32), bins.columns, bins.starts, pairs, parent, empty
    target = launch.register(importlib.import_module("fsboost.kernels.cuda.kernel").to_ptx)
    options: Any = {"input_output_aliases": {len(inputs) - 1: 0}, "vmap_method": "sequential"}
    return jax.ffi.ffi_call(target, empty, **options)(*inputs)


split = functools.partial(xla.split, count=count)


def __getattr__(name: str) -> Any:
    return getattr(xla, name)
