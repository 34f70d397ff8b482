# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Update rules that users write in PyTorch.

`tracing` records the function as a graph of ATen ops. `translation` turns that into a
dtopt.rule, by `elementwise` and `operations`, while `layout` tells rows from columns.
`writer` prints the IR. `variants` does all that for one shape.
"""

from .iteration import orthogonalize
from .traced_rule import REQUIRED, TracedRule, rule

__all__ = ["REQUIRED", "TracedRule", "orthogonalize", "rule"]
