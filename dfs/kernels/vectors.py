from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PANEL_COLUMNS = 32
"""So many sums in float64 stay in the vector registers of any recent processor."""

inlined: Any = intrinsic


@inlined
def add_weighted_rows(
    typing: Any, sums: Any, at: Any, panel: Any, rows: Any, weights: Any, start: Any, stop: Any
) -> Any:
    """Add Σ weights[e]·panel[rows[e]] to `sums[at]`, for e from `start` up to `stop`.

    `sums` and `panel` are contiguous, in float64, and `PANEL_COLUMNS` wide.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result, matrix, row, weight = (
            context.make_array(signature.args[at])(context, builder, arguments[at]).data
            for at in (0, 2, 3, 4)
        )
        vector = ir.VectorType(ir.DoubleType(), PANEL_COLUMNS)
        own = builder.gep(builder.bitcast(result, vector.as_pointer()), [arguments[1]])
        total = cgutils.alloca_once_value(builder, builder.load(own, align=8))
        with cgutils.for_range(builder, arguments[6], start=arguments[5]) as loop:
            i, factor = (builder.load(builder.gep(it, [loop.index])) for it in (row, weight))
            i = context.cast(builder, i, rows.dtype, types.intp)
            line = builder.gep(builder.bitcast(matrix, vector.as_pointer()), [i])
            factors = _in_every_lane(builder, factor, vector)
            product = builder.fmul(factors, builder.load(line, align=8), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), own, align=8)

    return types.void(sums, types.intp, panel, rows, weights, types.intp, types.intp), generate


def _in_every_lane(builder: Any, value: Any, vector: Any) -> Any:
    one = builder.insert_element(vector(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, vector.count)(None))
