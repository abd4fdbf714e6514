"""A vector type for Numba, lowered to generic LLVM vectors so that one kernel fits every CPU.

Indexes count an array's own elements from its start, whatever its shape, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

_I32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _operation(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(blank, value, _I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_I32, lanes), None))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), to.as_pointer())


def _pick(builder: Any, vector: Any, lanes: range) -> Any:
    chosen = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, chosen)


@_operation
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`lanes` copies of a scalar. `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    result = Vector(value, lanes.literal_value)
    return result(value, lanes), lambda _c, b, _s, args: _broadcast(b, args[0], result.lanes)


@_operation
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The memory at `index`, as a vector or scalar of the type of `like`. Any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, args[2].type), align=1)

    return like(array, index, like), emit


@_operation
def load_columns(_: Any, array: Any, index: Any, last: Any) -> Any:
    """64 rows of 16 bytes from `index`, as 16 vectors that each hold one byte of every row.

    Rows are read four at a time, from no further than `last`. They come in no useful order.
    """
    result, kind = types.UniTuple(Vector(types.uint8, 64), 16), ir.VectorType(ir.IntType(8), 64)
    low = [lane // 16 * 16 + lane % 16 // 2 + lane % 2 * 64 for lane in range(64)]
    halves = [ir.Constant(ir.VectorType(_I32, 64), [at + up for at in low]) for up in (0, 8)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = []
        for step in range(0, 1024, 64):
            at = builder.add(args[1], args[1].type(step))
            at = builder.select(builder.icmp_signed("<", at, args[2]), at, args[2])
            place = _pointer(context, builder, signature, (args[0], at), kind)
            vectors.append(builder.load(place, align=1))
        for _ in range(4):
            pairs = zip(vectors[:8], vectors[8:], strict=True)
            vectors = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        return context.make_tuple(builder, result, vectors)

    return result(array, types.intp, types.intp), emit


@_operation
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=1)

    return types.none(array, index, value), emit


@_operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line at `index`, which may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = _pointer(context, builder, signature, args, ir.IntType(8))
        _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))

    return types.none(array, index), emit


@_operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type, as a C cast would give it."""
    old, new = vector.element, dtype.dtype
    result = Vector(new, vector.lanes)
    if isinstance(new, types.Float):
        name = "sitofp"
    elif isinstance(old, types.Float):
        name = "fptosi"
    elif new.bitwidth < old.bitwidth:
        name = "trunc"
    else:
        name = "sext" if old.signed else "zext"
    return result(vector, dtype), lambda c, b, _s, args: getattr(b, name)(
        args[0], c.get_value_type(result)
    )


def _extreme(name: str, comparison: str) -> Any:
    def typer(_: Any, a: Any, b: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            if isinstance(a.element, types.Float):
                return builder.select(builder.fcmp_ordered(comparison, *args), *args)
            full = f"llvm.{'s' if a.element.signed else 'u'}{name}.{_suffix(args[0].type)}"
            return _llvm(builder, full, args[0].type, *args)

        return a(a, a), emit

    return _operation(typer)


maximum = _extreme("max", ">")
minimum = _extreme("min", "<")


def _reduction(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        return vector.element(vector), lambda _c, b, _s, args: _llvm(
            b, f"llvm.vector.reduce.{name}.{_suffix(args[0].type)}", args[0].type.element, *args
        )

    return _operation(typer)


lane_sum = _reduction("add")
lane_min = _reduction("smin")
lane_max = _reduction("umax")


@_operation
def popcount(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _c, b, _s, args: _llvm(
        b, f"llvm.ctpop.{_suffix(args[0].type)}", args[0].type, *args
    )


@_operation
def lowest_bit(_: Any, mask: Any) -> Any:
    """The number of an integer's lowest set bit. It must have one."""
    return mask(mask), lambda _c, b, _s, args: b.cttz(args[0], ir.IntType(1)(1))


@_operation
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Lane i from `a` if bit i of `mask` is set, else from `b`. `mask` has one bit a lane."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), a.lanes))
        return builder.select(lanes, args[1], args[2])

    return a(mask, a, a), emit


@_operation
def greater(_: Any, a: Any, b: Any) -> Any:
    """A mask whose bit i says whether lane i of `a` is above that of `b`. Signed lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        floats = isinstance(a.element, types.Float)
        lanes = (builder.fcmp_ordered if floats else builder.icmp_signed)(">", *args)
        return builder.bitcast(lanes, ir.IntType(a.lanes))

    return types.Integer.from_bitwidth(a.lanes, signed=False)(a, a), emit


@cache
def has(feature: str) -> bool:
    """Whether kernels are compiled for a CPU with this feature, by LLVM's name for it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@_operation
def sum_look_ups(_: Any, tables: Any, index: Any, keys: Any) -> Any:
    """For a tuple of uint8x64, the sum of what each lane's low six bits find in a table.

    The tables lie back to back from `index`, 64 bytes each. Needs "avx512vbmi".
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[2])
        first, found = _pointer(context, builder, signature, args, vectors[0].type), []
        for at, vector in enumerate(vectors):
            table = builder.load(builder.gep(first, [_I32(at)]), align=1)
            found.append(
                _llvm(builder, "llvm.x86.avx512.permvar.qi.512", table.type, table, vector)
            )
        return reduce(builder.add, found)

    return keys.dtype(tables, index, keys), emit


@_operation
def dot4(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each of 16 int32 lanes the dot product of its four uint8 with its four int8.

    All three are int32x16. LLVM does not find the VNNI instruction in generic code.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if has("avx512vnni"):
            return _llvm(builder, "llvm.x86.avx512.vpdpbusd.512", args[0].type, *args)
        # Even and odd bytes as 16-bit lanes, multiplied in pairs: the shape of pmaddwd and smlal.
        words, wide = ir.VectorType(ir.IntType(16), 32), ir.VectorType(_I32, 32)
        eight = ir.Constant(words, [8] * 32)
        total, a, b = args[0], builder.bitcast(args[1], words), builder.bitcast(args[2], words)
        for x, y in ((a, b), (builder.shl(a, eight), builder.shl(b, eight))):
            products = builder.mul(
                builder.sext(builder.lshr(x, eight), wide),
                builder.sext(builder.ashr(y, eight), wide),
            )
            halves = [_pick(builder, products, range(first, 32, 2)) for first in (0, 1)]
            total = builder.add(total, builder.add(*halves))
        return total

    return sums(sums, sums, sums), emit


def _arithmetic(python: Any, integers: str, floats: str = "") -> None:
    """Give vectors a lane-wise operator. A scalar on the right goes to every lane."""

    @_operation
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            right = args[1]
            if not isinstance(b, Vector):
                right = _broadcast(builder, context.cast(builder, right, b, a.element), a.lanes)
            name = floats if isinstance(a.element, types.Float) else integers
            name = "lshr" if name == "ashr" and not a.element.signed else name
            return getattr(builder, name)(args[0], right)

        return a(a, b), emit

    overload(python, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None
    )


_arithmetic(operator.add, "add", "fadd")
_arithmetic(operator.sub, "sub", "fsub")
_arithmetic(operator.mul, "mul", "fmul")
_arithmetic(operator.xor, "xor")
_arithmetic(operator.and_, "and_")
_arithmetic(operator.lshift, "shl")
_arithmetic(operator.rshift, "ashr")
