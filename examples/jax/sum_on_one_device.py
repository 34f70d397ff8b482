"""Prints the StableHLO of a shard_map program that hangs, for `dtopt check`."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P


def log_loss(loss: jax.Array) -> jax.Array:
    """Only the first device asks for the sum, so the others never bring their part."""
    is_first = lax.axis_index("data") == 0
    return lax.cond(is_first, lambda own: lax.psum(own, "data"), lambda own: own, loss)


mesh = AbstractMesh((4,), ("data",))
step = jax.shard_map(
    log_loss, mesh=mesh, in_specs=P("data"), out_specs=P("data"), check_vma=False
)
traced = jax.jit(step).trace(jax.ShapeDtypeStruct((4,), jnp.float32))
print(traced.lower(lowering_platforms=("cpu",)).as_text(debug_info=True))
