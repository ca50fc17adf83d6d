"""Validation of a sweep's seeds and settings, and the product of the settings."""

import itertools
import json
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmc._validation import as_count

GridPoint = dict[str, Any]  # one value for each setting, as the table shows it
MAX_ROWS = 10**8
_MAX_POINTS = 10**6
_PRECISION_ADVICE = "Rescale or shift the setting, name it in static=, or enable jax_enable_x64."


class Grid:
    """The Cartesian product of the settings' values, with the last setting varying fastest.

    Attributes:
        points: Every combination. A labeled object is represented by its label.
        names: The names of all settings.
        static_names: Those that are not traced. Points that agree on them form a group.
        traced_names: The others.
    """

    def __init__(self, grid: Mapping[str, Any] | None, static: str | Iterable[str]) -> None:
        grid = {} if grid is None else grid
        if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
            raise TypeError(f"grid must map each setting's name to its values; got {grid!r}")
        if "seed" in grid:
            raise ValueError('A setting cannot be named "seed". Give the seeds as seeds=.')
        declared_names = {static} if isinstance(static, str) else set(static)
        if unknown := declared_names - grid.keys():
            raise ValueError(f"static names {sorted(unknown)}, but the grid has {list(grid)}.")

        values = {name: _normalize_values(name, raw_values) for name, raw_values in grid.items()}
        self.static_names = sorted(
            declared_names | {n for n in grid if not all(map(_is_number, values[n]))}
        )
        self.traced_names = [name for name in grid if name not in self.static_names]
        for name in self.traced_names:
            scalar_type = float if any(isinstance(v, float) for v in values[name]) else int
            _check_range(name, values[name], jnp.result_type(scalar_type))
            values[name] = list(map(scalar_type, values[name]))
        for name, setting_values in values.items():
            if len(set(setting_values)) < len(setting_values):
                raise ValueError(f"The setting {name!r} repeats a value: {setting_values}")
        for name in self.traced_names:
            _check_distinct(name, values[name], [])
        self._values = values

        point_count = np.prod(
            [len(setting_values) for setting_values in values.values()], dtype=object
        )
        as_count("the number of grid points", point_count, maximum=_MAX_POINTS)
        self.names = list(values)
        self.points = [
            dict(zip(values, p, strict=True)) for p in itertools.product(*values.values())
        ]
        self._objects_by_label = {
            name: raw_values for name, raw_values in grid.items() if isinstance(raw_values, Mapping)
        }

    def get_group(self, point: GridPoint) -> str:
        """Return the identifier of the points that share this point's compilation."""
        return encode_point({name: point[name] for name in self.static_names})

    def has_labels(self, point: GridPoint) -> bool:
        """Return whether this grid defines each label in `point`, which may be from another."""
        return all(point[name] in choices for name, choices in self._objects_by_label.items())

    def check_saved_values(self, name: str, saved_values: set[Any]) -> None:
        """Raise if a new value of a traced setting rounds to the same number as a saved one."""
        new_values = [value for value in self._values[name] if value not in saved_values]
        _check_distinct(name, new_values, list(saved_values))

    def get_static_values(self, point: GridPoint) -> dict[str, Any]:
        """Return the static settings, with each label replaced by its object."""
        objects = {name: choices[point[name]] for name, choices in self._objects_by_label.items()}
        return {name: point[name] for name in self.static_names} | objects

    def get_traced_values(self, point: GridPoint) -> dict[str, np.ndarray]:
        """Return the traced settings, as scalars in JAX's default precision."""
        return {name: _round_value(point[name]) for name in self.traced_names}


def _round_value(value: float) -> np.ndarray:
    return np.array(value, jnp.result_type(type(value)))


def _check_range(name: str, values: list[Any], dtype: np.dtype) -> None:
    """Raise if a value overflows, or is subnormal: XLA flushes those to zero."""
    for value in values:
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            is_too_small = 0 < abs(value) < float(limits.tiny)
            is_too_large = float(limits.max) < abs(value) < math.inf
        else:
            is_too_small = False
            is_too_large = not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        if is_too_small or is_too_large:
            raise ValueError(
                f"grid[{name!r}] has the value {value!r}, which is too "
                f"{'small' if is_too_small else 'large'} to trace as {dtype}. {_PRECISION_ADVICE}"
            )


def _check_distinct(name: str, values: list[Any], saved_values: list[Any]) -> None:
    origins = {_round_value(value).item(): f"the saved value {value!r}" for value in saved_values}
    for value in values:
        rounded = _round_value(value)
        if rounded.item() in origins:
            raise ValueError(
                f"grid[{name!r}] has the value {value!r}, which {rounded.dtype} cannot distinguish "
                f"from {origins[rounded.item()]}. {_PRECISION_ADVICE}"
            )
        origins[rounded.item()] = repr(value)


def encode_point(point: GridPoint) -> str:
    """Return a canonical string, which is unchanged by saving and loading the point."""
    return json.dumps(point, sort_keys=True)


def normalize_seeds(seeds: Any) -> np.ndarray:
    """Return the `[seeds]` int64 array for a count or a list of seeds."""
    if isinstance(seeds, range):
        as_count("the number of seeds", len(seeds), maximum=MAX_ROWS)
    elif np.ndim(seeds) == 0:
        return np.arange(as_count("seeds", seeds, maximum=MAX_ROWS))
    array = np.asarray(seeds)
    if array.ndim != 1 or array.dtype.kind not in "iu" or not array.size:
        raise TypeError(f"seeds must be a count, or a list of seed numbers; got {seeds!r}")
    if array.min() < 0 or array.max() >= 2**32 or len(np.unique(array)) < len(array):
        raise ValueError(f"Seed numbers must be distinct, and from 0 to 2**32 - 1; got {array}")
    return array.astype(np.int64)


def normalize_value(value: Any) -> Any:
    """Convert a setting's value to JSON's types, with tuples for lists."""
    if hasattr(value, "tolist"):
        return normalize_value(value.tolist())
    if isinstance(value, tuple | list):
        return tuple(map(normalize_value, value))
    if not (value is None or isinstance(value, str | int | float)):
        raise TypeError(
            f"A table cannot show the value {value!r}. Give each value of that setting a name, "
            'as in grid={"strategy": {"baal": jaxmc.BAAL(), ...}}.'
        )
    if value != value:
        raise ValueError("A setting's value is NaN.")
    return value


def _normalize_values(name: str, raw_values: Any) -> list[Any]:
    if isinstance(raw_values, str | set | frozenset) or not isinstance(raw_values, Iterable):
        raise TypeError(f"The setting {name!r} needs a list of values; got {raw_values!r}")
    if isinstance(raw_values, Mapping) and not all(isinstance(label, str) for label in raw_values):
        raise TypeError(f"The values of the setting {name!r} must be named by strings.")
    if not (values := [normalize_value(value) for value in raw_values]):
        raise ValueError(f"The setting {name!r} has no values.")
    return values


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
