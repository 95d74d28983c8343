"""`jax.export` of `predict`: the serialised function must stand without the model."""

import jax
import numpy as np
import pytest
from jax import export
from test_onnx import COLUMNS, random_model, random_table

NUMBERS = COLUMNS[:2]
WITH_CODES = *NUMBERS, COLUMNS[3], COLUMNS[5]


def restored(model, rows):
    shapes = (rows, len(model.schema.names)), (rows,)
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    # This refuses any call to the host's kernels, and any operation that only a CPU has.
    exporter = export.export(jax.jit(model.predict), platforms=["cpu", "cuda", "tpu"])
    return export.deserialize(exporter(*arguments).serialize())


def assert_agrees(function, model, rows):
    X = random_table(np.float32)[list(model.schema.names)].to_numpy()[:rows]
    X = np.where(abs(X) < np.finfo(X.dtype).tiny, 0, X)  # XLA reads subnormal numbers as 0
    offset = np.linspace(-1, 1, rows, dtype=np.float32)
    np.testing.assert_allclose(function.call(X, offset), model.predict(X, offset), rtol=1e-5)


@pytest.mark.parametrize(("columns", "outputs"), [(NUMBERS, 1), (WITH_CODES, 2)])
def test_a_fixed_number_of_rows(columns, outputs):
    model = random_model(columns, outputs, link="log", needs_offset=True)
    assert_agrees(restored(model, 700), model, 700)


@pytest.mark.parametrize("columns", [NUMBERS])
def test_any_number_of_rows(columns):
    model = random_model(columns, 2, link=("log", "logit"), needs_offset=True)
    function = restored(model, *export.symbolic_shape("rows"))
    for rows in 1, 700:
        assert_agrees(function, model, rows)


def test_text_is_refused_by_name():
    with pytest.raises(TypeError, match="'brand' of X has text"):
        restored(random_model(), 5)
