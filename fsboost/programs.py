"""Compiled programs that depend on a loss. Only the latest are kept, however many losses are tried.

JAX keeps all programs of a function for as long as it lives, so each gets a copy of the function.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax


def cache(count: int) -> Callable[..., Any]:
    """A cache of `make(*key)`."""
    return functools.lru_cache(count)(lambda make, *key: make(*key))


kept = cache(256)  # a fit has about five, of some megabytes each


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with a copy for each structure of the arguments, and so for each loss."""

    def copy(_: Hashable) -> Any:
        return jax.jit(functools.partial(function), **options)

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        return kept(copy, jax.tree.structure(arguments))(*arguments, **static)

    return call
