"""`jit` and `shard_map` support for kernels whose first argument is a problem."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._tracing import TracedFunction, as_default_key, can_replay_traces, has_user_code
from jaxmc.nested.problem import (
    Problem,
    compute_scores,
    get_code_bias,
    get_move_shape,
    get_moves,
    get_root,
    is_done,
    play_actions,
)


@pytree_dataclass
class _TracedProblem:
    """A snapshot of a user's problem, whose data is traced."""

    root: TracedFunction
    moves: TracedFunction
    play: TracedFunction
    done: TracedFunction
    code_bias: jax.Array
    custom_draw: TracedFunction | None
    scorers: dict[int, TracedFunction]  # by batch size
    draw_name: Any = static_field()
    num_codes: int = static_field()
    max_steps: int = static_field()

    @property
    def draw(self) -> Any:
        if (draw := self.custom_draw) is None:
            return self.draw_name
        return lambda key, logits: draw(as_default_key(key), logits)

    def score(self, states: Any) -> jax.Array:
        return self.scorers[len(jax.tree.leaves(states)[0])](states)


def trace_problem(problem: Problem, batch_sizes: Iterable[int] = ()) -> Problem:
    """Return `problem` as a pytree with its current data, able to score `batch_sizes` states."""
    if not (has_user_code(problem) and can_replay_traces()):
        return problem

    def trace_method(method: Callable[..., Any], *examples: Any) -> TracedFunction:
        return TracedFunction(functools.partial(method, problem), *examples).take_snapshot()

    move_shape = get_move_shape(problem)
    actions = jax.ShapeDtypeStruct(move_shape[:1], jnp.int32)
    # A Python number in the root takes the dtype that `play` gives it.
    state = jax.eval_shape(
        lambda actions: play_actions(problem, get_root(problem), actions), actions
    )

    def get_promoted_root(problem: Problem) -> Any:
        return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), get_root(problem), state)

    def trace_score(size: int) -> TracedFunction:
        states = jax.tree.map(lambda leaf: leaf.update(shape=(size, *leaf.shape)), state)
        return trace_method(functools.partial(compute_scores, batch_size=size), states)

    draw, custom_draw = getattr(problem, "draw", "categorical"), None
    if callable(draw):
        key = jax.ShapeDtypeStruct((), jax.random.key_dtype())
        logits = jax.ShapeDtypeStruct(move_shape, jnp.result_type(float))
        draw, custom_draw = None, TracedFunction(lambda *x: problem.draw(*x), key, logits)  # type: ignore[attr-defined]
    return _TracedProblem(
        root=trace_method(get_promoted_root),
        moves=trace_method(get_moves, state),
        play=trace_method(play_actions, state, actions),
        done=trace_method(is_done, state),
        code_bias=get_code_bias(problem),
        custom_draw=custom_draw and custom_draw.take_snapshot(),
        scorers={size: trace_score(size) for size in batch_sizes},
        draw_name=draw,
        num_codes=problem.num_codes,
        max_steps=problem.max_steps,
    )


def jit_over_problem[**P, R](
    *static_argnames: str, get_batch_sizes: Callable[..., Iterable[int]] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile `kernel(problem, ...)`, for any problem, pytree or not.

    A kernel that calls `problem.score` gives `get_batch_sizes`, a function of its own arguments.
    """

    def decorate(kernel: Callable[..., R]) -> Callable[..., R]:
        jitted = jax.jit(kernel, static_argnames=static_argnames)

        @functools.wraps(kernel)
        def call(problem: Problem, *args: Any, **kwargs: Any) -> R:
            if not can_replay_traces():
                return kernel(problem, *args, **kwargs)
            if has_user_code(problem):
                sizes = get_batch_sizes(problem, *args, **kwargs) if get_batch_sizes else ()
                problem = trace_problem(problem, sizes)
            if not _has_callbacks(problem):
                return jitted(problem, *args, **kwargs)
            leaves, structure = jax.tree.flatten(problem)
            return _jit_with_callbacks(kernel, static_argnames, structure)(leaves, *args, **kwargs)

        return call

    return decorate


def release_callbacks() -> None:
    """Drop compiled searches that call Python, and with them the data of those callbacks."""
    _jit_with_callbacks.cache_clear()


@functools.lru_cache(maxsize=64)
def _jit_with_callbacks(
    kernel: Callable[..., Any], static_argnames: tuple[str, ...], structure: Any
) -> Callable[..., Any]:
    """Keep `structure` out of JAX's global caches, which would keep its callbacks alive."""

    @functools.wraps(kernel)
    def call(leaves: list[Any], *args: Any, **kwargs: Any) -> Any:
        return kernel(jax.tree.unflatten(structure, leaves), *args, **kwargs)

    return jax.jit(call, static_argnames=static_argnames)


def _has_callbacks(problem: Problem) -> bool:
    nodes = jax.tree.leaves(problem, lambda node: isinstance(node, TracedFunction))
    return any(isinstance(node, TracedFunction) and node.has_callbacks for node in nodes)


def match_varying_axes[R](carry: R, *inputs: Any) -> R:
    """Under `shard_map`, make a loop's initial carry vary over the mesh axes of `inputs`."""

    def get_axes(leaf: Any) -> frozenset[Any]:
        is_array = isinstance(leaf, jax.Array)
        return jax.typeof(leaf).manual_axis_type.varying if is_array else frozenset()

    required = frozenset().union(*map(get_axes, jax.tree.leaves((carry, inputs))))
    return jax.tree.map(
        lambda leaf: jax.lax.pcast(leaf, tuple(required - get_axes(leaf)), to="varying"), carry
    )
