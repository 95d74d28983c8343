"""Short vectors as Numba values, with NumPy's operators. LLVM fits them to the CPU's registers.

A scalar operand takes the vector's type. No function here reads or writes outside its array.
Only `take` and `append` name instructions, and both have a portable form.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
MOST_PERMUTED = 256  # a longer table is read faster from memory than from registers


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.lanes))


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _variable(builder: Any, kind: Any) -> Any:
    """Numba's own would be zeroed at every call of an inlined function."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def _integers(values: Any, item: Any = I32) -> Any:
    return ir.Constant(ir.VectorType(item, len(values)), [int(value) for value in values])


def _shuffled(builder: Any, vector: Any, places: Any, second: Any = None) -> Any:
    return builder.shuffle_vector(vector, second or vector, _integers(places))


def _repeated(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return _shuffled(builder, single, [0] * lanes)


def _pieces(builder: Any, vector: Any, lanes: int) -> list[Any]:
    firsts = range(0, vector.type.count, lanes)
    return [_shuffled(builder, vector, range(first, first + lanes)) for first in firsts]


def _joined(builder: Any, pieces: list[Any]) -> Any:
    while len(pieces) > 1:
        both, halves = range(2 * pieces[0].type.count), zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_shuffled(builder, low, both, high) for low, high in halves]
    return pieces[0]


def _common(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _as(context: Any, builder: Any, value: Any, kind: Any, wanted: Vector) -> Any:
    if kind == wanted:
        return value
    return _repeated(builder, context.cast(builder, value, kind, wanted.dtype), wanted.lanes)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """`instruction` is a comparison's symbol, or the name of LLVM's operation on integers."""
    compares = not instruction.isalpha()

    def result(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        return Vector(types.boolean, kind.lanes) if kind and compares else kind

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        a, b = (_as(context, builder, *arg, kind) for arg in zip(args, signature.args, strict=True))
        is_float = isinstance(kind.dtype, types.Float)
        if not compares:
            name = {"and": "and_", "or": "or_"}.get(instruction, "f" * is_float + instruction)
            return getattr(builder, name)(a, b)
        if is_float:
            return builder.fcmp_ordered(instruction, a, b)
        compare = builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned
        return compare(instruction, a, b)

    type_callable(operation)(lambda _: result)
    lower_builtin(operation, Vector, Vector)(build)
    for scalar in types.Number, types.Boolean:
        lower_builtin(operation, Vector, scalar)(build)
        lower_builtin(operation, scalar, Vector)(build)


_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "and_": "and"}
_INSTRUCTIONS |= {"or_": "or", "lshift": "shl", "rshift": "lshr"}
_INSTRUCTIONS |= {"lt": "<", "gt": ">", "ge": ">=", "eq": "=="}
for _name, _instruction in _INSTRUCTIONS.items():
    _define(getattr(operator, _name), _instruction)

for _unary in operator.neg, abs:  # of floats
    type_callable(_unary)(lambda _: lambda value: _common(value))


@lower_builtin(operator.neg, Vector)
def _negative(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fneg(args[0])


@lower_builtin(abs, Vector)
def _absolute(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.return_type
    return _call(builder, f"llvm.fabs.v{kind.lanes}f{kind.dtype.bitwidth}", args[0].type, *args)


@intrinsic
def where(_: Any, mask: Any, when_true: Any, when_false: Any) -> Any:
    kind = _common(when_true, when_false) or Vector(when_true, mask.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sides = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(_as(context, builder, *side, kind) for side in sides))

    return kind(mask, when_true, when_false), build


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), I64)

    return types.uint64(mask), build


@intrinsic(prefer_literal=True)
def positions(_: Any, lanes: Any, dtype: Any) -> Any:
    """0, 1, 2, ..."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _integers(range(lanes.literal_value), context.get_value_type(dtype.dtype))

    return Vector(dtype.dtype, lanes.literal_value)(lanes, dtype), build


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any, dtype: Any) -> Any:
    kind = Vector(dtype.dtype, lanes.literal_value)
    return kind(lanes, dtype), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """From signed integers to floats, or to another width of integers, without their sign."""
    kind = Vector(dtype.dtype, vector.lanes)
    name = "zext" if kind.dtype.bitwidth > vector.dtype.bitwidth else "trunc"
    name = "sitofp" if isinstance(kind.dtype, types.Float) else name

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, name)(args[0], context.get_value_type(kind))

    return kind(vector, dtype), build


@intrinsic
def halves(_: Any, pairs: Any) -> Any:
    """The low and the high int32 of each 64-bit lane."""
    kind = types.UniTuple(Vector(types.int32, pairs.lanes), 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = builder.bitcast(args[0], ir.VectorType(I32, 2 * pairs.lanes))
        parts = [_shuffled(builder, both, range(half, 2 * pairs.lanes, 2)) for half in range(2)]
        return context.make_tuple(builder, kind, parts)

    return kind(pairs), build


def _access(context: Any, builder: Any, array: Any, args: Any, kind: Vector, value: Any) -> Any:
    """Load, or store `value`. Near the array's end, go through a buffer."""
    assert array.ndim == 1 and array.layout == "C" and array.dtype == kind.dtype
    items, index = context.make_array(array)(context, builder, args[0]), args[1]
    size, vector = builder.extract_value(items.shape, 0), context.get_value_type(kind)
    address, item_bytes = builder.gep(items.data, [index]), kind.dtype.bitwidth // 8
    result, buffer = _variable(builder, vector), _variable(builder, vector)
    limit = _call(builder, "llvm.usub.sat.i64", I64, size, I64(kind.lanes - 1))
    with builder.if_else(builder.icmp_unsigned("<", index, limit), likely=True) as (whole, part):
        with whole:
            typed = builder.bitcast(address, vector.as_pointer())
            if value is None:
                builder.store(builder.load(typed, align=1), result)
            else:
                builder.store(value, typed, align=1)
        with part:
            count = _call(builder, "llvm.usub.sat.i64", I64, size, index)
            builder.store(value or vector(None), buffer)
            ends = (buffer, address) if value is None else (address, buffer)
            cgutils.raw_memcpy(builder, *ends, count, item_bytes)
            builder.store(builder.load(buffer), result)
    return builder.load(result) if value is None else None


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index : index + lanes]`, with zeros past the end."""
    kind = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _access(context, builder, array, args, kind, None)

    return kind(array, types.int64, lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write as many lanes as fit, from `array[index]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _access(context, builder, array, args, vector, args[2])

    return types.void(array, types.int64, vector), build


