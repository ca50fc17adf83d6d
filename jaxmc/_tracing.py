"""The one way to take a user's function into `jit`.

`jit` caches a function by its identity, so it would keep using the data that the function read
when first traced. Here the function is traced on every call. Its operations are the compilation
key, and the arrays and floats that it read are traced leaves.
"""

import dataclasses
import functools
import hashlib
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var
from jax.tree_util import Partial

# Their rules are new objects at each trace, and do not affect the value that they compute.
_CUSTOM_RULE_PRIMITIVES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")


@dataclasses.dataclass(frozen=True, eq=False)
class _Program:
    """A jaxpr with no data. Two are equal if they compute the same function of their inputs."""

    jaxpr: Any
    output_tree: Any
    signature: Hashable
    callbacks: tuple[Any, ...]

    def __hash__(self) -> int:
        return hash(self.signature)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Program)
            and (self.signature, self.output_tree) == (other.signature, other.output_tree)
            and _is_equivalent(self.callbacks, other.callbacks, set())
        )

    def __call__(self, constants: Iterable[Any], *arguments: Any) -> Any:
        inputs = [jnp.asarray(leaf) for leaf in (*constants, *jax.tree.leaves(arguments))]
        return jax.tree.unflatten(self.output_tree, jax.core.eval_jaxpr(self.jaxpr, [], *inputs))


@jax.tree_util.register_pytree_node_class
class TracedFunction:
    """`function` as a pytree, for arguments with the shapes and dtypes of `examples`.

    It is traced whenever it is flattened, so at each call of a jitted function that receives it.
    Unflattening gives a snapshot, which keeps the data of that moment. Take derivatives inside
    `function`: custom derivative rules are not part of the compilation key.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self._function = as_pytree(function)
        self._examples: tuple[Any, ...] | None = examples

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @property
    def has_callbacks(self) -> bool:
        """Whether the compiled code refers to Python objects, which it keeps alive."""
        _, (program,) = self.tree_flatten()
        return program is not None and bool(program.callbacks)

    def take_snapshot(self) -> "TracedFunction":
        """Trace now, so that flattening the result does not trace again."""
        children, static_values = self.tree_flatten()
        return self.tree_unflatten(static_values, children)

    def tree_flatten(self) -> tuple[list[Any], tuple[_Program | None]]:
        if self._examples is not None and can_replay_traces():
            program, constants = _trace_function(self._function, self._examples)
            return constants, (program,)
        if isinstance(stored := getattr(self._function, "func", None), _Program):
            return list(self._function.args[0]), (stored,)  # type: ignore[attr-defined]
        return [self._function], (None,)

    @classmethod
    def tree_unflatten(cls, static_values: tuple[Any], children: Any) -> "TracedFunction":
        self, (program,) = object.__new__(cls), static_values
        self._function = functools.partial(program, children) if program else children[0]
        self._examples = None
        return self


def can_replay_traces() -> bool:
    """False where a function must run as Python: with jit disabled, or inside `shard_map`.

    There the types of a jaxpr's inputs depend on the mesh axes over which they vary.
    """
    return not (jax.config.jax_disable_jit or jax.sharding.get_abstract_mesh().manual_axes)


def as_pytree[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `function` if it is a pytree, else a leafless wrapper that no cache has seen."""
    return (
        Partial(functools.partial(function)) if jax.tree_util.all_leaves([function]) else function
    )


def as_default_key(key: jax.Array) -> jax.Array:
    """Convert `key` to the dtype of `jax.random.key(0)`, with which functions are traced."""
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(key)
    if key.dtype == jax.random.key_dtype():
        return key
    return jax.random.key(jax.random.bits(key, dtype=jnp.uint32))


def has_user_code(tree: Any) -> bool:
    """Whether `tree` holds anything but arrays, containers and jaxmc's own pytrees."""

    def is_foreign(node: Any) -> bool:
        if type(node).__module__.startswith("jaxmc."):
            return not (dataclasses.is_dataclass(node) or isinstance(node, tuple | TracedFunction))
        return type(node) not in (tuple, list, dict, types.NoneType)

    def is_leaf(node: Any) -> bool:
        return isinstance(node, TracedFunction) or is_foreign(node)

    array_types = TracedFunction | jax.Array | np.ndarray | np.generic | float | int
    return not all(isinstance(leaf, array_types) for leaf in jax.tree.leaves(tree, is_leaf))


def _trace_function(
    function: Callable[..., Any], examples: tuple[Any, ...]
) -> tuple[_Program, list[Any]]:
    """Return the program of `function`, and the values of its leading inputs."""
    leaves, tree = jax.tree.flatten(function)
    traced, output = jax.make_jaxpr(
        lambda leaves, *arguments: jax.tree.unflatten(tree, leaves)(*arguments), return_shape=True
    )(leaves, *examples)
    constants: dict[Var, Any] = {}
    equations: list[Any] = []
    outputs = _lift_constants(traced, traced.jaxpr.invars, constants, equations)
    inputs = [*constants, *traced.jaxpr.invars]
    jaxpr = traced.jaxpr.replace(constvars=[], invars=inputs, eqns=equations, outvars=outputs)
    callbacks: list[Any] = []
    signature = _describe_jaxpr(jaxpr, callbacks)
    program = _Program(jaxpr, jax.tree.structure(output), signature, tuple(callbacks))
    return program, [*constants.values(), *leaves]


