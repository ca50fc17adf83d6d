"""Cross-validation of a batch of subsets, grouped by size and split into chunks that fit memory."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._pytree import pytree_dataclass, replace_fields, static_field
from jaxmc.selection.device.folds import ColumnSlots, FoldModel
from jaxmc.selection.device.metrics import LABEL_METRICS, METRICS, MetricInputs

# A CPU is fastest while a chunk stays in its cache, and a GPU with larger chunks.
MAX_CPU_CHUNK_FLOATS = 2**17
MAX_CHUNK_FLOATS = 2**25


class SlotScorer(Protocol):
    """A pytree that scores one subset, whose columns are gathered into slots."""

    def score_slots(self, slots: ColumnSlots) -> jax.Array:
        """Return the score, or NaN if it cannot be computed. Higher is better."""

    def estimate_floats(self, slot_count: int) -> int:
        """Return the approximate working memory of one subset, in floats."""


@pytree_dataclass
class ModelFolds:
    """A built-in model and the test targets of every fold, stacked on a leading axis."""

    model: FoldModel
    targets: jax.Array  # [folds, classes or 1, test rows]
    row_weights: jax.Array  # [folds, test rows]
    min_log_proba: jax.Array  # [] see `MetricInputs`
    max_ambiguous_fraction: jax.Array  # [] of the test rows, before a score is unreliable
    n_features: int = static_field()
    metric: str = static_field()
    min_subset_size: int = static_field(default=1)  # a smaller subset scores minus infinity

    def score(self, masks: jax.Array | np.ndarray) -> tuple[jax.Array, jax.Array]:
        """Return `[batch]` scores, and whether each is unreliable: NaN, or determined by ties."""
        sizes = masks.sum(axis=1)
        scores = np.full(len(masks), -np.inf, self.row_weights.dtype)
        results: Any = scores, np.zeros(len(masks), bool)
        for lower, slot_count in zip([0, *self.slot_counts], self.slot_counts, strict=False):
            in_bucket = (max(lower + 1, self.min_subset_size) <= sizes) & (sizes <= slot_count)
            if isinstance(in_bucket, jax.Array) or in_bucket.any():  # compile only what is needed
                results = _score_bucket(self, masks, in_bucket, results, slot_count)
        return results

    @property
    def slot_counts(self) -> list[int]:
        """The bucket sizes. A subset is gathered into the smallest that holds it."""
        slot_count, slot_counts = 16, []
        while slot_count * self.model.gather_ratio < self.n_features:
            slot_counts.append(slot_count)
            slot_count *= 3
        return [*slot_counts, self.n_features]

    def with_strict_ties(self) -> "ModelFolds":
        """Return a copy for which one ambiguous row makes a score unreliable."""
        zero = jax.device_put(np.zeros((), self.max_ambiguous_fraction.dtype))
        return replace_fields(self, max_ambiguous_fraction=zero)

    def score_slots(self, slots: ColumnSlots) -> jax.Array:
        is_too_small = slots.is_used.sum() < self.min_subset_size
        return jnp.where(is_too_small, -jnp.inf, _score_subset(self, slots)[0])

    def estimate_floats(self, slot_count: int) -> int:
        return self.model.estimate_floats(slot_count)


def score_selected(
    scorer: SlotScorer, masks: jax.Array, is_selected: jax.Array, slot_count: int
) -> jax.Array:
    """Return `[batch]` scores: minus infinity on failure, and where `is_selected` is false."""
    chunk_size = get_chunk_size(scorer.estimate_floats(slot_count))
    scores = jnp.full(len(masks), -jnp.inf, float)
    scores = _update_in_chunks(
        scorer.score_slots, masks, is_selected, scores, slot_count, chunk_size
    )
    return jnp.where(jnp.isnan(scores), -jnp.inf, scores)


@functools.partial(jax.jit, static_argnames="slot_count")
def _score_bucket(
    folds: ModelFolds,
    masks: jax.Array,
    in_bucket: jax.Array,
    results: tuple[jax.Array, jax.Array],
    slot_count: int,
) -> tuple[jax.Array, jax.Array]:
    minimum = folds.model.min_chunk_size if slot_count == folds.n_features else 1
    chunk_size = get_chunk_size(folds.estimate_floats(slot_count), minimum)
    score = functools.partial(_score_subset, folds)
    return _update_in_chunks(score, masks, in_bucket, results, slot_count, chunk_size)


def _update_in_chunks[R](
    score: Callable[[ColumnSlots], R],
    masks: jax.Array,
    is_selected: jax.Array,
    results: R,
    slot_count: int,
    chunk_size: int,
) -> R:
    """Return `results`, updated at the indices where `is_selected` is true."""
    chunk_size = min(len(masks), chunk_size)
    queue = jnp.flatnonzero(is_selected, size=len(masks) + chunk_size, fill_value=len(masks))

    def score_chunk(index: jax.Array, results: R) -> R:
        indices = jax.lax.dynamic_slice_in_dim(queue, index * chunk_size, chunk_size)
        chunk = masks.at[indices].get(mode="fill", fill_value=False)
        values = jax.vmap(lambda mask: score(ColumnSlots.from_mask(mask, slot_count)))(chunk)
        return jax.tree.map(lambda a, b: a.at[indices].set(b, mode="drop"), results, values)

    return jax.lax.fori_loop(0, -(-is_selected.sum() // chunk_size), score_chunk, results)


def _score_subset(folds: ModelFolds, slots: ColumnSlots) -> tuple[jax.Array, jax.Array]:
    def score_fold(fold: tuple[FoldModel, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        model, targets, weights = fold
        values, is_value_ambiguous, is_class_ambiguous = model.predict(slots)
        inputs = MetricInputs(
            values, model.log_proba(values), targets, weights, folds.min_log_proba
        )
        score = METRICS[folds.metric](inputs)
        is_ambiguous = is_class_ambiguous if folds.metric in LABEL_METRICS else is_value_ambiguous
        return jnp.where(jnp.isnan(values[0, 0]), jnp.nan, score), jnp.sum(is_ambiguous * weights)

    scores, fractions = jax.lax.map(score_fold, (folds.model, folds.targets, folds.row_weights))
    score = scores.mean()
    return score, jnp.isnan(score) | (fractions.mean() > folds.max_ambiguous_fraction)


def get_chunk_size(floats_per_subset: int, minimum: int = 1) -> int:
    """Return how many subsets to score at once: a power of two, about `minimum` or more."""
    limit = MAX_CPU_CHUNK_FLOATS if jax.default_backend() == "cpu" else MAX_CHUNK_FLOATS
    size = max(limit // floats_per_subset, min(minimum, MAX_CHUNK_FLOATS // floats_per_subset))
    return 2 ** (max(1, size).bit_length() - 1)
