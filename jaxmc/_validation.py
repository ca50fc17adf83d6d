"""Validation and conversion of arguments, which may be concrete or traced."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def is_traced(*values: Any) -> bool:
    """Whether any leaf of `values` is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_pandas(data: Any) -> bool:
    """Whether `data` is a DataFrame or a Series, without importing pandas."""
    return hasattr(data, "iloc")


def as_count(name: str, value: Any, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    """Validate a static integer argument, such as one that determines a shape."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python int, and under jit a static one; got {value!r}")
    count = int(value)
    if not minimum <= count <= maximum:
        bound = f"at least {minimum}" if count < minimum else f"at most {maximum:,}"
        raise ValueError(f"{name} must be {bound}; got {count:,}")
    return count


def as_non_negative(name: str, value: ArrayLike) -> ArrayLike:
    """Validate the shape of a scalar argument, and its value unless it is traced."""
    if jnp.ndim(value) != 0:
        raise ValueError(f"{name} must be a scalar; got shape {jnp.shape(value)}. Sweep with vmap.")
    if not is_traced(value) and not 0 <= np.asarray(value) < np.inf:
        raise ValueError(f"{name} must be finite and not negative; got {value}")
    return value


def is_non_negative(value: ArrayLike) -> jax.Array:
    """The run-time check of `as_non_negative`, for a traced `value`."""
    return jnp.isfinite(value) & jnp.greater_equal(value, 0)


def may_be_positive(value: ArrayLike) -> bool:
    """False only for a concrete zero, for which the caller can skip a computation."""
    return is_traced(value) or bool(np.asarray(value) > 0)


def as_floats(name: str, values: Any) -> jax.Array:
    """Convert to a float array. NumPy converts host data, since JAX would wrap a large int64."""
    if is_traced(values) or isinstance(values, jax.Array):
        return jnp.asarray(values, float)
    try:
        return jnp.asarray(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a dense array of numbers: {error}") from None


def as_instances(name: str, values: Any) -> jax.Array:
    """Convert to a `[rows, dim]` float array."""
    instances = as_floats(name, values)
    if instances.ndim != 2:
        raise ValueError(f"{name} must have shape [rows, dim]; got {instances.shape}")
    return instances


def as_labels(name: str, values: Any, row_count: int) -> jax.Array:
    """Convert to a `[row_count]` float array. The values are validated at run time."""
    labels = as_floats(name, values)
    if labels.shape != (row_count,):
        raise ValueError(f"{name} must have shape ({row_count},), one per row; got {labels.shape}")
    if (jnp if is_traced(values) else np).asarray(values).dtype == bool:
        raise TypeError(f"{name} must be +1 or -1, not booleans: False would mean unknown")
    return labels


def as_masked_labels(name: str, values: Any, row_count: int, mask: Any) -> jax.Array:
    """Return `[row_count]` float labels in which 0 means unlabelled, and nothing else.

    Without `mask`, labels of only 0 and 1 raise a `ValueError`, since 0 may be meant as a class.
    With it, such labels become -1 and +1. Labels that are invalid at run time become NaN.
    """
    xp = jnp if is_traced(values, mask) else np
    if mask is None:
        labels = as_labels(name, values, row_count)
        is_ambiguous = is_zero_one(labels if xp is jnp else np.asarray(values, float))
        if xp is jnp:
            return jnp.where(is_ambiguous, jnp.nan, labels)
        if is_ambiguous:
            raise ValueError(
                f"{name} holds only 0 and 1, and 0 means unlabelled. If 0 is a class, pass "
                f"mask=np.ones({row_count}, bool). If it is not, pass mask=({name} != 0)."
            )
        return labels
    labels, mask = xp.asarray(values, float), xp.asarray(mask)
    if labels.shape != (row_count,) or mask.shape != (row_count,) or mask.dtype != bool:
        raise ValueError(
            f"{name} and mask must have shape ({row_count},), and mask must be boolean; "
            f"got {labels.shape} and {mask.dtype} {mask.shape}."
        )
    is_binary = (~mask | (labels == 0) | (labels == 1)).all()
    labels = xp.where(labels == 0, xp.where(is_binary, -1.0, xp.nan), labels)
    return jnp.asarray(xp.where(mask, labels, 0.0), float)


def is_zero_one(labels: Any) -> Any:
    """Whether `labels` holds both 0 and 1, and no other value."""
    is_zero, is_one = labels == 0, labels == 1
    return (is_zero | is_one).all() & is_zero.any() & is_one.any()
