"""A hint to the processor, for kernels that would otherwise wait on memory at each step."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dfs.kernels.block import Decorator

EDGES_AHEAD = 16
READ, KEEP_CLOSE, DATA = 0, 3, 1
CACHE_LINE, LINES = 64, 3


inlined: Decorator = intrinsic


@inlined
def prefetch_row(typing: Any, array: Any, row: Any) -> Any:
    """Start to load the first bytes of a row, inside a kernel. No address makes this fail."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        parts = context.make_array(array)(context, builder, arguments[0])
        start = builder.mul(arguments[1], builder.extract_value(parts.strides, 0))
        data = builder.bitcast(parts.data, ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (READ, KEEP_CLOSE, DATA)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (data, *flags)])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [data.type], kind)
        for line in range(LINES if array.ndim > 1 else 1):
            offset = builder.add(start, start.type(line * CACHE_LINE))
            builder.call(hint, [builder.gep(data, [offset]), *flags])

    return types.void(array, types.intp), generate
