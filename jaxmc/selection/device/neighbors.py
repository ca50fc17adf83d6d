"""k-nearest neighbors: a matrix product finds candidates, and exact distances order them."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import dot
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc.selection.device.folds import (
    ROW_BLOCK_SIZE,
    ColumnSlots,
    FoldPrediction,
    ModelArray,
    StandardizedFold,
)

_EXTRA_NEIGHBORS = 2  # candidates beyond the k-th, which detect a tie with it
_PADDING_DISTANCE = 1e30
# Distances per subset and tile. A CPU is fastest while they stay in its cache.
MAX_CPU_TILE_DISTANCES = 2**18
MAX_TILE_DISTANCES = 2**22


@pytree_dataclass
class NeighborsModel:
    """Predicts the mean target of the `k` nearest rows: for classes, the vote fractions."""

    train: ModelArray  # [features, rows]
    test: ModelArray  # [features, test rows]
    targets: ModelArray  # [rows] class indices, or values
    padding: ModelArray  # [rows] `_PADDING_DISTANCE` for padding rows, and otherwise 0
    k: int = static_field()
    class_count: int = static_field()  # 0 for regression

    gather_ratio = 1
    min_chunk_size = 1
    log_proba = staticmethod(jnp.log)

    def predict(self, slots: ColumnSlots) -> FoldPrediction:
        train, test = (
            slots.zero_unused(slots.gather(columns)) for columns in (self.train, self.test)
        )
        norms = jnp.sum(train**2, axis=0) + self.padding
        train_rows = train.T

        def predict_row(point: jax.Array) -> FoldPrediction:
            norm = jnp.sum(point**2)
            approximate = norms - 2 * dot(point, train)
            candidates = _find_nearest(
                approximate, norm, min(self.k + _EXTRA_NEIGHBORS, len(train_rows))
            )
            differences = train_rows.at[candidates].get(mode="promise_in_bounds") - point[None]
            distances = jnp.sum(differences**2, axis=1) + self.padding[candidates]
            return self._aggregate_neighbors(distances, self.targets[candidates], norm)

        tile_size, test_count = self._get_tile_size(), test.shape[1]
        # Without padding, `map` would compile a second body for the remainder.
        points = jnp.pad(test.T, ((0, -test_count % tile_size), (0, 0)))
        votes = jax.lax.map(predict_row, points, batch_size=tile_size)
        votes = jax.tree.map(lambda array: array[:test_count], votes)
        return votes._replace(values=votes.values.T)

    def _aggregate_neighbors(
        self, distances: jax.Array, targets: jax.Array, norm: jax.Array
    ) -> FoldPrediction:
        order = jnp.arange(len(distances))
        left, right = distances[:, None], distances[None]
        ranks = jnp.sum((right < left) | ((right == left) & (order[None] < order[:, None])), 1)
        is_neighbor, is_kth = ranks < self.k, ranks == self.k - 1
        kth_distance, kth_target = (
            jnp.sum(jnp.where(is_kth, array, 0)) for array in (distances, targets)
        )

        # Rounded coordinates perturb every distance. The candidate search has a larger error.
        eps = jnp.finfo(distances.dtype).eps
        equals_kth = jnp.abs(distances - kth_distance) <= 4 * eps * (
            jnp.sqrt(kth_distance * norm) + kth_distance
        )
        may_miss_tie = distances.max() - kth_distance <= 8 * eps * (norm + kth_distance)
        is_tied = may_miss_tie | (
            jnp.any(equals_kth & ~is_neighbor) & jnp.any(equals_kth & (targets != kth_target))
        )
        if not self.class_count:
            return FoldPrediction(jnp.sum(targets * is_neighbor)[None] / self.k, is_tied, is_tied)
        one_hot = targets[:, None] == jnp.arange(self.class_count)[None]
        votes = jnp.sum(one_hot & is_neighbor[:, None], axis=0)
        certain_votes = jnp.sum(one_hot & (is_neighbor & ~equals_kth)[:, None], axis=0)
        return FoldPrediction(
            votes / self.k, is_tied, is_tied & (2 * certain_votes.max() <= self.k)
        )

    def _get_tile_size(self) -> int:
        """Return how many test rows to process at once, in tiles of equal size."""
        row_count, test_count = self.train.shape[-1], self.test.shape[-1]
        limit = MAX_CPU_TILE_DISTANCES if jax.default_backend() == "cpu" else MAX_TILE_DISTANCES
        max_tile_size = max(128, limit // row_count)  # fewer test rows make the matrix product slow
        return math.ceil(test_count / math.ceil(test_count / max_tile_size))

    def estimate_floats(self, slot_count: int) -> int:
        row_count, test_count = self.train.shape[-1], self.test.shape[-1]
        return row_count * self._get_tile_size() + slot_count * (
            row_count + test_count * (self.k + _EXTRA_NEIGHBORS)
        )


def _find_nearest(distances: jax.Array, offset: jax.Array, count: int) -> jax.Array:
    """Return the indices of the `count` smallest distances, from the `count` nearest blocks."""
    if len(distances) <= 2 * count * ROW_BLOCK_SIZE:
        return _find_smallest(distances + offset, count)
    blocks = distances.reshape(-1, ROW_BLOCK_SIZE)
    block_indices = _find_smallest(blocks.min(axis=1) + offset, count)
    indices = _find_smallest(
        blocks.at[block_indices].get(mode="promise_in_bounds").ravel() + offset, count
    )
    return block_indices[indices // ROW_BLOCK_SIZE] * ROW_BLOCK_SIZE + indices % ROW_BLOCK_SIZE


def _find_smallest(values: jax.Array, count: int) -> jax.Array:
    """Return the indices of the `count` smallest values.

    On the CPU `top_k` is scalar code, but `min` is vectorized. So each value stores its index in
    its lowest bits, which also makes the values distinct.
    """
    int_dtype = jnp.result_type(int)
    index_mask = 2 ** (len(values) - 1).bit_length() - 1
    bits = jnp.maximum(values, 1 / _PADDING_DISTANCE).view(int_dtype)
    tagged = ((bits & ~index_mask) | jnp.arange(len(values))).view(values.dtype)

    def find_next(previous: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        smallest = jnp.where(tagged > previous, tagged, jnp.inf).min()
        return smallest, smallest

    _, smallest = jax.lax.scan(find_next, jnp.zeros((), values.dtype), length=count)
    return smallest.view(int_dtype) & index_mask


def build_neighbors(fold: StandardizedFold, k: int, classify: bool) -> NeighborsModel:
    """Build k-NN with Euclidean distances and uniform weights."""
    scales = (fold.scales / fold.scales.max())[:, None]
    return NeighborsModel(
        train=fold.train * scales,
        test=fold.test * scales,
        targets=fold.targets.argmax(axis=0) if classify else fold.targets[0],
        padding=np.where(fold.weights > 0, 0, _PADDING_DISTANCE),
        k=k,
        class_count=len(fold.targets) if classify else 0,
    )
