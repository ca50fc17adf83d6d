"""Digests of data, estimators and JAX programs, which tie saved work to the run that produced it.

A digest is the same in every process. It cannot cover opaque Python code, so each description says
whether it is complete. If it is not, the caller recomputes some saved results and compares them.
"""

import abc
import dataclasses
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from scipy.sparse import issparse

from jaxmc._validation import is_pandas

# The code of these packages is identified by its name.
_KNOWN_PACKAGES = ("builtins", "numpy", "scipy", "sklearn")
_ATOM_TYPES = (int, str, bool, float, type(None))
_SCALAR_TYPES = (*_ATOM_TYPES, complex, bytes, range, slice, np.dtype)


class Description(NamedTuple):
    """A digest, and whether it covers everything that determines the described value's results."""

    digest: str
    is_complete: bool


class Describable(abc.ABC):
    """A host callback of jaxmc that lists its own inputs."""

    @abc.abstractmethod
    def get_dependencies(self) -> Any:
        """Return the values that determine the results, for `describe_values`."""


def compute_digest(*values: Any) -> str:
    """Return 24 hex digits of the SHA-256 of arrays' contents and of other values' full reprs."""
    total = hashlib.sha256()
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        for value in values:
            is_atom = type(value) in _ATOM_TYPES
            encoded = repr(value).encode() if is_atom else _encode_value(value)
            total.update(hashlib.sha256(encoded).digest())
    return total.hexdigest()[:24]


def _is_array(value: Any) -> bool:
    return issparse(value) or (hasattr(value, "__array__") and not isinstance(value, type))


def _encode_value(value: Any) -> bytes:
    if not _is_array(value):
        return re.sub(r" at 0x\w+", "", repr(value)).encode()
    if issparse(value):
        matrix = value.tocsr()
        return compute_digest(matrix.shape, matrix.data, matrix.indices, matrix.indptr).encode()
    if is_pandas(value) and value.ndim == 2:
        columns = (column for _, column in value.items())
        return compute_digest(list(value.columns), *columns).encode()
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype.hasobject:
        return compute_digest(array.tolist()).encode()
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()


# Estimators, metrics and their data


def describe_values(*values: Any) -> Description:
    """Describe data, containers and scikit-learn objects by value. Anything else is opaque.

    The state of an opaque object is not read, because it may include counters and logs.
    """
    parts = list(_flatten_value(values, ()))
    return Description(compute_digest(*parts), not any(part is _Opaque for part in parts))


class _Opaque:
    """Marks a value that cannot be described."""


def _flatten_value(value: Any, ancestors: tuple[int, ...]) -> Iterator[Any]:
    if isinstance(value, _SCALAR_TYPES):
        yield value
    elif id(value) in ancestors:
        yield "cycle", ancestors.index(id(value))
    elif _is_array(value):
        yield value
        yield from _flatten_array_metadata(value, ancestors)
    else:
        children = _get_children(value)
        yield len(children)
        for child in children:
            if child is _Opaque:
                yield child
            else:
                yield from _flatten_value(child, (*ancestors, id(value)))


def _flatten_array_metadata(array: Any, ancestors: tuple[int, ...]) -> Iterator[Any]:
    """Yield what `np.asarray(array)` or the repr of its elements would lose."""
    if is_pandas(array):
        yield array.index
        for _, column in array.items() if array.ndim == 2 else [(None, array)]:
            yield str(column.dtype), getattr(column.dtype, "ordered", None)
            yield getattr(column.dtype, "categories", None)
            if column.dtype == object:
                yield from _flatten_array_metadata(column.to_numpy(), ancestors)
    elif isinstance(array, np.ma.MaskedArray):
        yield array.mask
    elif isinstance(array, np.ndarray) and array.dtype == object:
        for element in array.flat:
            if not isinstance(element, _SCALAR_TYPES):
                yield from _flatten_value(element, (*ancestors, id(array)))


