"""The learning curves of a fit."""

from dataclasses import dataclass, field
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class History:
    """Weighted means. Entry m is after m trees, from 0 to the last round that was run."""

    train: Any
    valid: Any = None
    metrics: dict[str, "History"] = field(default_factory=dict)