@intrinsic
def take(_: Any, table: Any, index: Any) -> Any:
    """`table[index]`, for floats in a table whose size is a power of 2. Indices wrap around."""
    assert table.ndim == 1 and table.layout == "C"
    kind = Vector(table.dtype, index.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = context.make_array(table)(context, builder, args[0])
        size = builder.extract_value(items.shape, 0)
        last = builder.trunc(builder.sub(size, I64(1)), args[1].type.element)
        places = builder.and_(args[1], _repeated(builder, last, index.lanes))
        if not _has(context, "avx512f"):
            return _gathered(builder, items.data, places)
        result = _variable(builder, context.get_value_type(kind))
        with builder.if_else(builder.icmp_unsigned("<=", size, I64(MOST_PERMUTED))) as (
            short,
            long,
        ):
            with short:
                _permute(builder, items.data, size, places, kind, result)
            with long:
                builder.store(_gathered(builder, items.data, places), result)
        return builder.load(result)

    return kind(table, index), build


def _gathered(builder: Any, data: Any, places: Any) -> Any:
    """Through memory, in a loop: extracting lanes, or a gather instruction, takes twice as long."""
    lanes = places.type.count
    spilled = _variable(builder, places.type)
    builder.store(places, spilled)
    indices = builder.bitcast(spilled, places.type.element.as_pointer())
    values = _variable(builder, ir.VectorType(data.type.pointee, lanes))
    with cgutils.for_range(builder, I64(lanes // 8)) as loop:
        piece = ir.VectorType(data.type.pointee, 8)(None)
        for lane in range(8):
            at = builder.add(builder.mul(loop.index, I64(8)), I64(lane))
            place = builder.zext(builder.load(builder.gep(indices, [at])), I64)
            piece = builder.insert_element(
                piece, builder.load(builder.gep(data, [place])), I32(lane)
            )
        target = builder.gep(builder.bitcast(values, piece.type.as_pointer()), [loop.index])
        builder.store(piece, target)
    return builder.load(values)


def _permute(builder: Any, data: Any, size: Any, places: Any, kind: Vector, result: Any) -> None:
    """AVX-512 looks up in two registers at once. Later pairs overwrite what earlier ones found."""
    width = kind.dtype.bitwidth
    lanes, integer = 512 // width, ir.IntType(width)
    register = ir.VectorType(data.type.pointee, lanes)
    name = f"llvm.x86.avx512.vpermi2var.p{'s' if width == 32 else 'd'}.512"
    wide = builder.zext(places, ir.VectorType(integer, kind.lanes))

    def found(low: Any, high: Any) -> Any:
        pieces = _pieces(builder, wide, lanes)
        return _joined(builder, [_call(builder, name, register, low, at, high) for at in pieces])

    def registers(first: Any) -> list[Any]:
        pair = builder.bitcast(builder.gep(data, [first]), register.as_pointer())
        return [builder.load(builder.gep(pair, [I64(half)]), align=1) for half in range(2)]

    with builder.if_else(builder.icmp_unsigned("<", size, I64(2 * lanes))) as (partly, fully):
        with partly:
            limit = _repeated(builder, builder.trunc(size, integer), lanes)
            inside = builder.icmp_unsigned("<", _integers(range(lanes), integer), limit)
            masked = f"llvm.masked.load.v{lanes}f{width}.p0"
            low = _call(builder, masked, register, data, I32(1), inside, register(None))
            builder.store(found(low, low), result)
        with fully:
            builder.store(found(*registers(I64(0))), result)
            with cgutils.for_range_slice(builder, I64(2 * lanes), size, I64(2 * lanes)) as (
                first,
                _,
            ):
                bound = _repeated(builder, builder.trunc(first, integer), kind.lanes)
                is_later = builder.icmp_unsigned(">=", wide, bound)
                later = builder.select(is_later, found(*registers(first)), builder.load(result))
                builder.store(later, result)


# For each mask of eight lanes, the lanes that it keeps.
_KEPT = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype(np.int32)


@intrinsic
def append(_: Any, array: Any, count: Any, vector: Any, mask: Any) -> Any:
    """Write the 32-bit lanes that `mask` keeps from `array[count]` on. Return the new count.

    The array needs 16 items to spare.
    """
    assert array.dtype == vector.dtype == types.uint32

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        by_table = _has(context, "avx2") and not _has(context, "avx512f")
        lanes, count = 8 if by_table else 16, args[1]
        items = context.make_array(array)(context, builder, args[0])
        last = builder.sub(builder.extract_value(items.shape, 0), I64(lanes))
        for keys, kept in zip(*(_pieces(builder, arg, lanes) for arg in args[2:]), strict=True):
            chosen = builder.zext(builder.bitcast(kept, ir.IntType(lanes)), I64)
            if by_table:
                orders = context.insert_const_bytes(builder.module, _KEPT.tobytes(), "kept_lanes")
                order = builder.gep(builder.bitcast(orders, keys.type.as_pointer()), [chosen])
                name, how = "llvm.x86.avx2.permd", [builder.load(order, align=1)]
            else:
                name, how = (
                    "llvm.experimental.vector.compress.v16i32",
                    [kept, keys.type(ir.Undefined)],
                )
            target = builder.gep(items.data, [_call(builder, "llvm.umin.i64", I64, count, last)])
            packed = _call(builder, name, keys.type, keys, *how)
            builder.store(packed, builder.bitcast(target, keys.type.as_pointer()), align=1)
            count = builder.add(count, builder.ctpop(chosen))
        return count

    return types.int64(array, types.int64, vector, mask), build


@intrinsic
def add_four(_: Any, sums: Any, row: Any, values: Any) -> Any:
    """Add up to four floats to a row of the (rows, 4) float64 `sums`, with one store."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        items = context.make_array(sums)(context, builder, args[0])
        last = builder.sub(builder.extract_value(items.shape, 0), I64(1))
        doubles = ir.VectorType(ir.DoubleType(), 4)
        terms = ir.VectorType(context.get_value_type(values.dtype), 4)(None)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, args[2])):
            terms = builder.insert_element(terms, value, I32(lane))
        rows = builder.bitcast(items.data, doubles.as_pointer())
        target = builder.gep(rows, [builder.and_(args[1], last)])
        added = builder.fadd(builder.load(target, align=1), builder.fpext(terms, doubles))
        builder.store(added, target, align=1)

    return types.void(sums, types.int64, values), build
