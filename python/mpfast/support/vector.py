"""Explicit vectors for Numba, as LLVM vector types, which LLVM maps to AVX-512, AVX2 or NEON.

Numba's own vectoriser widens integers to 64 bits and cannot branch on a whole vector. Here lanes keep their type,
and a scalar operand takes that of the vector beside it. Indices are flat and unchecked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of `count` lanes, each of the type `lane`."""

    def __init__(self, lane: Any, count: int) -> None:
        self.lane, self.count = lane, count
        super().__init__(f"Vector({lane} x {count})")

    def of(self, lane: Any) -> "VectorType":
        """Returns the type of a vector with as many lanes, but of another type."""
        return VectorType(lane, self.count)


class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to hold a vector as an LLVM vector."""

    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.lane).get_value_type(), vector.count))


register_model(VectorType)(VectorModel)


def _operation(result: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Makes an intrinsic whose type is `result(*types)` and whose code is `emit(context, builder, sig, *values)`."""

    def typed(*operands: Any) -> tuple[Any, Any]:
        return result(*operands)(*operands), lambda context, builder, sig, values: emit(context, builder, sig, *values)

    # Numba reads the number of operands from the function's signature.
    forms = (lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c))
    return intrinsic(forms[result.__code__.co_argcount - 1])


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _call_on_lanes(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    return _call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def _shuffle(builder: Any, vector: Any, order: list[int], following: Any = None) -> Any:
    lanes = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
    return builder.shuffle_vector(vector, following or vector, lanes)


def _spread(context: Any, builder: Any, value: Any, own: Any, wanted: VectorType) -> Any:
    if isinstance(own, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, own, wanted.lane), cgutils.int32_t(0))
    return _shuffle(builder, first, [0] * wanted.count)


def _common(a: Any, b: Any) -> VectorType:
    (vector,) = {operand for operand in (a, b) if isinstance(operand, VectorType)}
    return vector


def _on_two_vectors(emit: Callable[[Any, Any, Any, Any], Any]) -> Callable[..., Any]:
    """Spreads a scalar operand over the lanes, and then calls `emit(builder, lane type, a, b)`."""

    def spread(context: Any, builder: Any, sig: Any, *values: Any) -> Any:
        vector = _common(*sig.args)
        operands = (_spread(context, builder, *operand, vector) for operand in zip(values, sig.args, strict=True))
        return emit(builder, vector.lane, *operands)

    return spread


def _binary(emit: Callable[[Any, Any, Any, Any], Any]) -> Any:
    return _operation(lambda a, b: _common(a, b), _on_two_vectors(emit))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(element, pointee.as_pointer())


def _load(context: Any, builder: Any, sig: Any, array: Any, index: Any, *_: Any) -> Any:
    vector = context.get_value_type(sig.return_type)
    return builder.load(_address(context, builder, sig.args[0], array, index, vector), align=1)


def _store(context: Any, builder: Any, sig: Any, array: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _address(context, builder, sig.args[0], array, index, vector.type), align=1)


def _prefetch(context: Any, builder: Any, sig: Any, array: Any, index: Any) -> None:
    read, nearest_cache, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    address = _address(context, builder, sig.args[0], array, index, cgutils.int8_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, nearest_cache, data)


def _align_stack(context: Any, builder: Any, sig: Any, _: Any) -> None:
    """Has the function align its stack to a cache line, by putting such a variable there.

    LLVM parks spare vectors on the stack unaligned. In one process of several, one of them then lies across two pages,
    which costs a hot loop a sixth of its speed.
    """
    line = cgutils.alloca_once(builder, cgutils.int8_t)
    line.align = 64
    builder.asm(ir.FunctionType(ir.VoidType(), [line.type]), "", "r", [line], side_effect=True)


def _hidden(context: Any, builder: Any, sig: Any, number: Any) -> Any:
    """Returns the number, but hides from LLVM that it does.

    LLVM then neither unrolls a loop that counts with it, nor splits a test of it in two. Both would add branches that
    the processor cannot guess.
    """
    return builder.asm(ir.FunctionType(number.type, [number.type]), "", "=r,0", [number], side_effect=False)


