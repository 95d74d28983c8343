"""Results as data frames, in the library that the user's own table came from."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw


def library_of(X: Any) -> nw.Implementation:
    """X's data frame library; pandas for an array, or for no table at all."""
    table = nw.from_native(X, pass_through=True)
    return table.implementation if isinstance(table, nw.DataFrame) else nw.Implementation.PANDAS


def frame(columns: Mapping[Any, Any], library: Any) -> Any:
    return nw.from_dict(columns, backend=library).to_native()
