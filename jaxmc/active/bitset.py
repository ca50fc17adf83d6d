"""Sets of committee members as packed bits, so that counting votes is a population count."""

import jax
import jax.numpy as jnp


def pack_bits(bits: jax.Array) -> jax.Array:
    """Pack `[..., n]` booleans into `[..., ceil(n / 32)]` uint32 words."""
    padded = jnp.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 32)])
    words = padded.reshape(-1, 32).astype(jnp.uint32) << jnp.arange(32, dtype="uint32")[None]
    return words.sum(axis=-1, dtype=jnp.uint32).reshape(*bits.shape[:-1], -1)


def count_bits(words: jax.Array) -> jax.Array:
    """Return the number of set bits along the last axis."""
    return jax.lax.population_count(words).sum(axis=-1).astype(jnp.int32)
