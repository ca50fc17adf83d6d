"""The host callback by which the selector's compiled step scores its playouts."""

import contextlib
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._pytree import pytree_dataclass, static_field

MaskObjective = Callable[
    [np.ndarray], np.ndarray
]  # from `[batch, groups]` masks to `[batch]` values


class _Callback:
    """Calls the bound objective, and stores its exception, whose type JAX would discard."""

    objective: MaskObjective | None = None
    error: BaseException | None = None

    def __call__(self, masks: jax.Array, dtype: np.dtype) -> np.ndarray:
        assert self.objective is not None
        try:
            return self.objective(np.asarray(masks)).astype(dtype)
        except BaseException as error:
            self.error = error
            return np.full(len(masks), -np.inf, dtype)


@pytree_dataclass
class CallbackScorer:
    """A scorer of `[batch, groups]` masks that holds no table, so compiled code holds none."""

    callback: _Callback = static_field()

    def __call__(self, masks: jax.Array) -> jax.Array:
        result = jax.ShapeDtypeStruct(masks.shape[:1], jnp.result_type(float))
        return jax.pure_callback(lambda masks: self.callback(masks, result.dtype), result, masks)


# A callback is part of the compilation key, so fits reuse idle ones. Concurrent fits each get one.
_idle_callbacks: list[_Callback] = []


@contextlib.contextmanager
def bind_host_scorer(objective: MaskObjective) -> Iterator[CallbackScorer]:
    """Yield a scorer that calls `objective`, then raise any exception of `objective` unchanged.

    The block must wait for its results, since the scorer is unbound when it ends.
    """
    try:
        callback = _idle_callbacks.pop()
    except IndexError:
        callback = _Callback()
    callback.objective = objective
    try:
        yield CallbackScorer(callback)
    finally:
        error, callback.objective, callback.error = callback.error, None, None
    # After an exception in the block, a step may still be running, so the callback is not reused.
    _idle_callbacks.append(callback)
    if error is not None:
        raise error


def call_through_callback(objective: MaskObjective, masks: np.ndarray) -> None:
    """Call `objective(masks)` from compiled code, as a search does with its playouts."""
    with bind_host_scorer(objective) as scorer:
        jax.block_until_ready(_call_scorer(scorer, masks))


@jax.jit
def _call_scorer(scorer: CallbackScorer, masks: jax.Array) -> jax.Array:
    return scorer(masks)


@pytree_dataclass
class ExternalScorer:
    """The scorer of a problem that is scored between `propose` and `absorb`."""

    def __call__(self, masks: jax.Array) -> jax.Array:
        raise TypeError("This problem is scored by its caller, between propose and absorb.")
