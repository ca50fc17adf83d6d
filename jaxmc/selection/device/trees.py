"""Gradient-boosted histogram trees: the proxy for estimators that the device does not reproduce.

The trees of all folds grow together, one level at a time. A leaf has one value per output.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxmc._math import dot
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc.selection.device.folds import ColumnSlots, Split


@dataclasses.dataclass(frozen=True)
class BoostingConfig:
    """Of six settings, these ranked subsets most like default LightGBM, on six tables."""

    tree_count: int = 8
    depth: int = 4
    bin_count: int = 32
    learning_rate: float = 0.5
    penalty_rows: float = 5.0  # the L2 penalty of a leaf, as the curvature of this many rows


CONFIG = BoostingConfig()


@pytree_dataclass
class BoostedTreeFolds:
    """Scores a subset by minus the out-of-fold squared error of the values or probabilities."""

    bins: jax.Array  # [features, rows]
    targets: jax.Array  # [outputs, rows] values, or indicators: one for two classes
    train_weights: jax.Array  # [folds, rows] with mean 1 over the table
    test_weights: jax.Array  # [folds, rows] that sum to 1
    initial_margins: jax.Array  # [outputs]
    is_classifier: bool = static_field()

    def score_slots(self, slots: ColumnSlots) -> jax.Array:
        bins = slots.zero_unused(slots.gather(self.bins))
        fold_scores = jax.vmap(functools.partial(self._score_fold, bins))
        return fold_scores(self.train_weights, self.test_weights).sum()

    def estimate_floats(self, slot_count: int) -> int:
        return self.train_weights.size * max(slot_count, CONFIG.bin_count) * len(self.targets)

    def _score_fold(self, bins: jax.Array, train: jax.Array, test: jax.Array) -> jax.Array:
        penalty = CONFIG.penalty_rows / (4 if self.is_classifier else 1)

        def add_tree(_: jax.Array, margins: jax.Array) -> jax.Array:
            values = self._predict(margins)
            curvatures = values * (1 - values) if self.is_classifier else jnp.ones_like(values[:1])
            statistics = jnp.vstack([self.targets - values, curvatures.sum(axis=0)]) * train[None]
            return margins + CONFIG.learning_rate * _fit_tree(bins, statistics, penalty)

        margins = jnp.broadcast_to(self.initial_margins[:, None], self.targets.shape)
        margins = jax.lax.fori_loop(0, CONFIG.tree_count, add_tree, margins)
        return -jnp.sum((self._predict(margins) - self.targets) ** 2 * test[None])

    def _predict(self, margins: jax.Array) -> jax.Array:
        if not self.is_classifier:
            return margins
        return jax.nn.sigmoid(margins) if len(margins) == 1 else jax.nn.softmax(margins, axis=0)


def build_tree_folds(
    X: np.ndarray, targets: np.ndarray, weights: np.ndarray, splits: list[Split], classify: bool
) -> BoostedTreeFolds:
    """Bin the columns and copy them to the device.

    Args:
        X: `[rows, features]` finite numbers.
        targets: `[rows]` class indices if `classify`, and otherwise `[rows, outputs]` values.
        weights: `[rows]` sample weights.
        splits: The training and test indices of each fold.
        classify: Whether to minimize the log loss, and not the squared error.
    """
    quantiles = (scipy.stats.rankdata(X.T, axis=1) - 0.5) / len(X)
    # Narrow bins in the tails separate the extreme rows, which dominate a squared error.
    bins = (CONFIG.bin_count * np.arccos(1 - 2 * quantiles) / np.pi).astype(np.int32)
    row_weights = np.zeros((2, len(splits), len(X)))
    for fold, (train, test) in enumerate(splits):
        row_weights[0, fold, train], row_weights[1, fold, test] = weights[train], weights[test]
    if classify:
        targets = np.unique(targets) == targets[:, None]
        margins = np.log(np.average(targets, axis=0, weights=weights) + 1e-6)
        if len(margins) == 2:
            targets, margins = targets[:, 1:], np.diff(margins)
    else:
        margins = np.average(targets, axis=0, weights=weights)
    train_weights, test_weights = row_weights[0] / weights.mean(), row_weights[1]
    arrays = targets.T, train_weights, test_weights / test_weights.sum(), margins
    floats = (array.astype(jnp.result_type(float)) for array in arrays)
    return BoostedTreeFolds(*jax.device_put((bins, *floats)), classify)  # type: ignore[call-arg]


def _fit_tree(bins: jax.Array, statistics: jax.Array, penalty: float) -> jax.Array:
    """Return `[outputs, rows]` Newton steps. `statistics` stacks residuals and curvatures."""
    take = functools.partial(jnp.take_along_axis, mode="promise_in_bounds")
    nodes = jnp.zeros(bins.shape[1], jnp.int32)
    for node_count in 2 ** np.arange(CONFIG.depth):
        left = compute_left_sums(bins, statistics, nodes, int(node_count))
        sides = jnp.stack([left, left[..., -1:] - left], axis=1)
        sides = sides.reshape(len(statistics), 2, node_count, -1)
        gains = jnp.sum(jnp.sum(sides[:-1] ** 2, axis=0) / (sides[-1] + penalty), axis=0)
        best = gains.argmax(axis=-1).astype(jnp.int32)
        columns, thresholds = jnp.divmod(take(best, nodes, 0), CONFIG.bin_count)
        nodes += int(node_count) * (take(bins, columns[None], 0)[0] > thresholds)
    sums = take(sides, best[None, None, :, None], 3).reshape(len(statistics), -1)
    return take(sums[:-1] / (sums[-1:] + penalty), nodes[None], 1)


def compute_left_sums(
    bins: jax.Array, statistics: jax.Array, nodes: jax.Array, node_count: int
) -> jax.Array:
    """Return `[statistics, nodes, columns, bins]` sums over each node's rows up to each bin."""
    return jax.lax.platform_dependent(
        bins,
        statistics,
        nodes,
        cpu=functools.partial(sum_by_scatter, node_count=node_count),
        default=functools.partial(sum_by_product, node_count=node_count),
    )


