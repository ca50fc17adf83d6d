"""The labelled instances, in arrays of fixed shape."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields
from jaxmc._validation import (
    as_count,
    as_floats,
    as_instances,
    as_labels,
    as_masked_labels,
    is_traced,
)

MAX_LABELS = 10_000


def round_up_capacity(slot_count: int) -> int:
    """Round up to a power of two, at least 32, because each new capacity recompiles."""
    as_count("the number of labels plus horizon", slot_count, maximum=MAX_LABELS)
    return min(max(32, 2 ** (slot_count - 1).bit_length()), MAX_LABELS)


@pytree_dataclass
class Labelled:
    """Labelled instances. A slot whose label is 0 is free, so the set can grow under `jit`.

    Args:
        instances: `[slots, dim]`.
        labels: One of the family's classes, such as +1 or -1, or 0 for a free slot, `[slots]`.
            Labels of only 0 and 1 are refused unless `mask` is given.
        indices: Each instance's row in the pool, or -1, `[slots]`. Where it is -1, the first pool
            row equal to the instance counts as labelled.
        mask: Which slots are labelled, `[slots]`. With it, two classes may also be 0 and 1.
    """

    instances: jax.Array  # [slots, dim]
    labels: jax.Array  # [slots]
    indices: jax.Array  # [slots]

    def __init__(
        self, instances: Any, labels: Any, indices: Any = None, *, mask: Any = None
    ) -> None:
        instances = as_instances("instances", instances)
        slot_count = len(instances)
        labels = as_masked_labels("labels", labels, slot_count, mask)
        indices = jnp.asarray(np.full(slot_count, -1) if indices is None else indices, jnp.int32)
        if indices.shape != (slot_count,):
            raise ValueError(f"indices must have shape ({slot_count},); got {indices.shape}")
        init_fields(self, instances=instances, labels=labels, indices=indices)

    @classmethod
    def empty(cls, dim: int, slots: int = 0) -> Self:
        """Return a set of `slots` free slots, for instances of shape `[dim]`."""
        slots = as_count("slots", slots, minimum=0)
        return cls(np.zeros((slots, dim)), np.zeros(slots))

    @property
    def slots(self) -> int:
        """The capacity: the number of labelled and free slots."""
        return self.labels.shape[-1]

    @property
    def mask(self) -> jax.Array:
        """Which slots hold a label, `[slots]`."""
        return self.labels != 0

    @property
    def count(self) -> jax.Array:
        """The number of slots that hold a label."""
        return jnp.sum(self.mask, axis=-1, dtype=jnp.int32)

    def append(self, instance: Any, label: Any, index: Any = -1) -> "Labelled":
        """Return a copy with one more slot, which holds `instance`, `label` and `index`."""
        return self.padded(1).put(self.slots, instance, label, index)

    def put(self, slot: Any, instance: Any, label: Any, index: Any = -1) -> "Labelled":
        """Return a copy of the same shape, with `instance`, `label` and `index` in `slot`."""
        if not is_traced(slot) and not -self.slots <= slot < self.slots:
            raise IndexError(f"slot={slot} is out of range for {self.slots} slots. Use append.")
        if not is_traced(label) and np.ndim(label) == 0 and label == 0:
            raise ValueError("label=0 means unlabelled. Give two classes as -1 and +1.")
        label = as_labels("label", [label], 1)[0]
        return replace_fields(
            self,
            instances=self.instances.at[slot].set(as_floats("instance", instance)),
            labels=self.labels.at[slot].set(jnp.where(label == 0, jnp.nan, label)),
            indices=self.indices.at[slot].set(index),
        )

    def extended(self, instances: jax.Array, labels: jax.Array) -> "Labelled":
        """Return a copy whose free slots hold `instances` and `labels`. Any excess is dropped."""
        is_free = self.labels == 0
        source_rows = jnp.cumsum(is_free) - 1
        is_new = is_free & (source_rows < len(labels))
        return replace_fields(
            self,
            instances=jnp.where(is_new[:, None], instances[source_rows], self.instances),
            labels=jnp.where(is_new, labels[source_rows], self.labels),
        )

    def padded(self, slots: int) -> "Labelled":
        """Return a copy with `slots` more free slots."""
        padding = Labelled.empty(self.instances.shape[1], slots)
        xp: Any = jnp if is_traced(self) else np  # NumPy compiles nothing
        return jax.tree.map(lambda *parts: jnp.asarray(xp.concatenate(parts)), self, padding)
