"""An experiment traced into a jaxpr."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxmc._digest import JaxprInspector

Experiment = Callable[..., Mapping[str, Any]]


class Program:
    """One row of an experiment, for one choice of the static settings.

    Every sweep traces it again, because `jit` would miss a change in the data that it reads.

    Attributes:
        outputs: The shape and dtype of each output of one row.
        digest: Identifies the operations and constants.
        inspector: The callbacks and constants, and whether `digest` covers them completely.
        max_array_size: The number of elements of a row's largest intermediate array.
    """

    def __init__(
        self, experiment: Experiment, key: jax.Array, static: dict[str, Any], traced: dict[str, Any]
    ) -> None:
        def run_row(key: jax.Array, traced: dict[str, Any]) -> dict[str, jax.Array]:
            return _convert_outputs(experiment(key, **static, **traced), {"seed", *static, *traced})

        try:
            jaxpr, self.outputs = jax.make_jaxpr(run_row, return_shape=True)(key, traced)
        except (TypeError, IndexError) as error:
            if traced:
                error.add_note(
                    f"sweep traces {', '.join(traced)}. If one of them sets a shape or decides a "
                    "Python branch, name it in static=."
                )
            raise
        # JAX reuses its float32 copy of a NumPy array while any jaxpr holds it. Without this copy,
        # a stored traceback would hide a later in-place change from the next sweep.
        constants = [c.copy() if isinstance(c, np.ndarray) else c for c in jaxpr.consts]
        self._jaxpr = ClosedJaxpr(jaxpr.jaxpr, constants)
        self.inspector = JaxprInspector()
        # This option picks the PRNG's algorithm when a jaxpr is compiled.
        is_partitionable = jax.threefry_partitionable.value
        signature = self._jaxpr, sorted(traced), sorted(self.outputs), is_partitionable
        self.digest = self.inspector.compute_digest(signature)
        self.max_array_size = self.inspector.max_array_size
        if "custom_vmap_call" not in self.inspector.primitives:
            return
        # A chunk runs the batching rule, which is opaque until vmap traces it.
        if self.inspector.has_callback:  # vmap rejects ordered callbacks
            self.inspector.is_complete = False
        else:
            keys = jax.ShapeDtypeStruct((2,), key.dtype)
            batched = jax.make_jaxpr(jax.vmap(lambda key: self(key, traced)))(keys)
            self.digest = self.inspector.compute_digest([self.digest, batched])

    @property
    def borrowed_constants(self) -> list[Any]:
        """The constants of which the program has no private copy, such as those of nested jits."""
        copy_ids = {id(c) for c in self._jaxpr.consts if isinstance(c, np.ndarray)}
        return [c for c in self.inspector.constants if id(c) not in copy_ids]

    @property
    def has_fft(self) -> bool:
        return "fft" in self.inspector.primitives

    def __call__(self, key: jax.Array, traced: dict[str, Any]) -> dict[str, jax.Array]:
        outputs = jaxpr_as_fun(self._jaxpr)(key, *jax.tree.leaves(traced))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), outputs)


def _convert_outputs(outputs: Any, reserved_names: set[str]) -> dict[str, jax.Array]:
    if not isinstance(outputs, Mapping) or not outputs:
        raise TypeError(
            'The experiment must return a dict of arrays, such as {"score": result.score}; '
            f"got {type(outputs).__name__}."
        )
    columns = {}
    for name, output in outputs.items():
        if not (isinstance(name, str) and name) or name in reserved_names:
            raise ValueError(
                f"An output cannot be named {name!r}: "
                f"use a non-empty string not in {sorted(reserved_names)}."
            )
        is_array = isinstance(output, jax.Array | np.ndarray | np.generic | int | float)
        dtype = jax.typeof(output).dtype if is_array else type(output).__name__
        if getattr(dtype, "kind", "") not in tuple("biufc"):
            raise TypeError(f"The output {name!r} must be an array of a NumPy type; got {dtype}.")
        columns[name] = jax.numpy.asarray(output)
    return columns
