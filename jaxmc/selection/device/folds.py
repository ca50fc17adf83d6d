"""Types and functions that the device models share: a standardized fold, a subset, a prediction."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

ROW_BLOCK_SIZE = 8  # rows are padded to a multiple of this
_VARIANCE_BLOCK_SIZE = 1024  # rows
type ModelArray = Any  # NumPy while a model is built, then a JAX array with a leading fold axis
type Split = tuple[np.ndarray, np.ndarray]  # the indices of the training and the test rows


class UnsupportedError(ValueError):
    """The device cannot reproduce scikit-learn's score. The message gives the reason."""


class SampleWeights(NamedTuple):
    """The `[rows]` sample weights that each consumer receives, or None."""

    scaler: np.ndarray | None = None
    model: np.ndarray | None = None
    metric: np.ndarray | None = None


class StandardizedFold(NamedTuple):
    """One fold in NumPy, transposed and zero-padded to the row count of the largest fold.

    Columns are centered and scaled in float64, so a large mean costs no precision in float32.
    """

    train: np.ndarray  # [features, rows] with weighted mean 0 and variance 1, or all zero
    test: np.ndarray  # [features, test rows] under the same transformation
    scales: np.ndarray  # [features] factors that give the estimator's input, after any scaler
    targets: np.ndarray  # [classes, rows] one-hot, or [1, rows] for regression
    weights: np.ndarray  # [rows] sample weights times class weights, and 0 for padding


class ColumnSlots(NamedTuple):
    """The columns of one subset: gathered into a fixed number of slots, or masked in place."""

    is_used: jax.Array  # [slots] bool
    indices: jax.Array | None  # [slots], or None if every column has its own slot

    @classmethod
    def from_mask(cls, mask: jax.Array, slot_count: int) -> "ColumnSlots":
        """Assign the columns in the `[features]` `mask` to the first of `slot_count` slots."""
        if slot_count == len(mask):
            return cls(mask, None)
        ordinals = jnp.arange(1, slot_count + 1)
        counts = jnp.cumsum(mask)
        indices = jnp.minimum(jnp.searchsorted(counts, ordinals), len(mask) - 1)
        return cls(ordinals <= counts[-1], indices)

    def gather(self, array: jax.Array) -> jax.Array:
        """Map `[features, ...]` to `[slots, ...]`. The values in unused slots are arbitrary.

        Without `indices`, all subsets of a batch share `array` and the products with it.
        """
        if self.indices is None:
            return array
        return array.at[self.indices].get(mode="promise_in_bounds")

    def zero_unused(self, array: jax.Array) -> jax.Array:
        """Return the `[slots, n]` `array` with zeros in the unused slots."""
        return jnp.where(self.is_used[:, None], array, 0)


class FoldPrediction(NamedTuple):
    """A model's output on the test rows of one fold. It is NaN if the fit did not converge."""

    values: jax.Array  # [outputs, rows] with one output for regression and for two classes
    is_value_ambiguous: Any = False  # [rows] whether ties or rounding could change the values
    is_class_ambiguous: Any = False  # [rows] whether they could change the class


class FoldModel(Protocol):
    """A pytree of one fold's arrays, which fits and predicts for one subset."""

    gather_ratio: int  # gather only if `slot_count * gather_ratio` is below the feature count
    min_chunk_size: int  # without gathering, how many subsets share each pass over the table

    def predict(self, slots: ColumnSlots) -> FoldPrediction:
        """Fit on the columns in `slots`, and predict the test rows."""

    def log_proba(self, values: jax.Array) -> jax.Array:
        """Return `[classes, rows]` log-probabilities from `FoldPrediction.values`."""

    def estimate_floats(self, slot_count: int) -> int:
        """Return the approximate working memory of one subset, in floats."""


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Zero-pad the last axis to `row_count`, rounded up to a multiple of `ROW_BLOCK_SIZE`."""
    length = -(-row_count // ROW_BLOCK_SIZE) * ROW_BLOCK_SIZE
    result = np.zeros((*array.shape[:-1], length))
    result[..., : array.shape[-1]] = array
    return result


def standardize_fold(
    train: np.ndarray, test: np.ndarray, weights: np.ndarray, scaler_weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `StandardizedFold.train`, `test` and `scales`.

    The inputs are `[rows, features]` arrays, which may be overwritten. `weights` are the model's.
    `scaler_weights` are those of a `StandardScaler`, or None if the columns are not scaled.
    """
    train, test = train.astype(float, copy=False), test.astype(float, copy=False)
    is_constant = _is_constant(train, weights)
    scaler_std = 1 if scaler_weights is None else _compute_scaler_std(train, scaler_weights)
    mean = weights @ train / weights.sum()
    train -= mean
    test -= mean
    std = np.sqrt(np.einsum("r,rf,rf->f", weights, train, train) / weights.sum())
    std[is_constant] = 1
    scales = std / scaler_std
    if not is_constant.all():  # a constant column must not determine the largest scale
        scales = np.where(is_constant, scales[~is_constant].max(), scales)
    for rows in (train, test):
        rows *= ~is_constant / std
    train[weights == 0] = 0
    return train.T, test.T, scales


def _is_constant(train: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `[features]` whether the rows of positive weight are equal up to rounding."""
    rows = train if weights.all() else train[weights > 0]
    return np.ptp(rows, axis=0) <= len(rows) * np.finfo(float).eps * np.abs(rows[0])


def _compute_scaler_std(train: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `StandardScaler.scale_`, which is 1 for a constant column."""
    mean = weights @ train / weights.sum()
    variance = np.zeros(train.shape[1])
    for start in range(0, len(train), _VARIANCE_BLOCK_SIZE):  # avoids a copy of the table
        block = slice(start, start + _VARIANCE_BLOCK_SIZE)
        variance += weights[block] @ (train[block] - mean) ** 2 / weights.sum()
    return np.sqrt(np.where(_is_constant(train, weights), 1, variance))


def compute_log_proba(values: jax.Array) -> jax.Array:
    """Return the log-softmax of `[outputs, rows]` decision values. Two classes have one output."""
    if len(values) == 1:
        return jax.nn.log_sigmoid(jnp.concatenate([-values, values]))
    shifted = values - values.max(axis=0, keepdims=True)
    is_max = jax.nn.one_hot(values.argmax(axis=0), len(values), dtype=bool, axis=0)
    # log_softmax would round every confident row to 0, which ROC AUC would count as ties.
    return shifted - jnp.log1p(jnp.sum(jnp.exp(shifted), axis=0, where=~is_max, keepdims=True))


def is_near_boundary(values: jax.Array, tolerance: float) -> jax.Array:
    """Return `[rows]` whether an error of `tolerance` in `values` could change the class."""
    if len(values) == 1:
        return jnp.abs(values[0]) <= tolerance
    return jnp.sum(values >= values.max(axis=0, keepdims=True) - tolerance, axis=0) > 1
