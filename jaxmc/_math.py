"""Array operations whose precision or cost differs from JAX's default."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return `a @ b` in full precision. TF32, NVIDIA's default, is too coarse for constraints."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def normalize(vectors: jax.Array) -> jax.Array:
    """Scale the last axis to unit norm. A zero vector stays zero."""
    squared_norms = jnp.vecdot(vectors, vectors, precision=jax.lax.Precision.HIGHEST)[..., None]
    return vectors * jax.lax.rsqrt(jnp.where(squared_norms == 0, 1, squared_norms))


def take_in_bounds(array: jax.Array, index: ArrayLike) -> jax.Array:
    """Return `array[index]` with no bounds check. `index` must be in `0..len(array) - 1`."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
