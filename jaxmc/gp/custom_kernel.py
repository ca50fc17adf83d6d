"""A user's kernel function, as a `Covariance`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxmc._digest import Description, JaxprInspector
from jaxmc._tracing import TracedFunction, as_pytree
from jaxmc._validation import is_traced
from jaxmc.gp.kernels import Covariance, Hyperparameters
from jaxmc.status import Status

_MAX_VALIDATED_ROWS = 64


class CustomCovariance(NamedTuple):
    """An intercept and a user's kernel, scaled to a mean variance of 1 and weighted as the RBF."""

    pair_kernel: TracedFunction  # ([dim], [dim]) -> []
    sample: jax.Array  # [rows, dim]
    row_mask: jax.Array  # [rows]

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], sample: jax.Array, row_mask: jax.Array
    ) -> Self:
        a, b = (jax.ShapeDtypeStruct((rows, sample.shape[1]), sample.dtype) for rows in (2, 3))
        usage = "kernel(A, B) must be a JAX function that returns the matrix [len(A), len(B)]"
        try:
            shape = jnp.shape(jax.eval_shape(functools.partial(function), a, b))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{usage}. It raised: {error}") from error
        if shape != (2, 3):
            raise TypeError(f"{usage}; got shape {shape} for 2 and 3 rows")
        row = jax.ShapeDtypeStruct(sample.shape[1:], sample.dtype)
        pair_kernel = TracedFunction(Partial(_evaluate_pair, as_pytree(function)), row, row)
        first_rows = sample[:_MAX_VALIDATED_ROWS]
        _check_positive_semidefinite(_evaluate_kernel(function, first_rows, first_rows))
        return cls(pair_kernel, sample, row_mask)

    def embed_rows(self, instances: jax.Array) -> jax.Array:
        return instances

    def compute_gram(self, parameters: Hyperparameters, a: jax.Array, b: jax.Array) -> jax.Array:
        matrix = jax.vmap(jax.vmap(self.pair_kernel, (None, 0)), (0, None))(a, b)
        return self._scale_values(parameters, matrix)

    def compute_diagonal(self, parameters: Hyperparameters, rows: jax.Array) -> jax.Array:
        return self._scale_values(parameters, jax.vmap(self.pair_kernel)(rows, rows))

    def _scale_values(self, parameters: Hyperparameters, values: jax.Array) -> jax.Array:
        variance = jax.vmap(self.pair_kernel)(self.sample, self.sample).mean(where=self.row_mask)
        return parameters.intercept + parameters.rbf * values / jnp.abs(variance)


def describe_user_kernel(covariance: Covariance) -> Description:
    """Describe the operations and current data of a user's function. Built-in ones are constant."""
    if not isinstance(covariance, CustomCovariance):
        return Description("", is_complete=True)
    row = jax.ShapeDtypeStruct(covariance.sample.shape[1:], covariance.sample.dtype)
    inspector = JaxprInspector()
    jaxpr = jax.make_jaxpr(lambda a, b: covariance.pair_kernel(a, b))(row, row)
    return Description(inspector.compute_digest(jaxpr), inspector.is_complete)


def _evaluate_kernel(function: Callable[..., Any], a: jax.Array, b: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return function(a, b)


def _evaluate_pair(function: Callable[..., Any], a: jax.Array, b: jax.Array) -> jax.Array:
    """Return one entry of the kernel's matrix, so that one trace serves matrices of any shape."""
    return _evaluate_kernel(function, a[None], b[None])[0, 0]


def _check_positive_semidefinite(gram: jax.Array) -> None:
    """Raise for an invalid concrete `gram`. A traced one gives `BAD_KERNEL` at run time."""
    if not is_traced(gram):
        matrix = np.asarray(gram, float)
        tolerance = 1e-3 * matrix.trace() / len(matrix)
        is_valid = np.allclose(matrix, matrix.T, atol=abs(tolerance)) and np.isfinite(matrix).all()
        if not (is_valid and np.linalg.eigvalsh(matrix)[0] > -tolerance):
            raise ValueError(Status.BAD_KERNEL.message)
