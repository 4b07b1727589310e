"""Vector registers for kernels, in LLVM's portable types. Operands are byte addresses.

The shapes follow the processor that Numba compiles for, which is also a key of its cache.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

from oblong.core.jit import intrinsic
from oblong.core.records import Array
from oblong.core.rows.columns import KERNEL_TYPES

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
_FEATURES, _IS_ARM = _features.split(","), _triple.startswith(("aarch64", "arm64"))

# Doubles in a register.
WIDTH = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
# A block of sums is this many rows of three registers, which leaves a few of the 32 or 16 free.
BLOCK_ROWS = 8 if WIDTH == 8 else 4
# Without a fused multiply-add the loops are correct, but no match for BLAS.
HAS_FMA = "+fma" in _FEATURES or _IS_ARM

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)


def aligned_zeros(n_rows: int, n_columns: int) -> Array:
    """No vector then straddles two cache lines."""
    cells = np.zeros(n_rows * n_columns + 8)
    first = -cells.ctypes.data // 8 % 8
    return cells[first : first + n_rows * n_columns].reshape(n_rows, n_columns)


def padded_zeros(n_rows: int, n_columns: int) -> Array:
    """The same, with each row padded to whole registers."""
    return aligned_zeros(n_rows, -(-n_columns // WIDTH) * WIDTH)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"vector{WIDTH}")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


_VECTOR = _Vector()


def _load(builder: Any, address: Any, kind: Any = _DOUBLES) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _at(builder: Any, address: Any, stride: Any, row: int, offset: int = 0) -> Any:
    return builder.add(builder.add(address, builder.mul(stride, _INDEX(row))), _INDEX(offset))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, WIDTH)(list(lanes)))


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_DOUBLES(ir.Undefined), value, _LANE(0))
    return _shuffle(builder, vector, vector, [0] * WIDTH)


def _operation(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of a builder and LLVM values callable from kernels."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        typers: list[Callable[..., Any]] = [  # Numba counts the parameters.
            lambda context, a: (signature, generate),
            lambda context, a, b: (signature, generate),
            lambda context, a, b, c: (signature, generate),
            lambda context, a, b, c, d: (signature, generate),
            lambda context, a, b, c, d, e: (signature, generate),
            lambda context, a, b, c, d, e, f: (signature, generate),
        ]
        return intrinsic(typers[len(signature.args) - 1])

    return define


_ADDRESS = types.int64
load = _operation(_VECTOR(_ADDRESS))(_load)
store = _operation(types.void(_ADDRESS, _VECTOR))(_store)
splat = _operation(_VECTOR(types.float64))(_splat)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    operation = _operation(_VECTOR(_VECTOR, _VECTOR))(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )

    @extending.overload(symbol)
    def for_vectors(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return operation(a, b)

        return implementation if a == b == _VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@_operation(_VECTOR(_ADDRESS))
def load_singles(builder: Any, address: Any) -> Any:
    return builder.fpext(_load(builder, address, ir.VectorType(ir.FloatType(), WIDTH)), _DOUBLES)


@_operation(types.float64(_VECTOR))
def total(builder: Any, vector: Any) -> Any:
    half = WIDTH
    while half := half // 2:
        swapped = _shuffle(builder, vector, vector, [lane ^ half for lane in range(WIDTH)])
        vector = builder.fadd(vector, swapped)
    return builder.extract_element(vector, _LANE(0))


@_operation(types.void(_ADDRESS))
def fetch(builder: Any, address: Any) -> None:
    """Ask for a cache line, which need not exist."""
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _LANE, _LANE, _LANE])
    hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    builder.call(hint, [pointer, _LANE(0), _LANE(3), _LANE(1)])  # Read, keep, data.


@_operation(types.void(_ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS))
def transpose_square(builder: Any, sources: Any, offset: Any, target: Any, stride: Any) -> None:
    """Write as rows of ``target`` the runs at ``offset`` from the addresses at ``sources``."""
    addresses = (_load(builder, _at(builder, sources, _INDEX(8), k), _INDEX) for k in range(WIDTH))
    runs = [_load(builder, builder.add(address, offset)) for address in addresses]
    half = WIDTH // 2
    zipped = [[side + k // 2 + k % 2 * WIDTH for k in range(WIDTH)] for side in (0, half)]
    for _ in range(WIDTH.bit_length() - 1):  # Each round moves one bit of the row to the column.
        pairs = zip(runs[:half], runs[half:], strict=True)
        runs = [_shuffle(builder, a, b, lanes) for a, b in pairs for lanes in zipped]
    for row, run in enumerate(runs):
        _store(builder, _at(builder, target, stride, row), run)


@_operation(types.void(*[_ADDRESS] * 6))
def convert_run(
    builder: Any, code: Any, source: Any, stride: Any, n_rows: Any, target: Any, step: Any
) -> None:
    """Copy a run of the type ``KERNEL_TYPES[code]`` as doubles that lie ``step`` bytes apart."""
    is_dense = builder.icmp_signed("==", step, _INDEX(8))
    for number, dtype in enumerate(KERNEL_TYPES):
        kind, widen = _conversion(builder, dtype)
        with builder.if_then(builder.icmp_signed("==", code, _INDEX(number))):
            is_packed = builder.and_(
                is_dense, builder.icmp_signed("==", stride, _INDEX(dtype.itemsize))
            )
            whole = builder.select(is_packed, builder.and_(n_rows, _INDEX(-WIDTH)), _INDEX(0))
            for low, high, lanes in ((_INDEX(0), whole, WIDTH), (whole, n_rows, 1)):
                narrow, wide = (
                    ir.VectorType(element, lanes) for element in (kind, ir.DoubleType())
                )
                with cgutils.for_range_slice(builder, low, high, _INDEX(lanes)) as (i, _):
                    values = _load(builder, builder.add(source, builder.mul(i, stride)), narrow)
                    _store(builder, builder.add(target, builder.mul(i, step)), widen(values, wide))


def _conversion(builder: Any, dtype: Any) -> tuple[Any, Callable[[Any, Any], Any]]:
    if dtype.kind != "f":
        widen = builder.sitofp if dtype.kind == "i" else builder.uitofp
        return ir.IntType(8 * dtype.itemsize), widen
    if dtype.itemsize == 4:
        return ir.FloatType(), builder.fpext
    return ir.DoubleType(), lambda values, _: values


def block_product(n_vectors: int, *, by_rows: bool = False) -> Callable[..., Any]:
    """Adds left' right, over some rows of a tile, to a block of sums that stays in registers.

    ``by_rows`` sets the block to left times those rows of right instead.
    """

    @_operation(types.void(*[_ADDRESS] * 5))
    def add(builder: Any, left: Any, right: Any, sums: Any, stride: Any, n_rows: Any) -> None:
        cells = [(i, 8 * WIDTH * v) for i in range(BLOCK_ROWS) for v in range(n_vectors)]
        held = {cell: cgutils.alloca_once_value(builder, _DOUBLES([0.0] * WIDTH)) for cell in cells}
        with cgutils.for_range(builder, n_rows) as loop:
            step = builder.mul(loop.index, stride)
            rights = {
                at: _load(builder, _at(builder, right, step, 1, at)) for _, at in cells[:n_vectors]
            }
            for i in range(BLOCK_ROWS):
                cell = _at(builder, left, step, 1, 8 * i)
                if by_rows:
                    cell = _at(builder, _at(builder, left, loop.index, 8), stride, i)
                factor = _splat(builder, _load(builder, cell, ir.DoubleType()))
                for at, vector in rights.items():
                    product = builder.fmul(factor, vector, flags=["contract"])
                    added = builder.fadd(builder.load(held[i, at]), product, flags=["contract"])
                    builder.store(added, held[i, at])
        for (i, at), place in held.items():
            address, found = _at(builder, sums, stride, i, at), builder.load(place)
            found = found if by_rows else builder.fadd(_load(builder, address), found)
            _store(builder, address, found)

    return add
