"""The modules that are timed. Their rules have PyTorch's defaults."""

from dtopt.models import llama3_8b

from .tensors import ON_ALL_RANKS, tensor_type

MUON_LAYERS = 3
SHRINKING = 256


def shapes() -> dict[str, list[list[int]]]:
    """By module. For AdamW one layer is 3.5 GB, far beyond any cache."""
    layer = [
        list(tensor.shape)
        for tensor in llama3_8b()
        if tensor.suits_muon and tensor.name.startswith("layers.0.")
    ]
    full = {"adamw": layer, "muon": layer * MUON_LAYERS}
    return full | {
        f"{rule}-small": [[extent // SHRINKING for extent in shape] for shape in own]
        for rule, own in full.items()
    }


def module(name: str) -> str:
    """Program "main" hands its gradients on, and so neither zeroes nor loses them."""
    params = "\n".join(
        f"dtopt.param @w{index} : {tensor_type(shape, 'f32')} {{optimizer = @rule}}"
        for index, shape in enumerate(shapes()[name])
    )
    return f"""dtopt.mesh [dp = 1]
dtopt.{name.removesuffix("-small")} @rule
{params}
func.func @sync() attributes
    {{{ON_ALL_RANKS}, dtopt.program = "sync", dtopt.grads_out = "synced"}} {{
  dtopt.sync_grads
  return
}}
func.func @step(%lr: f32 {{dtopt.uniform = "lr"}}) attributes
    {{{ON_ALL_RANKS}, dtopt.grads_in = "synced", dtopt.grads_out = "synced"}} {{
  dtopt.step @rule lr %lr : f32
  return
}}
"""
