# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Writes the ops that turn a stage's largest logits into its factors for QK-clip."""

from collections.abc import Sequence

from dtopt import Function, Symbol, TensorType, Value, syntax
from dtopt.importer.attention import Attention, Layout


def logits_shape(layers: Sequence[Attention]) -> tuple[int, int]:
    return len(layers), max(layer.heads for layer in layers)


def write_qk_clip(
    entry: Function,
    layers: Sequence[Attention],
    replicas: Symbol | None,
    threshold: float,
) -> None:
    """Adds the logits to the entry's arguments."""
    narrow = TensorType(logits_shape(layers), "f32")
    wide = TensorType(narrow.shape, "f64")
    given = entry.argument(narrow)
    # An overflow says nothing of how far to scale, and must not hide other replicas.
    is_finite = entry.op(
        f"math.isfinite {given} : {narrow}", TensorType(narrow.shape, "i1")
    )
    zero = _dense(entry, 0.0, narrow)
    logits = entry.op(
        f"arith.select {is_finite}, {given}, {zero} : {is_finite.type}, {narrow}",
        narrow,
    )
    if replicas:
        logits = entry.all_reduce(logits, replicas, "max", label="largest logits")
    logits = entry.op(f"arith.extf {logits} : {narrow} to {wide}", wide)
    limit = _dense(entry, float(threshold), wide)
    bound = entry.op(f"arith.maximumf {logits}, {limit} : {wide}", wide)
    gains = entry.op(f"arith.divf {limit}, {bound} : {wide}", wide)

    # One loop serves all the layers that are laid out alike.
    layouts = dict.fromkeys(t.layout for layer in layers for t in layer.targets)
    tables = {layout: _spread(entry, gains, len(layers), layout) for layout in layouts}
    for row, layer in enumerate(layers):
        factors: dict[Layout, Value] = {}
        for decision, layout in layer.targets:
            if layout not in factors:
                table, own = tables[layout], TensorType([layout.blocks], "f64")
                factors[layout] = entry.op(
                    f"tensor.extract_slice {table}[{row}, 0] [1, {layout.blocks}] "
                    f"[1, 1] : {table.type} to {own}",
                    own,
                )
            entry.rescale(decision.tensor.name, factors[layout])


def _dense(entry: Function, values: object, type: TensorType) -> Value:
    return entry.op(f"arith.constant dense<{syntax.attribute(values)}> : {type}", type)


def _spread(entry: Function, gains: Value, rows: int, layout: Layout) -> Value:
    """Each layer's and block's factor. On CUDA, powf would need libdevice."""
    heads, powers = zip(*layout.each_block(), strict=True)
    numbers = TensorType([layout.blocks], "i32")
    head_of = _dense(entry, heads, numbers)
    halves_of = _dense(entry, [round(2 * power) for power in powers], numbers)
    table = TensorType([rows, layout.blocks], "f64")
    return entry.op(
        f"""tensor.generate {{
  ^bb0(%layer: index, %block: index):
    %number = tensor.extract {head_of}[%block] : {numbers}
    %head = arith.index_cast %number : i32 to index
    %gain = tensor.extract {gains}[%layer, %head] : {gains.type}
    %root = math.sqrt %gain : f64
    %halves = tensor.extract {halves_of}[%block] : {numbers}
    %half = arith.constant 1 : i32
    %is_whole = arith.cmpi sgt, %halves, %half : i32
    %is_kept = arith.cmpi slt, %halves, %half : i32
    %one = arith.constant 1.0 : f64
    %scaled = arith.select %is_whole, %gain, %root : f64
    %factor = arith.select %is_kept, %one, %scaled : f64
    tensor.yield %factor : f64
  }} : {table}""",
        table,
    )