def _get_children(value: Any) -> list[Any]:
    class_name = type(value).__name__
    if isinstance(value, list | tuple):
        return [class_name, *value]
    if isinstance(value, set | frozenset):
        return [class_name, *sorted(value, key=compute_digest)]
    if isinstance(value, Mapping):
        return [class_name, *sorted(value.items(), key=lambda item: compute_digest(item[0]))]
    if isinstance(value, Describable):
        return [value.get_dependencies()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords] if _is_known(value.func) else [_Opaque]
    if _is_known(value):
        return [value.__name__]
    if hasattr(value, "get_params") and not isinstance(value, type):
        # The fitted state of a frozen estimator is not among its parameters.
        is_fitted = any(name.endswith("_") for name in getattr(value, "__dict__", ()))
        markers = [] if _is_known(type(value)) and not is_fitted else [_Opaque]
        return [class_name, value.get_params(deep=False), *markers]
    if type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        return [class_name, vars(value)]  # a scorer, a splitter or a column selector
    return [_Opaque]


def _is_known(value: Any) -> bool:
    """Return whether `value` is a class or function that a known package exports by this name."""
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is value
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return False
    module_name = getattr(value, "__module__", None) or ""
    return (
        module_name.partition(".")[0] in _KNOWN_PACKAGES
        and getattr(sys.modules.get(module_name), value.__name__, None) is value
    )


# JAX programs


@dataclasses.dataclass
class JaxprInspector:
    """Computes digests of jaxprs, and collects facts about all the equations that it has visited.

    The lowered text is no substitute: it omits large constants.

    Attributes:
        primitives: The names of the primitives.
        constants: The arrays that the jaxprs close over.
        max_array_size: The number of elements of the largest array that an equation produces.
        callbacks: The host callbacks, including those that only log.
        is_complete: False if a result depends on an opaque callback or a foreign function.
    """

    primitives: set[str] = dataclasses.field(default_factory=set)
    constants: list[Any] = dataclasses.field(default_factory=list)
    max_array_size: int = 1
    callbacks: list[Any] = dataclasses.field(default_factory=list)
    is_complete: bool = True
    _digests: dict[Jaxpr, str] = dataclasses.field(default_factory=dict)

    @property
    def has_callback(self) -> bool:
        return bool(self.callbacks)

    def compute_digest(self, value: Any) -> str:
        """Return the digest of nested sequences of jaxprs, arrays and equation parameters."""
        return compute_digest(*self._flatten(value))

    def _flatten(self, value: Any) -> Iterator[Any]:
        if type(value) in _ATOM_TYPES:
            yield value
        elif hasattr(value, "eqns"):
            jaxpr = getattr(value, "jaxpr", value)
            if jaxpr not in self._digests:
                self._digests[jaxpr] = self.compute_digest(self._list_equations(jaxpr))
            yield self._digests[jaxpr]
            for constant in getattr(value, "consts", ()):
                self.constants.append(constant)
                yield constant[...] if isinstance(constant, jax.Ref) else constant
        elif isinstance(value, list | tuple):
            yield len(value)
            for element in value:
                yield from self._flatten(element)
        elif isinstance(value, type) or not (callable(value) or hasattr(value, "call_wrapped")):
            yield value  # transformation rules do not affect the result of evaluating a jaxpr

    def _list_equations(self, jaxpr: Jaxpr) -> list[Any]:
        indices = {var: index for index, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def list_operands(atoms: Any) -> list[Any]:
            return [np.asarray(a.val) if isinstance(a, Literal) else indices[a] for a in atoms]

        rows: list[Any] = [[var.aval.str_short() for var in indices]]
        for equation in jaxpr.eqns:
            name, params = equation.primitive.name, equation.params
            is_callback = "callback" in name or name == "debug_print"
            self.primitives.add(name)
            if is_callback:
                self.callbacks.append(params.get("callback"))
            self.is_complete &= name != "ffi_call"
            if equation.outvars or not is_callback:  # printing and logging affect no result
                settings = [(key, params[key]) for key in sorted(params.keys() - {"name"})]
                callback = [self._describe_callback(equation)] if is_callback else []
                rows.append([name, list_operands(equation.invars), settings, callback])
            for var in equation.outvars:
                indices[var] = len(indices)
                self.max_array_size = max(self.max_array_size, getattr(var.aval, "size", 1))
        return [rows, list_operands(jaxpr.outvars)]

    def _describe_callback(self, equation: JaxprEqn) -> str:
        # pure_callback and io_callback wrap the function in jax._src.callback._FlatCallback.
        function = getattr(equation.params["callback"], "callback_func", None)
        if not isinstance(function, Describable):
            self.is_complete = False
            return "opaque"
        description = describe_values(function)
        self.is_complete &= description.is_complete
        return description.digest
