"""What the operations in LLVM IR share. They use no instruction by name, so they compile for any CPU."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba.extending import intrinsic

from twindex.surrogate.lists import LANES

BYTE, INT, LONG, FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
INTS, FLOATS = ir.VectorType(INT, LANES), ir.VectorType(FLOAT, LANES)
BYTES = ir.VectorType(BYTE, 4 * LANES)
FUSE = ("contract",)


def operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def data_of(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The address of the first element of the contiguous array `arguments[place]`."""
    return context.make_array(signature.args[place])(context, builder, arguments[place]).data


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """The address of element `arguments[place + 1]` of the contiguous array `arguments[place]`."""
    return builder.gep(data_of(context, builder, signature, arguments, place), [arguments[place + 1]])


def load(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [LONG(offset)]), kind.as_pointer()), align=4)


def store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def splat(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, LANES)
    return builder.shuffle_vector(builder.insert_element(kind(None), value, INT(0)), kind(None), INTS(None))


def each(kind: Any, value: float) -> Any:
    return kind([value] * LANES)


def times_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)