def _lift_constants(
    closed: Any, inputs: list[Any], constants: dict[Var, Any], equations: list[Any]
) -> list[Any]:
    """Append the equations of `closed` with its data as new `constants`, and return its outputs."""

    def add_constant(aval: Any, value: Any) -> Var:
        # NumPy data is copied. Its owner may edit it, and while any jaxpr holds JAX's float32
        # conversion of an array, JAX reuses that conversion and misses the edit.
        constants[variable := Var(aval)] = (
            value if isinstance(value, jax.Array) else np.array(value, aval.dtype)
        )
        return variable

    def read_atom(atom: Any) -> Any:
        if not isinstance(atom, Literal):
            return variables[atom]
        aval: Any = atom.aval
        # Integers stay constant, as XLA simplifies much index arithmetic.
        return add_constant(aval, atom.val) if jnp.issubdtype(aval.dtype, jnp.inexact) else atom

    jaxpr = closed.jaxpr
    variables = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
        variables[variable] = add_constant(variable.aval, value)
    for eqn in jaxpr.eqns:
        operands = [*map(read_atom, eqn.invars)]
        if eqn.primitive.name == "jit" and eqn.params["jaxpr"].consts:
            results = _lift_constants(eqn.params["jaxpr"], operands, constants, equations)
        else:
            results = [Var(variable.aval) for variable in eqn.outvars]
            equations.append(eqn.replace(invars=operands, outvars=results))
        variables.update(zip(eqn.outvars, results, strict=True))
    return [*map(read_atom, jaxpr.outvars)]


def _describe_jaxpr(jaxpr: Any, callbacks: list[Any]) -> Hashable:
    """Return all that determines the result of `jaxpr`, and append its callables to `callbacks`."""
    indices: dict[Any, int] = {}

    def describe_atom(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, indices.setdefault(atom, len(indices))

    def describe_value(value: Any) -> Hashable:
        if hasattr(value, "eqns"):
            constants = describe_value(getattr(value, "consts", ()))
            return _describe_jaxpr(getattr(value, "jaxpr", value), callbacks), constants
        if isinstance(value, tuple | list):
            return tuple(map(describe_value, value))
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                return value.dtype, describe_value(jax.random.key_data(value))
        if hasattr(value, "__array__") and not isinstance(value, type):
            return hashlib.sha256(np.asarray(value).tobytes()).digest()
        if callable(value) and not isinstance(value, type):
            callbacks.append(value)
            return None
        return value

    def describe_equation(eqn: Any) -> Hashable:
        parameters = eqn.params
        if eqn.primitive.name in _CUSTOM_RULE_PRIMITIVES:
            parameters = {name: v for name, v in parameters.items() if hasattr(v, "eqns")}
        atoms = tuple(map(describe_atom, [*eqn.invars, *eqn.outvars]))
        return eqn.primitive, atoms, describe_value(sorted(parameters.items()))

    inputs = tuple(map(describe_atom, [*jaxpr.constvars, *jaxpr.invars]))
    equations = tuple(map(describe_equation, jaxpr.eqns))
    return inputs, equations, tuple(map(describe_atom, jaxpr.outvars))


def _is_equivalent(first: Any, second: Any, visited: set[tuple[int, int]]) -> bool:
    """Whether one callback can replace another: the same code, bound to the same objects.

    A lambda given to `jax.pure_callback` is a new object at each trace, but seldom a new function.
    """
    if first is second or (id(first), id(second)) in visited:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(
            _is_equivalent(*pair, visited) for pair in zip(first, second, strict=True)
        )
    if (parts := _get_callable_parts(first)) is None:
        # Numbers, shapes, dtypes and bound methods compare by value; other objects by identity.
        is_library_type = type(first).__module__.startswith(("builtins", "numpy", "jax.", "jaxlib"))
        is_value = (
            is_library_type and isinstance(first, Hashable) and not isinstance(first, jax.Array)
        )
        return is_value and bool(first == second)
    visited.add((id(first), id(second)))
    return _is_equivalent(parts, _get_callable_parts(second), visited)


def _get_callable_parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, types.FunctionType):
        cells = tuple(
            cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()
        )
        keywords = tuple((value.__kwdefaults__ or {}).items())
        return id(value.__code__), id(value.__globals__), cells, value.__defaults__, keywords
    if isinstance(value, functools.partial):
        return value.func, value.args, tuple(value.keywords.items())
    # JAX wraps a callback in a dataclass.
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("jax."):
        return tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    return None