def _convert(context: Any, builder: Any, sig: Any, vector: Any, _: Any) -> Any:
    old, new, kind = sig.args[0].lane, sig.return_type.lane, context.get_value_type(sig.return_type)
    if old == types.boolean:
        return builder.zext(vector, kind)
    if isinstance(old, types.Float):
        return (builder.fptrunc if isinstance(new, types.Float) else builder.fptosi)(vector, kind)
    if isinstance(new, types.Float):
        return (builder.sitofp if old.signed else builder.uitofp)(vector, kind)
    return (builder.trunc if new.bitwidth < old.bitwidth else builder.sext if old.signed else builder.zext)(
        vector, kind
    )


def _view(context: Any, builder: Any, sig: Any, vector: Any, *_: Any) -> Any:
    return builder.bitcast(vector, context.get_value_type(sig.return_type))


def _where(context: Any, builder: Any, sig: Any, flags: Any, a: Any, b: Any) -> Any:
    a, b = (_spread(context, builder, *operand, sig.return_type) for operand in zip((a, b), sig.args[1:], strict=True))
    return builder.select(flags, a, b)


def _reduction(combine: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """Makes an operation that combines all lanes, in a fixed order, so that float sums agree on every processor."""

    def emit(_: Any, builder: Any, sig: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = (_shuffle(builder, vector, list(range(start, start + half))) for start in (0, half))
            vector = combine(builder, sig.return_type, *halves)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return _operation(lambda vector: vector.lane, emit)


def _lane_bits(context: Any, builder: Any, sig: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


def _any_set(context: Any, builder: Any, sig: Any, vector: Any) -> Any:
    whole = ir.IntType(vector.type.count * vector.type.element.width)
    return builder.icmp_unsigned("!=", builder.bitcast(vector, whole), whole(0))


def _extreme(name: str, symbol: str) -> Any:
    def emit(builder: Any, lane: Any, a: Any, b: Any) -> Any:
        if isinstance(lane, types.Float):
            return builder.select(builder.fcmp_ordered(symbol, a, b), a, b)
        return _call_on_lanes(builder, "us"[lane.signed] + name, a, b)

    return emit


def _arithmetic(on_integers: str, on_floats: str = "") -> Any:
    def emit(builder: Any, lane: Any, a: Any, b: Any) -> Any:
        return getattr(builder, on_floats if isinstance(lane, types.Float) else on_integers)(a, b)

    return emit


def _unary(name: str) -> Any:
    return _operation(lambda vector: vector, lambda _, builder, __, vector: _call_on_lanes(builder, name, vector))


def _with_sign(signed: bool) -> Any:
    return _operation(lambda vector: vector.of(types.Integer.from_bitwidth(vector.lane.bitwidth, signed)), _view)


def _every_other(first: int) -> Any:
    return _operation(
        lambda vector: VectorType(vector.lane, vector.count // 2),
        lambda _, builder, __, vector: _shuffle(builder, vector, list(range(first, vector.type.count, 2))),
    )


def loader(count: int) -> Any:
    """Makes `load(array, index)`, which reads a vector of `count` lanes."""
    return _operation(lambda array, index: VectorType(array.dtype, count), _load)


def byte_loader(count: int) -> Any:
    """Makes `load(array, index, type)`, which reads `count` lanes of that type from an array of bytes."""
    return _operation(lambda array, index, to: VectorType(to.dtype, count), _load)


def filler(count: int) -> Any:
    """Makes `fill(scalar)`, which gives a vector with the scalar in each of `count` lanes."""
    return _operation(
        lambda value: VectorType(value, count),
        lambda context, builder, sig, value: _spread(context, builder, value, sig.args[0], sig.return_type),
    )


def shuffler(indices: Sequence[int]) -> Any:
    """Makes `shuffle(a, b)`, which gives the lanes at these indices. The indices run on from `a` into `b`."""
    return _operation(
        lambda a, b: VectorType(a.lane, len(indices)),
        lambda _, builder, __, a, b: _shuffle(builder, a, list(indices), b),
    )


def picker(indices: Sequence[int]) -> Any:
    """Makes `pick(array)`, which gives the array's elements at these indices as a vector."""

    def emit(context: Any, builder: Any, sig: Any, array: Any) -> Any:
        whole = VectorType(sig.return_type.lane, max(indices) + 1)(*sig.args)
        return _shuffle(builder, _load(context, builder, whole, array, cgutils.intp_t(0)), list(indices))

    return _operation(lambda array: VectorType(array.dtype, len(indices)), emit)


item = _operation(lambda array, index: array.dtype, _load)  # spares the test for a negative index
store = _operation(lambda array, index, vector: types.void, _store)
prefetch = _operation(lambda array, index: types.void, _prefetch)
align_stack = _operation(lambda _: types.void, _align_stack)  # it ignores its argument
hidden = _operation(lambda number: number, _hidden)
convert = _operation(lambda vector, to: vector.of(to.dtype), _convert)  # keeps values that fit, as `astype` does
view = _operation(lambda v, to: VectorType(to.dtype, v.count * v.lane.bitwidth // to.dtype.bitwidth), _view)
signed, unsigned = _with_sign(True), _with_sign(False)
where = _operation(lambda flags, a, b: _common(a, b), _where)
minimum, maximum = _binary(_extreme("min", "<")), _binary(_extreme("max", ">"))  # the second, if either is NaN
add_saturating = _binary(lambda builder, _, a, b: _call_on_lanes(builder, "uadd.sat", a, b))
subtract_saturating = _binary(lambda builder, _, a, b: _call_on_lanes(builder, "usub.sat", a, b))
absolute, round_even, bit_counts = _unary("fabs"), _unary("rint"), _unary("ctpop")
is_nan = _operation(lambda v: v.of(types.boolean), lambda _, builder, __, v: builder.fcmp_unordered("uno", v, v))
lane_sum, lane_maximum = _reduction(_arithmetic("add", "fadd")), _reduction(_extreme("max", ">"))
lane_bits = _operation(lambda flags: types.int64, _lane_bits)
evens, odds = _every_other(0), _every_other(1)
any_set = _operation(lambda vector: types.boolean, _any_set)
lane_bytes = _operation(lambda a: types.int64, lambda _, __, sig, a: ir.IntType(64)(sig.args[0].dtype.bitwidth // 8))
lowest_bit = _operation(lambda bits: bits, lambda _, builder, __, bits: builder.cttz(bits, cgutils.true_bit))
count_bits = _operation(lambda bits: bits, lambda _, builder, __, bits: builder.ctpop(bits))
highest_bit = _operation(
    lambda bits: bits, lambda _, builder, __, bits: builder.xor(builder.ctlz(bits, cgutils.true_bit), bits.type(63))
)


def _define_operator(symbol: Any, emit: Callable[[Any, Any, Any, Any], Any], gives_flags: bool = False) -> None:
    """Teaches Numba an operator with a vector on its left. `overload` would compile a function for each use."""

    def result(a: Any, b: Any) -> VectorType | None:
        if not isinstance(a, VectorType):
            return None
        return _common(a, b).of(types.boolean) if gives_flags else _common(a, b)

    type_callable(symbol)(lambda _: result)
    lower_builtin(symbol, VectorType, types.Any)(
        lambda context, builder, sig, values: _on_two_vectors(emit)(context, builder, sig, *values)
    )


def _comparison(symbol: str) -> Any:
    def emit(builder: Any, lane: Any, a: Any, b: Any) -> Any:
        if isinstance(lane, types.Float):
            return builder.fcmp_ordered(symbol, a, b)  # false when either is NaN
        return (builder.icmp_signed if lane.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


_define_operator(operator.add, _arithmetic("add", "fadd"))
_define_operator(operator.sub, _arithmetic("sub", "fsub"))
_define_operator(operator.mul, _arithmetic("mul", "fmul"))
_define_operator(operator.truediv, _arithmetic("", "fdiv"))
_define_operator(operator.and_, _arithmetic("and_"))
_define_operator(operator.or_, _arithmetic("or_"))
_define_operator(operator.lshift, _arithmetic("shl"))
_define_operator(operator.rshift, _arithmetic("lshr"))
_define_operator(operator.eq, _comparison("=="), gives_flags=True)
_define_operator(operator.gt, _comparison(">"), gives_flags=True)
_define_operator(operator.ge, _comparison(">="), gives_flags=True)
_define_operator(operator.lt, _comparison("<"), gives_flags=True)
_define_operator(operator.le, _comparison("<="), gives_flags=True)
