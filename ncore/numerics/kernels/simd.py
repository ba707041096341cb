"""A short float32 SIMD vector type for numba kernels.

numba keeps an accumulator row in memory, because it cannot rule out aliasing between arrays. A FloatVector
stays in registers on any processor that LLVM supports. Offsets count elements, not bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

SIMD_WIDTH = 8  # floats per register; LLVM spills longer vectors whose length is not a power of 2
_INT = ir.IntType(32)
_REGISTER = ir.VectorType(ir.FloatType(), SIMD_WIDTH)


class FloatVector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"FloatVector({width})")

    @property
    def registers(self) -> Any:
        return ir.ArrayType(_REGISTER, self.width // _REGISTER.count)

    def pack_registers(self, builder: Any, build_register: Callable[[int], Any]) -> Any:
        return cgutils.pack_array(builder, [build_register(index) for index in range(self.registers.count)])


@register_model(FloatVector)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: FloatVector) -> None:
        super().__init__(manager, vector, vector.registers)


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """Return a pointer to `array[offset]`, given as an intrinsic's first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


@intrinsic(prefer_literal=True)
def make_zero_vector(typing: Any, width: Any) -> Any:
    vector = FloatVector(width.literal_value)
    return vector(width), lambda *_: ir.Constant(vector.registers, None)


@intrinsic(prefer_literal=True)
def load_vector(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = FloatVector(width.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments, _REGISTER)
        return vector.pack_registers(
            builder, lambda index: builder.load(builder.gep(address, [_INT(index)]), align=4)
        )

    return vector(array, offset, width), emit_code


@intrinsic
def store_vector(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _get_address(context, builder, signature, arguments, _REGISTER)
        for index, register in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            builder.store(register, builder.gep(address, [_INT(index)]), align=4)

    return types.void(array, offset, vector), emit_code


@intrinsic
def multiply_add(typing: Any, factor: Any, vector: Any, total: Any) -> Any:
    """Return factor × vector + total. `factor` is a scalar, or a vector of the same width."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(factor, FloatVector):
            factors = cgutils.unpack_tuple(builder, arguments[0])
        else:
            scalar = context.cast(builder, arguments[0], factor, types.float32)
            empty, broadcast_mask = ir.Constant(_REGISTER, None), ir.VectorType(_INT, _REGISTER.count)
            first = builder.insert_element(empty, scalar, _INT(0))
            factors = [builder.shuffle_vector(first, empty, broadcast_mask(None))] * vector.registers.count

        def build_register(index: int) -> Any:
            product = builder.fmul(
                factors[index], builder.extract_value(arguments[1], index), flags=["contract"]
            )
            return builder.fadd(product, builder.extract_value(arguments[2], index), flags=["contract"])

        return vector.pack_registers(builder, build_register)

    return vector(factor, vector, total), emit_code


@intrinsic
def prefetch_element(typing: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line that holds `array[offset]`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _get_address(context, builder, signature, arguments, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, offset), emit_code
