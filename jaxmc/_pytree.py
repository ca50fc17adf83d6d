"""The one way to declare a pytree: a frozen dataclass whose fields are traced or static."""

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any, dataclass_transform

import jax


def static_field(**options: Any) -> Any:
    """Declare a field that is part of the compilation key. `options` go to `dataclasses.field`."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static_field, dataclasses.field))
def pytree_dataclass[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Unlike with `jax.tree_util.register_dataclass`, unflattening does not call `__init__`, so a
    class may define one that validates and converts its arguments, and ends with `init_fields`.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
    static_names = [field.name for field in fields if field.metadata.get("static")]
    traced_names = [field.name for field in fields if field.name not in static_names]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced_names]

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        children = [getattr(self, name) for name in traced_names]
        return children, tuple(getattr(self, name) for name in static_names)

    def flatten_with_keys(self: T) -> tuple[Iterable[Any], tuple[Any, ...]]:
        children, static_values = flatten(self)
        return list(zip(keys, children, strict=True)), static_values

    def unflatten(static_values: tuple[Any, ...], children: Iterable[Any]) -> T:
        self = object.__new__(cls)
        vars(self).update(
            zip(static_names + traced_names, [*static_values, *children], strict=True)
        )
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def init_fields(instance: Any, **values: Any) -> None:
    """Assign fields of a frozen `instance`. Call it only from `__init__` or `__post_init__`."""
    vars(instance).update(values)


def replace_fields[T](instance: T, **changes: Any) -> T:
    """Return a copy of `instance` with `changes`, without calling `__init__`."""
    if unknown := changes.keys() - vars(instance).keys():
        raise TypeError(f"{type(instance).__name__} has no field {sorted(unknown)}.")
    result = copy.copy(instance)
    vars(result).update(changes)
    return result
