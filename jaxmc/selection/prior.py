"""`selection_prior`: log-odds for `FeatureSubsets`, from two rankings and their scores."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import type_of_target

from jaxmc._validation import is_traced
from jaxmc.selection.numeric_table import NumericTable
from jaxmc.selection.rankings import compute_ranks, rank_by_forest
from jaxmc.selection.tables import as_table


@dataclasses.dataclass(frozen=True)
class PriorConfig:
    """The constants of the prior. All are heuristic."""

    size_count: int = 24  # how many values of k are scored
    logit_slope: int = 3  # at twice the center's rank, the odds are 1 to 2**logit_slope
    size_scale: int = 128  # the prior over k is proportional to exp(-k / size_scale)
    temperature_scale: float = 6.7  # the temperature, in units of loss / rows


CONFIG = PriorConfig()


def selection_prior(
    key: jax.Array, scorer: Callable[[jax.Array], jax.Array], X: Any, y: Any
) -> jax.Array:
    """Return `[features]` log-odds of keeping each column, for `FeatureSubsets(scorer, prior)`.

    Extra trees and correlation each rank the columns, and `scorer` scores their top-k subsets. The
    log-odds are `3 * log(k / rank)`, clipped, where `k` is the mean size weighted by those scores.

    Args:
        key: Seeds the trees. It may be traced, under `jit` or `vmap`.
        scorer: A function from `[batch, features]` masks to `[batch]` scores.
        X, y: The `[rows, features]` table and its target. They must not be traced.
    """
    if is_traced(X, y):
        raise TypeError("X and y must not be traced. Close over them, or call this outside jit.")
    X = as_table(X)
    check_consistent_length(X, y)
    row_count, column_count = X.shape
    if (scorer_count := getattr(scorer, "n_features", column_count)) != column_count:
        raise ValueError(f"X has {column_count} columns, but scorer.n_features is {scorer_count}.")
    classify = getattr(scorer, "is_classifier", None)
    if classify is None:
        classify = y is not None and not type_of_target(y).startswith("continuous")

    def rank_columns(seed: Any) -> np.ndarray:
        table, generator = (
            NumericTable(X, y, classify),
            np.random.default_rng(int(np.asarray(seed))),
        )
        relevances = rank_by_forest(table, generator), table.squared_correlations
        return np.array([compute_ranks(values, generator) for values in relevances], np.int32)

    seed = jax.random.randint(key, (), 0, 2**31 - 1)
    shape = jax.ShapeDtypeStruct((2, column_count), jnp.int32)
    if is_traced(seed):
        ranks = jax.pure_callback(rank_columns, shape, seed, vmap_method="sequential")
    else:
        ranks = rank_columns(seed)
    sizes = np.unique(np.geomspace(1, column_count, CONFIG.size_count).round().astype(int))
    masks = ranks[:, None] < sizes[None, :, None]
    scores = scorer(jnp.asarray(masks).reshape(-1, column_count)).reshape(2, -1)
    return _compute_logits(ranks, sizes, scores, _estimate_temperature(scores, row_count))


@jax.jit
def _estimate_temperature(scores: jax.Array, row_count: int) -> jax.Array:
    """Return the score difference that corresponds to one unit of log-likelihood."""
    is_finite = jnp.isfinite(scores)
    best = scores.max(initial=-jnp.inf, where=is_finite)
    worst = scores.min(initial=jnp.inf, where=is_finite)
    loss = jnp.abs(jnp.where(best > 0, 1, 0) - best)
    # The lower bounds keep the temperature positive when the best score is perfect.
    loss = jnp.maximum(loss, (best - worst) / row_count)
    temperature = CONFIG.temperature_scale * loss / row_count + 1e-6 * jnp.abs(best)
    return jnp.where(is_finite.any() & (temperature > 0), temperature, 1e-6)


@jax.jit
def _compute_logits(
    ranks: jax.Array, sizes: jax.Array, scores: jax.Array, temperature: jax.Array
) -> jax.Array:
    """Return `[features]` logits that decrease with rank, and are zero at the posterior mean size.

    The argmax of `scores` is too noisy. `ranks` is `[rankings, features]`, and `scores` is
    `[rankings, sizes]`. If no score is finite, the logits are constant.
    """
    is_finite = jnp.isfinite(scores)
    best = scores.max(initial=-jnp.inf, where=is_finite)
    differences = jnp.where(is_finite, scores, -jnp.inf) - best
    spacing = jnp.gradient(jnp.log(sizes + 0.5)) if len(sizes) > 1 else jnp.ones(1)
    log_prior = jnp.log(jnp.asarray(spacing)) - sizes / CONFIG.size_scale
    posterior = jax.nn.softmax(differences / temperature + log_prior[None], axis=None)
    size = jnp.exp(jnp.sum(posterior.sum(axis=0) * jnp.log(sizes)))
    mean_log_ranks = jnp.sum(posterior.sum(axis=1, keepdims=True) * jnp.log1p(ranks), axis=0)
    merged_ranks = jnp.argsort(jnp.argsort(mean_log_ranks)) + 0.5
    # Clipping leaves some probability of dropping the best column, and of keeping the worst.
    logits = jnp.clip(
        CONFIG.logit_slope * jnp.log(size / merged_ranks),
        -jnp.log(2 * len(merged_ranks)),
        jnp.log(4 * size),
    )
    return jnp.where(is_finite.any(), logits, -jnp.log(len(merged_ranks)) / 2)
