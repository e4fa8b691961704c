"""The things that kernels need and Numba cannot express, written in LLVM's portable code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

EDGES_AHEAD = 16
READ, KEEP_CLOSE, DATA = 0, 3, 1
CACHE_LINE, LINES = 64, 3

QUERIES_AT_ONCE = 6
# Numba's cache is keyed by these same features, so cached code has panels of the right width.
CHOSEN_FEATURES = getattr(config, "CPU_FEATURES", None)
FEATURES = get_host_cpu_features() if CHOSEN_FEATURES is None else CHOSEN_FEATURES
PANEL_BYTES = 128 if "+avx512f" in FEATURES else 64
"""Two vector registers. The sums of six queries with a panel then stay in twelve of them."""

PANEL_COLUMNS = 32
"""So many sums in float64 stay in the vector registers of any recent processor."""

inlined: Any = intrinsic
lowest_bit: Any = trailing_zeros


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


@inlined
def near_in_panel(
    typing: Any, queries: Any, rows: Any, panels: Any, panel: Any, limits: Any, out: Any
) -> Any:
    """Set `out[i]` to ‖t‖² − 2·queries[rows[i]]·t, for each point t of `panels[panel]`.

    Return, for each i, the bits of those t for which that is at most `limits[i]`. A panel has each
    t as a column, with ‖t‖² below it. All arrays are contiguous, and all floats of one type.
    """
    lanes = 8 * PANEL_BYTES // queries.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        query, row, packed, limit, result = (
            context.make_array(signature.args[at])(context, builder, arguments[at])
            for at in (0, 1, 2, 4, 5)
        )
        vector = ir.VectorType(context.get_value_type(queries.dtype), lanes)
        width, number = builder.extract_value(query.shape, 1), cgutils.intp_t

        def item(array: Any, place: Any) -> Any:
            return builder.load(builder.gep(array.data, [place]))

        def line(array: Any, place: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [place])

        places = [number(i) for i in range(QUERIES_AT_ONCE)]
        starts = [builder.mul(item(row, i), width) for i in places]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in places]
        top = builder.mul(arguments[3], builder.add(width, number(1)))
        with cgutils.for_range(builder, width) as loop:
            values = builder.load(line(packed, builder.add(top, loop.index)), align=1)
            for start, total in zip(starts, sums, strict=True):
                factor = _in_every_lane(
                    builder, item(query, builder.add(start, loop.index)), vector
                )
                product = builder.fmul(factor, values, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        norms, masks = builder.load(line(packed, builder.add(top, width)), align=1), []
        for i, total in zip(places, map(builder.load, sums), strict=True):
            costs = builder.fsub(norms, builder.fadd(total, total))
            builder.store(costs, line(result, i), align=1)
            near = builder.fcmp_ordered(
                "<=", costs, _in_every_lane(builder, item(limit, i), vector)
            )
            masks.append(builder.zext(builder.bitcast(near, ir.IntType(lanes)), number))
        return context.make_tuple(builder, signature.return_type, masks)

    masks = types.UniTuple(types.intp, QUERIES_AT_ONCE)
    return masks(queries, rows, panels, types.intp, limits, out), generate


@inlined
def add_weighted_rows(
    typing: Any, sums: Any, at: Any, panel: Any, rows: Any, weights: Any, start: Any, stop: Any
) -> Any:
    """Add Σ weights[e]·panel[rows[e]] to `sums[at]`, for e from `start` up to `stop`.

    All arrays are contiguous. `sums` and `panel` are in float64, and `PANEL_COLUMNS` wide.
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
