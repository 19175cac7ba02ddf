"""Helpers for writing LLVM IR by hand, where numba would not vectorise a loop or lacks an instruction.

An operation is a function that takes a typing context and its arguments' numba types. It returns a signature,
and a function `generate(context, builder, signature, arguments)` that emits the instructions. Kernels call it
like any other function. LLVM spreads a wide vector over as many registers as the CPU needs.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, cast

from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, SHORT, INT, LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT = ir.FloatType()

_FUSE = ("contract",)


def operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`. An argument that is a constant arrives as a literal type, so loops can unroll."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


def has_avx512(context: Any) -> bool:
    """Whether the CPU that is being compiled for has AVX-512, with its instructions for bytes."""
    return register_bytes(context) == 64


def register_bytes(context: Any) -> int:
    """The bytes that one instruction adds on the CPU being compiled for: 64 (AVX-512), 32 (AVX2), or 16."""
    return _register_bytes(*context.codegen().magic_tuple())


@cache
def _register_bytes(triple: str, cpu: str, features: str) -> int:
    # LLVM is asked, since a name in NUMBA_CPU_NAME implies features that numba does not list.
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    doubling = "define <64 x i8> @f(<64 x i8> %a) { %b = add <64 x i8> %a, %a ret <64 x i8> %b }"
    code = machine.emit_assembly(binding.parse_assembly(doubling))
    return 64 if re.search(r"vpaddb\s+%zmm", code) else 32 if re.search(r"vpaddb\s+%ymm", code) else 16


def array_of(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The array `arguments[place]`, as a structure with `data`, `shape` and `strides`."""
    return context.make_array(signature.args[place])(context, builder, arguments[place])


def data_of(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The address of the first element of the contiguous array `arguments[place]`."""
    return array_of(context, builder, signature, arguments, place).data


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The address of element `arguments[place + 1]` of the contiguous array `arguments[place]`."""
    return builder.gep(data_of(context, builder, signature, arguments, place), [arguments[place + 1]])


def load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    """Read a value of the IR type `kind`, `offset` elements past an address that is aligned to 4 bytes."""
    return builder.load(builder.bitcast(builder.gep(address, [LONG(offset)]), kind.as_pointer()), align=4)


def store(builder: Any, value: Any, address: Any) -> None:
    """Write a value of any IR type to an address that is aligned to 4 bytes."""
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def splat(builder: Any, kind: Any, value: Any) -> Any:
    """A vector of type `kind` with a run-time value in every lane."""
    first = builder.insert_element(kind(None), value, INT(0))
    return builder.shuffle_vector(first, kind(None), ir.VectorType(INT, kind.count)(None))


def each(kind: Any, value: float) -> Any:
    """A vector of type `kind` with a constant in every lane."""
    return kind([value] * kind.count)


def pick(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    """A vector of those lanes of `vector`, which may repeat."""
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT, len(chosen))(chosen))


def fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any], lanes: int) -> Any:
    """Combine the two halves of a vector again and again, until it has only so many `lanes`."""
    while (half := vector.type.count // 2) >= lanes:
        vector = combine(pick(builder, vector, range(half)), pick(builder, vector, range(half, 2 * half)))
    return vector


def times_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused into one instruction where the CPU has it."""
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


def join(builder: Any, parts: Sequence[Any]) -> Any:
    """One vector of the lanes of several of the same type, whose number is a power of two."""
    while len(parts) > 1:
        lanes = ir.VectorType(INT, 2 * parts[0].type.count)(list(range(2 * parts[0].type.count)))
        parts = [builder.shuffle_vector(a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def paired_products(context: Any, builder: Any, a: Any, b: Any) -> Any:
    """From two vectors of 32 or more int16, half as many int32: a[0] * b[0] + a[1] * b[1], and so on."""
    count = a.type.count
    if register_bytes(context) > 16:
        wide = has_avx512(context)
        name, step = ("llvm.x86.avx512.pmaddw.d.512", 32) if wide else ("llvm.x86.avx2.pmadd.wd", 16)
        spans, kind = [range(at, at + step) for at in range(0, count, step)], ir.VectorType(INT, step // 2)
        parts = [call(builder, name, kind, [pick(builder, each, span) for each in (a, b)]) for span in spans]
        return join(builder, parts)
    products = builder.mul(*(builder.sext(each, ir.VectorType(INT, count)) for each in (a, b)))
    return builder.add(*(pick(builder, products, range(first, count, 2)) for first in range(2)))


def call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    """Call one of LLVM's built-in functions, such as `llvm.ctpop.v4i64`. `result` is the IR type it gives."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
