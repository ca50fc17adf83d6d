"""A user's JAX function of one subset and one fold, mapped over batches and folds."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._pytree import pytree_dataclass
from jaxmc._tracing import TracedFunction
from jaxmc.selection.device.batching import get_chunk_size
from jaxmc.selection.device.folds import Split

# (mask, X_train, y_train, X_test, y_test) -> a scalar score
FoldScorer = Callable[[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array], jax.Array]


@pytree_dataclass
class CustomFolds:
    """The table, and the row indices of each fold. It has the methods of `ModelFolds`."""

    scorers: list[FoldScorer]  # one for each entry of `splits`
    X: jax.Array  # [rows, features]
    y: jax.Array  # [rows]
    splits: list[tuple[jax.Array, jax.Array]]  # [folds, rows] indices, for each fold size

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @jax.jit
    def score(self, masks: jax.Array | np.ndarray) -> tuple[jax.Array, jax.Array]:
        def score_fold(scorer: FoldScorer, split: tuple[jax.Array, jax.Array]) -> jax.Array:
            data = [array[rows] for rows in split for array in (self.X, self.y)]
            chunk_size = get_chunk_size(self.X.size)
            return jax.lax.map(lambda mask: scorer(mask, *data), masks, batch_size=chunk_size)

        pairs = zip(self.scorers, self.splits, strict=True)
        scores = jnp.concatenate(
            [jax.lax.map(functools.partial(score_fold, scorer), splits) for scorer, splits in pairs]
        )
        if scores.ndim != 2:
            raise ValueError(f"backend must return one number; got shape {scores.shape[2:]}.")
        mean = scores.astype(float).mean(axis=0)
        is_valid = masks.any(axis=1) & ~jnp.isnan(mean)
        return jnp.where(is_valid, mean, -jnp.inf), jnp.zeros(len(masks), bool)

    def with_strict_ties(self) -> "CustomFolds":
        return self


def build_custom_folds(
    scorer: FoldScorer, table: np.ndarray, target: np.ndarray, splits: list[Split]
) -> CustomFolds:
    """Copy the data to the device, and wrap `scorer` once for each distinct fold size."""
    X, y = jnp.asarray(table, float), jnp.asarray(target)
    splits_by_size: dict[tuple[int, int], list[Split]] = {}
    for train, test in splits:
        splits_by_size.setdefault((len(train), len(test)), []).append((train, test))

    def trace_scorer(sizes: tuple[int, int]) -> TracedFunction:
        data = [jax.ShapeDtypeStruct((n, *a.shape[1:]), a.dtype) for n in sizes for a in (X, y)]
        return TracedFunction(scorer, jax.ShapeDtypeStruct(X.shape[1:], bool), *data)

    def stack_splits(sizes: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
        train, test = zip(*splits_by_size[sizes], strict=True)
        return jnp.asarray(np.stack(train)), jnp.asarray(np.stack(test))

    fold_sizes = sorted(splits_by_size)
    return CustomFolds([*map(trace_scorer, fold_sizes)], X, y, [*map(stack_splits, fold_sizes)])
