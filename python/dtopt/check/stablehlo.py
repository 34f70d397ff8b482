# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Brings StableHLO as JAX prints it into the generic form, with JAX's own parser."""

import re

from dtopt.inputs import InputError

# In the generic form each op's name is in quotes.
_CUSTOM_FORM = re.compile(
    r"^[ \t]*(?:%[^=\n]*= )?(?:stablehlo|sdy|chlo|mhlo)\.\w+(?![\w.]* *=)", re.M
)
XLA_TEXT = b"HloModule "
# Bytecode names its producer after the magic number and the version.
_SERIALIZED = re.compile(rb"ML\xefR.StableHLO_v", re.S)


def refuse_other_forms(data: bytes, path: str) -> None:
    if data.startswith(XLA_TEXT):
        raise InputError(
            "this is XLA's HLO; save the StableHLO before compiling, which is "
            "lowered.as_text()",
            path,
        )
    if _SERIALIZED.match(data):
        raise InputError(
            "this is serialized StableHLO; save the text, exported.mlir_module()", path
        )


def to_generic_form(text: str, path: str, name: str) -> str:
    """Ops without a location get their place in `text`, under the file name `name`."""
    custom = _CUSTOM_FORM.search(text)
    if not custom:
        return text
    try:
        from jax.interpreters.mlir import make_ir_context
        from jaxlib.mlir import ir
    except ImportError:
        raise InputError(
            "reading this form of StableHLO needs JAX; install it, or write the module "
            "with lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)",
            path,
            text.count("\n", 0, custom.start()) + 1,
        ) from None
    with make_ir_context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Operation.parse(text, source_name=name)
        except ir.MLIRError as problem:
            first = problem.error_diagnostics[0]
            place = re.findall(r":(\d+):(\d+)", str(first.location)) or [(0, 0)]
            raise InputError(first.message, path, *map(int, place[0])) from None
        return str(module.get_asm(print_generic_op_form=True, enable_debug_info=True))
