"""Feature selection as a `Problem`: one step that keeps or drops every column."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._pytree import init_fields, pytree_dataclass, static_field
from jaxmc._tracing import as_pytree
from jaxmc._validation import as_count
from jaxmc.nested import Moves, draw_categorical
from jaxmc.nested.problem import NO_MOVE, as_scores, get_min_score

DROP, KEEP = 0, 1


@pytree_dataclass
class FeatureSubsets:
    """The subsets of a table's columns, for `nrpa` and `stabilized_nrpa` to search.

    Args:
        scorer: A `cv_scorer`, or any pure JAX function from `[batch, features]` masks to `[batch]`
            scores. Each search uses the data that it holds at that time.
        prior: `[features]` log-odds of keeping each column, added to those of the policy.
        n_features: The number of columns, when neither the scorer nor the prior gives it.
        min_features, max_features: Limits on the size of every candidate.
        widths: `[features]` how many columns each feature counts for in those limits; 1 by default.
            A draw that cannot be brought within them scores minus infinity.

    A policy holds two weights per column: `policy.reshape(-1, 2)` is (drop, keep).
    """

    scorer: Callable[[jax.Array], jax.Array]
    prior: jax.Array | None  # [features]
    widths: jax.Array  # [features] int32
    n_features: int = static_field()
    num_codes: int = static_field()
    min_features: int = static_field()
    max_features: int = static_field()
    max_steps = 1

    def __init__(
        self,
        scorer: Callable[[jax.Array], jax.Array],
        prior: ArrayLike | None = None,
        *,
        n_features: int | None = None,
        min_features: int = 1,
        max_features: int | None = None,
        widths: ArrayLike | None = None,
    ) -> None:
        if not callable(scorer):
            raise TypeError(
                f"scorer must be a function of masks, such as cv_scorer(...); got {scorer!r}."
            )
        prior = None if prior is None else jnp.asarray(prior, float)
        n_features = _count_features(scorer, prior, n_features)
        widths = np.ones(n_features, int) if widths is None else np.asarray(widths)
        if widths.shape != (n_features,) or widths.dtype.kind not in "iu" or widths.min() < 1:
            raise ValueError(f"widths must be {n_features} positive integers; got {widths}.")
        min_features, max_features = get_size_limits(int(widths.sum()), min_features, max_features)
        init_fields(
            self,
            scorer=as_pytree(scorer),
            prior=prior,
            widths=jnp.asarray(widths, jnp.int32),
            n_features=n_features,
            num_codes=2 * n_features,
            min_features=min_features,
            max_features=max_features,
        )

    def mask(self, moves: ArrayLike) -> jax.Array:
        """Return the `[..., features]` mask of the columns that `moves` keeps."""
        moves = jnp.asarray(moves)
        if moves.shape[-1:] != (self.n_features,):
            raise ValueError(f"moves must have shape [..., {self.n_features}]; got {moves.shape}.")
        return moves == KEEP

    def root(self) -> jax.Array:
        """Return the `[features]` initial state, in which each column's action is `NO_MOVE`."""
        return jnp.full(self.n_features, NO_MOVE, jnp.int32)

    def moves(self, state: jax.Array) -> Moves:
        codes = jnp.arange(self.num_codes).reshape(-1, 2)
        if self.prior is None:
            return Moves(codes)
        return Moves(codes, bias=jnp.zeros(codes.shape).at[:, KEEP].set(self.prior))

    def draw(self, key: jax.Array, logits: jax.Array) -> jax.Array:
        """Sample `[features]` actions from `[features, 2]` logits, then enforce the size limits."""
        draw_key, repair_key = jax.random.split(key)
        kept = draw_categorical(draw_key, logits) == KEEP
        # Gumbel top-k: the repair samples columns by their logits, whatever their indices.
        priority = logits[:, KEEP] - logits[:, DROP] + jax.random.gumbel(repair_key, kept.shape)
        order = jnp.lexsort((-priority, ~kept))
        limits = self.min_features, self.max_features
        sorted_actions = jnp.where(
            clip_to_size_limits(kept[order], self.widths[order], *limits), KEEP, DROP
        )
        return jnp.zeros_like(sorted_actions).at[order].set(sorted_actions)

    def play(self, state: jax.Array, actions: jax.Array) -> jax.Array:
        return actions

    def done(self, state: jax.Array) -> jax.Array:
        return state[0] != NO_MOVE

    def score(self, states: jax.Array) -> jax.Array:
        masks = self.mask(states)
        is_allowed = jnp.sum(self.widths[None] * masks, axis=1) >= self.min_features
        scores = self.scorer(masks & is_allowed[:, None])
        # A wrong shape is left for the search to report.
        if jnp.ndim(scores) != 1:
            return scores
        scores = as_scores(scores)
        return jnp.where(is_allowed, scores, get_min_score(scores.dtype))


def clip_to_size_limits(is_selected: Any, widths: Any, min_size: int, max_size: int) -> Any:
    """Shorten or extend the prefix `is_selected`, so that its `widths` sum to an allowed size."""
    cumulative_sizes = widths.cumsum()
    return (is_selected | (cumulative_sizes - widths < min_size)) & (cumulative_sizes <= max_size)


def get_size_limits(
    n_features: int, min_features: int, max_features: int | None
) -> tuple[int, int]:
    """Validate the size limits, and return the smallest and largest size for `n_features`."""
    min_size = as_count("min_features", min_features)
    if min_size > n_features:
        raise ValueError(f"min_features is {min_size}, but there are only {n_features} columns.")
    if max_features is None:
        return min_size, n_features
    return min_size, min(as_count("max_features", max_features, minimum=min_size), n_features)


def _count_features(scorer: Any, prior: jax.Array | None, n_features: int | None) -> int:
    scorer_count = getattr(scorer, "n_features", None)
    if n_features is not None and scorer_count is not None and n_features != scorer_count:
        raise ValueError(f"n_features is {n_features}, but the scorer has {scorer_count} columns.")
    count = scorer_count if n_features is None else n_features
    if count is None:
        if prior is None:
            raise ValueError(
                "scorer has no n_features attribute, and prior is None. Pass n_features."
            )
        count = prior.size
    if prior is not None and prior.shape != (count,):
        raise ValueError(
            f"prior must hold one log-odds per column, shape ({count},); got {prior.shape}."
        )
    return as_count("n_features", count)
