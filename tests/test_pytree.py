import dataclasses

import jax
import jax.numpy as jnp
import pytest

from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields, static_field


@pytree_dataclass
class Repeated:
    value: jax.Array
    count: int = static_field()

    def __init__(self, text, count):
        init_fields(self, value=jnp.asarray(float(text)), count=count)


def test_jit_traces_array_fields_and_keeps_static_fields_without_calling_init():
    result = jax.jit(lambda x: replace_fields(x, value=jnp.full(x.count, x.value)))(
        Repeated("2", 3)
    )
    assert (result.value.tolist(), result.count) == ([2, 2, 2], 3)
    assert [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(result)] == [
        ".value"
    ]


def test_fields_cannot_be_assigned_or_invented():
    original = Repeated("2", 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        original.count = 4
    with pytest.raises(TypeError, match="size"):
        replace_fields(original, size=4)
    assert (replace_fields(original, count=4).count, original.count) == (4, 3)
