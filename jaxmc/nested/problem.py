"""The `Problem` protocol, and calls to its methods that validate their results."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._validation import as_count

NO_MOVE = -1


@pytree_dataclass
class PolicyRow:
    """The codes `index * actions + arange(actions)`, which are faster to read as one row."""

    index: ArrayLike  # a scalar, or [decisions]
    actions: int = static_field()


class Moves(NamedTuple):
    """The moves of one state. A step draws one action for each decision, independently."""

    codes: ArrayLike | PolicyRow  # [decisions, actions] indices into the policy; may repeat
    legal: ArrayLike = True  # [decisions, actions] bool, or a scalar
    bias: ArrayLike = 0.0  # [decisions, actions] added to the logits, or a scalar


@runtime_checkable
class Problem(Protocol):
    """A one-player game, as pure JAX methods over states that are pytrees of fixed shape.

    Actions are drawn by `jax.random.categorical`. A problem with many actions can set
    `draw = "inverse_cdf"`, which is faster. `draw(key, logits)` can also be a method that maps
    `[decisions, actions]` logits to `[decisions]` legal actions; Adapt learns from its result.
    A bias that depends only on the code is cheapest as `code_bias`, of shape `[num_codes]`.
    """

    @property
    def num_codes(self) -> int:
        """The length of a policy."""

    @property
    def max_steps(self) -> int:
        """A playout that is not done after this many steps gets no score."""

    def root(self) -> Any:
        """Return the initial state of every playout."""

    def moves(self, state: Any) -> Moves:
        """Return the moves of one state."""

    def play(self, state: Any, actions: jax.Array) -> Any:
        """Return the state after `[decisions]` actions. It is ignored if `state` is done."""

    def done(self, state: Any) -> ArrayLike:
        """Return whether a state is terminal. A game with no legal move earlier has no score."""

    def score(self, states: Any) -> jax.Array:
        """Return the `[batch]` scores of final states. Higher is better, and NaN ranks last."""


def check_members(problem: Problem) -> None:
    """Raise unless `problem` has every member of the protocol."""
    members = ("num_codes", "max_steps", "root", "moves", "play", "done", "score")
    if missing := [name for name in members if not hasattr(problem, name)]:
        raise TypeError(
            f"{type(problem).__name__} is not a jaxmc.Problem: it lacks {', '.join(missing)}."
        )
    as_count("problem.num_codes", problem.num_codes)
    as_count("problem.max_steps", problem.max_steps)


def as_policy(problem: Problem, policy: ArrayLike) -> jax.Array:
    """Convert `policy` to `[num_codes]` floats."""
    policy = jnp.asarray(policy, float)
    if policy.shape != (problem.num_codes,):
        raise ValueError(
            f"policy must have one weight per code, shape ({problem.num_codes},); "
            f"got {policy.shape}."
        )
    return policy


def get_root(problem: Problem) -> Any:
    """Return the initial state, with arrays as its leaves."""
    return jax.tree.map(jnp.asarray, problem.root())


def get_code_bias(problem: Problem) -> jax.Array:
    """Return the `[num_codes]` biases, or a scalar zero."""
    bias = jnp.asarray(getattr(problem, "code_bias", 0.0), float)
    if bias.shape not in ((), (problem.num_codes,)):
        raise ValueError(
            f"problem.code_bias must have shape ({problem.num_codes},); got {bias.shape}."
        )
    return bias


def get_moves(problem: Problem, state: Any) -> Moves:
    """Return the moves of `state`, with `legal` broadcast to `[decisions, actions]`."""
    moves = problem.moves(state)
    if not isinstance(moves, tuple):
        raise TypeError(
            f"problem.moves must return jaxmc.Moves(codes, ...); got {type(moves).__name__}."
        )
    codes, legal, bias = Moves(*moves)
    if isinstance(codes, PolicyRow):
        codes = _validate_row(problem, codes)
        shape: tuple[int, ...] = (jnp.size(codes.index), codes.actions)
    else:
        codes = jnp.asarray(codes)
        shape = codes.shape
        if codes.ndim != 2 or not codes.size or not jnp.issubdtype(codes.dtype, jnp.integer):
            raise ValueError(
                f"Moves.codes must be integers of shape [decisions, actions]; got {codes.dtype} "
                f"{codes.shape}. With one decision per step, use codes[None]."
            )
        codes = codes.astype(int)
    legal, bias = jnp.asarray(legal), jnp.asarray(bias, float)
    for name, array in (("legal", legal), ("bias", bias)):
        if array.shape not in ((), shape):
            raise ValueError(
                f"Moves.{name} must be a scalar or have the shape of the codes, {shape}; "
                f"got {array.shape}. With one decision per step, use {name}[None]."
            )
    if legal.dtype != bool:  # ~ on integers would make every move legal
        raise ValueError(f"Moves.legal must be booleans; got {legal.dtype}. Compare it with 0.")
    return Moves(codes, jnp.broadcast_to(legal, shape), bias)


def _validate_row(problem: Problem, row: PolicyRow) -> PolicyRow:
    index, actions = jnp.atleast_1d(row.index), as_count("PolicyRow.actions", row.actions)
    if index.ndim != 1 or not jnp.issubdtype(index.dtype, jnp.integer):
        raise ValueError(
            f"PolicyRow.index must be an integer, or one per decision; got {index.dtype} "
            f"{index.shape}."
        )
    if problem.num_codes % actions:
        raise ValueError(
            f"With PolicyRow.actions={actions}, num_codes must be a multiple of {actions}; "
            f"got {problem.num_codes}."
        )
    return PolicyRow(index.astype(int), actions)


def get_move_shape(problem: Problem) -> tuple[int, ...]:
    """Return `(decisions, actions)`."""
    return jax.eval_shape(lambda: get_moves(problem, get_root(problem)).legal).shape


def play_actions(problem: Problem, state: Any, actions: jax.Array) -> Any:
    """Return the state after `actions`, with the structure, shapes and dtypes of `state`."""
    next_state = problem.play(state, actions)
    structures: list[Any] = [jax.tree.structure(state), jax.tree.structure(next_state)]
    if structures[0] != structures[1]:
        raise ValueError(
            f"problem.play changed the state's structure from {structures[0]} to {structures[1]}. "
            "Return the same fields as problem.root does."
        )

    def promote_leaf(path: Any, new: jax.Array, old: jax.Array) -> jax.Array:
        name = f"state{jax.tree_util.keystr(path)}"
        if jnp.shape(new) != jnp.shape(old):
            raise ValueError(
                f"problem.play changed a shape: {name} went from {jnp.shape(old)} to "
                f"{jnp.shape(new)}. Create each array at its full size in problem.root. Note "
                f"that actions has shape {actions.shape}, one per decision."
            )
        promoted = jnp.where(True, new, old)
        if promoted.dtype != old.dtype and not old.weak_type:
            raise ValueError(
                f"problem.play changed a dtype: {name} went from {old.dtype} to {promoted.dtype}. "
                "Use that dtype in problem.root, or cast it back with astype."
            )
        return promoted

    return jax.tree.map_with_path(promote_leaf, next_state, state)


def is_done(problem: Problem, state: Any) -> jax.Array:
    """Return whether `state` is terminal, as a scalar."""
    done = jnp.asarray(problem.done(state), bool)
    if done.shape != ():
        raise ValueError(f"problem.done must return a scalar; got shape {done.shape}.")
    return done


def compute_scores(problem: Problem, states: Any, batch_size: int) -> jax.Array:
    """Return the `[batch_size]` scores of a batch of states."""
    scores = as_scores(problem.score(states))
    if scores.shape != (batch_size,):
        raise ValueError(
            f"problem.score takes a whole batch and must return shape ({batch_size},); "
            f"got {scores.shape}. Wrap a function of one state in jax.vmap."
        )
    return scores


def as_scores(scores: Any) -> jax.Array:
    """Convert to the default float dtype, except for integers that it would round."""
    if isinstance(scores, np.ndarray) and scores.dtype.kind in "iu":
        dtype = jax.dtypes.canonicalize_dtype(scores.dtype)
        if np.any(scores.astype(dtype) != scores):
            raise ValueError(f"scores exceed the range of {dtype}. Enable jax_enable_x64.")
    scores = jnp.asarray(scores)
    is_wide = jnp.issubdtype(scores.dtype, jnp.integer) and scores.dtype.itemsize >= 4
    return scores.astype(scores.dtype if is_wide else float)


def get_min_score(dtype: Any) -> jax.Array:
    """The score of a game that has none: minus infinity, or the minimum of an integer dtype."""
    return jnp.array(
        jnp.iinfo(dtype).min if jnp.issubdtype(dtype, jnp.integer) else -jnp.inf, dtype
    )