def sum_by_product(
    bins: jax.Array, statistics: jax.Array, nodes: jax.Array, node_count: int
) -> jax.Array:
    """`compute_left_sums` as one matrix product, which is deterministic on a GPU."""
    is_left = bins[:, None] <= jnp.arange(CONFIG.bin_count)[None, :, None]
    by_node = statistics[:, None] * jax.nn.one_hot(nodes, node_count, axis=0)[None]
    return jnp.einsum("snr,cbr->sncb", by_node, is_left.astype(float), precision="highest")


def sum_by_scatter(
    bins: jax.Array, statistics: jax.Array, nodes: jax.Array, node_count: int
) -> jax.Array:
    """`compute_left_sums` for a CPU: 1.5 to 2 times as fast as the product, on 2,048 rows."""
    shape = node_count, len(bins), CONFIG.bin_count
    indices = (nodes[None] * len(bins) + jnp.arange(len(bins))[:, None]) * shape[-1] + bins

    def accumulate(pair: jax.Array) -> jax.Array:  # a complex number is two sums in one update
        sums = jnp.zeros(np.prod(shape), pair.dtype).at[indices.ravel()]
        updates = jnp.broadcast_to(pair[None], bins.shape).ravel()
        total = sums.add(updates, mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.stack([total.real, total.imag])

    padded = jnp.pad(statistics, ((0, len(statistics) % 2), (0, 0)))
    histograms = jax.vmap(accumulate)(jax.lax.complex(padded[::2], padded[1::2]))
    histograms = histograms.reshape(-1, *shape)[: len(statistics)]
    return dot(histograms, jnp.triu(jnp.ones((shape[-1], shape[-1]))))
