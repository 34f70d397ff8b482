# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Facts about update rules, such as their state, that are needed before compiling."""

import math
from collections.abc import Mapping

from dtopt.ir.rule import COLUMNS, LIKE_MUON, NUMBER, ROWS, WHOLE, Extents, Rule

from .specs import ParamSpec, Shape, Shapes

NS_COEFFICIENTS: dict[str, list[tuple[float, float, float]]] = {
    "simple": [(3.4445, -4.7750, 2.0315)],
    "quintic": [
        (4.0848, -6.8946, 2.9270),
        (3.9505, -6.3029, 2.6377),
        (3.7418, -5.5913, 2.3037),
        (2.8769, -3.1427, 1.2046),
        (2.8366, -3.0525, 1.2012),
    ],
    "polar_express": [
        (8.2051, -22.9019, 16.4607),
        (4.0664, -2.8612, 0.5184),
        (3.9096, -2.8234, 0.5250),
        (3.2856, -2.4153, 0.4853),
        (2.2779, -1.6198, 0.3985),
        (1.8726, -1.2307, 0.3585),
        (1.8564, -1.2132, 0.3568),
        (1.8750, -1.2500, 0.3750),
    ],
}
"""The Newton-Schulz tables that dtopt.muon knows by name."""


def reads_step(rule: str | Rule) -> bool:
    counting = ("adamw", "lamb", "adafactor")
    return rule.reads_step if isinstance(rule, Rule) else rule in counting


def states_of(rule: str | Rule, attributes: Mapping[str, object]) -> dict[str, Extents]:
    """`attributes` are those of the library's op."""
    if isinstance(rule, Rule):
        return dict(rule.states)
    if rule == "adafactor" and attributes["factored"]:
        return {"row_var": ROWS, "col_var": COLUMNS}
    if rule == "normuon":
        outputs = COLUMNS if attributes["input_major"] else ROWS
        return {"momentum_buffer": WHOLE, "neuron_variance": outputs}
    moments = ["exp_avg", "exp_avg_sq"]
    names = {
        "sgd": ["momentum_buffer"] if attributes.get("momentum") else [],
        "adamw": moments + ["max_exp_avg_sq"] * bool(attributes.get("amsgrad")),
        "lion": ["exp_avg"],
        "lamb": moments,
        "adafactor": ["variance"],
        "muon": ["momentum_buffer"],
    }
    return dict.fromkeys(names[rule], WHOLE)


def takes_for_stack(rule: object, given: bool | None, *, is_filter: bool) -> bool:
    """`given` is the group's key. Muon follows Paddle's, which knows no 3D filters."""
    return bool(rule in LIKE_MUON or not is_filter if given is None else given)


def matrix_of(layer: Shape) -> tuple[int, int]:
    """Dimension 0 by the rest."""
    rows, *rest = layer or (1,)
    return rows, math.prod(rest)


def blocks_of(param: ParamSpec) -> list[tuple[int, int]]:
    """The matrices of one layer. The compiler refuses a split that does not fill it."""
    rows, columns = matrix_of(param.layer_shape)
    if not param.split:
        return [(rows, columns)]
    repeats = (columns if param.split_dim else rows) // max(sum(param.split), 1) or 1
    lengths = (
        [length * repeats for length in param.split]
        if param.split_join
        else list(param.split) * repeats
    )
    return [(rows, n) if param.split_dim else (n, columns) for n in lengths]


def is_divided(states: Mapping[str, Extents], key: str) -> bool:
    """Whether a state has the weight's shape, and so is sharded as that is."""
    return key == "master" or states.get(key) == WHOLE


def shapes_in_shard(
    states: Mapping[str, Extents], shapes: Shapes, param: ParamSpec, shard: Shape
) -> dict[str, Shape]:
    """Of other state, each holder has all that belongs to its layers."""
    layers = len(param.layers)
    return {
        key: shard if is_divided(states, key) else shard[:layers] + shape[layers:]
        for key, shape in shapes.items()
    }


def state_shapes(states: Mapping[str, Extents], param: ParamSpec) -> dict[str, Shape]:
    """As a checkpoint has them; see docs/rules.md."""
    if all(extents == WHOLE for extents in states.values()):
        return dict.fromkeys(states, param.shape)
    blocks = blocks_of(param) if all(matrix_of(param.layer_shape)) else []
    layers, suffix = param.layers, ""
    if param.split and len(blocks) > 1:
        side = "columns" if param.split_dim else "rows"
        pattern = ",".join(map(str, param.split))
        suffix = f"[{side} {pattern}{' joined' * param.split_join}]"
    shapes = {}
    for name, extents in states.items():
        sizes = [
            tuple({"rows": rows, "columns": columns, "1": 1}[e] for e in extents)
            for rows, columns in blocks
        ]
        if extents == WHOLE:
            shapes[name] = param.shape
        elif len(sizes) == 1:
            shapes[name] = layers + (() if extents == NUMBER else sizes[0])
        else:
            shapes[name + suffix] = (*layers, sum(map(math.prod, sizes)))
    return shapes
