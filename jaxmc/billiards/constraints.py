"""Validation of linear constraints in the format of `scipy.optimize.linprog`."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxmc._validation import as_count, is_traced

_MAX_VARIABLES = 5000
_MAX_COEFFICIENTS = 10**8


class LinearConstraints(NamedTuple):
    """`A @ x <= b` and `A_eq @ x == b_eq` in float64. Each nonzero row has a max norm of 1."""

    A: np.ndarray  # [inequalities, dim], including the finite bounds
    b: np.ndarray  # [inequalities]
    A_eq: np.ndarray  # [equalities, dim]
    b_eq: np.ndarray  # [equalities]
    bounds: np.ndarray  # [2, dim]
    has_float32_error: bool  # whether an argument may have been rounded to float32


def as_linear_constraints(A: Any, b: Any, A_eq: Any, b_eq: Any, bounds: Any) -> LinearConstraints:
    """Validate and convert the arguments of `Polytope`."""
    arguments = A, b, A_eq, b_eq, bounds
    if is_traced(arguments):
        raise TypeError(
            "A Polytope is presolved on the host, so its arguments cannot be traced. Build it "
            "outside jit and pass it in; Polytope.stack makes a batch for vmap."
        )
    limits = _as_bounds(bounds)
    systems = _as_system("A", A, "b", b), _as_system("A_eq", A_eq, "b_eq", b_eq)
    dims = {system[0].shape[1] for system in systems if system is not None}
    if limits.ndim == 2 and not (dims and len(limits) == 1):
        dims.add(len(limits))
    if len(dims) != 1:
        raise ValueError(
            f"A, A_eq and bounds must agree on the number of variables; got {sorted(dims)}."
            if dims
            else "Give A and b, A_eq and b_eq, or a pair of bounds for each variable."
        )
    dim = as_count("the number of variables", dims.pop(), maximum=_MAX_VARIABLES)
    empty_system = np.zeros((0, dim)), np.zeros(0)
    (A, b), (A_eq, b_eq) = (empty_system if system is None else system for system in systems)
    _check_entries("b_eq", "infinity", np.isinf(b_eq))

    low, high = np.broadcast_to(limits, (dim, 2)).T
    A, b = _scale_rows(np.vstack([A, -np.eye(dim), np.eye(dim)]), np.concatenate([b, -low, high]))
    if (b == -np.inf).any():
        raise ValueError(
            "The polytope is empty: b or an upper bound is -inf, or a lower bound is +inf."
        )
    is_finite = b < 1e20  # linprog's threshold for an infinite limit
    return LinearConstraints(
        A[is_finite],
        b[is_finite],
        *_scale_rows(A_eq, b_eq),
        bounds=np.array([low, high]),
        has_float32_error=any(map(_has_float32_error, arguments)),
    )


def _as_system(
    matrix_name: str, A: Any, vector_name: str, b: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    if A is None and b is None:
        return None
    if A is None or b is None:
        raise ValueError(
            f"Give both {matrix_name} and {vector_name}, or neither; "
            f"got {matrix_name if A is None else vector_name}=None."
        )
    A = A if scipy.sparse.issparse(A) else _as_float64(matrix_name, A)
    if A.ndim != 2:
        raise ValueError(f"{matrix_name} must have shape [constraints, variables]; got {A.shape}")
    size = A.shape[0] * A.shape[1]
    as_count(f"the size of {matrix_name}", size, minimum=0, maximum=_MAX_COEFFICIENTS)
    A = _as_float64(matrix_name, A.toarray()) if scipy.sparse.issparse(A) else A
    b = np.atleast_1d(_as_float64(vector_name, b).squeeze())
    if b.shape != (len(A),):
        raise ValueError(f"{vector_name} must have shape ({len(A)},), one per row; got {b.shape}")
    _check_entries(matrix_name, "infinity", np.isinf(A))
    return A, b


def _as_bounds(bounds: Any) -> np.ndarray:
    """Return `[2]` limits for all variables, or `[dim, 2]`, with `None` as infinity."""
    pairs = np.array((None, None) if bounds is None else bounds, object)
    if pairs.ndim not in (1, 2) or pairs.shape[-1] != 2:
        raise ValueError(f"bounds must be (low, high), or one such pair per variable; got {bounds}")
    is_none = np.vectorize(lambda limit: limit is None, [bool])(pairs)
    return _as_float64("bounds", np.where(is_none, [-np.inf, np.inf], pairs))


def _as_float64(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    _check_entries(name, "NaN", np.isnan(array))
    return array


def _check_entries(name: str, description: str, is_invalid: np.ndarray) -> None:
    if is_invalid.any():
        index = np.argwhere(np.atleast_1d(is_invalid))[0].tolist()
        raise ValueError(f"{name} holds {description} at index {index}.")


def _has_float32_error(values: Any) -> bool:
    """Whether `values` is float32 with a non-integer entry. Integers are taken as exact."""
    if getattr(values, "dtype", None) != np.float32:
        return False
    entries = values.data if scipy.sparse.issparse(values) else np.asarray(values)
    return bool((entries != np.round(entries)).any())


def _scale_rows(A: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = np.abs(A).max(axis=1)
    scales[scales == 0] = 1
    return A / scales[:, None], b / scales
