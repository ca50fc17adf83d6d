"""scikit-learn's metrics on one fold, as functions of a model's values. Higher is better."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._math import dot


class MetricInputs(NamedTuple):
    """A model's outputs and the targets. XLA removes the fields that a metric does not read."""

    values: jax.Array  # [outputs, rows]
    log_proba: jax.Array  # [classes, rows]
    targets: jax.Array  # [classes, rows] one-hot, or [1, rows]; zero for padding
    row_weights: jax.Array  # [rows] sample weights that sum to 1; zero for padding
    min_log_proba: jax.Array  # [] the value at which scikit-learn clips a log-probability

    def mean(self, per_row: jax.Array) -> jax.Array:
        return dot(per_row, self.row_weights)

    def predict_classes(self) -> jax.Array:
        """Return the one-hot predicted classes. A tie goes to the first class."""
        if len(self.values) == 1:
            return jnp.concatenate([self.values <= 0, self.values > 0]).astype(float)
        return jax.nn.one_hot(self.values.argmax(axis=0), len(self.values), axis=0)


def _compute_accuracy(inputs: MetricInputs) -> jax.Array:
    return inputs.mean(inputs.predict_classes() * inputs.targets).sum()


def _compute_balanced_accuracy(inputs: MetricInputs) -> jax.Array:
    return jnp.nanmean(
        inputs.mean(inputs.predict_classes() * inputs.targets) / inputs.mean(inputs.targets)
    )


def _compute_f1(average: str | int, inputs: MetricInputs) -> jax.Array:
    predicted, support = inputs.predict_classes(), inputs.mean(inputs.targets)
    f1 = 2 * inputs.mean(predicted * inputs.targets) / (support + inputs.mean(predicted))
    if average == "macro":  # over the classes that are present or predicted, even with weight 0
        is_row = inputs.targets.any(axis=0, keepdims=True)
        return jnp.nansum(f1) / jnp.any(is_row & (inputs.targets + predicted > 0), axis=1).sum()
    return jnp.nansum(f1 * support) if average == "weighted" else jnp.nan_to_num(f1[average])


def _sum_by_threshold(
    values: jax.Array, positive: jax.Array, row_weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the `[rows]` positive and negative weight at each distinct value, highest first.

    Tied rows share one entry, and the entries that they leave unused are zero.
    """
    ranks = jnp.searchsorted(jnp.sort(-values), -values)
    zeros = jnp.zeros_like(row_weights)
    positives, negatives = (zeros.at[ranks].add(row_weights * p) for p in (positive, 1 - positive))
    return positives, negatives


def _compute_average_precision(positive_class: int, inputs: MetricInputs) -> jax.Array:
    def compute_area(values: jax.Array, positive: jax.Array) -> jax.Array:
        positives, negatives = _sum_by_threshold(values, positive, inputs.row_weights)
        precision = jnp.cumsum(positives) / jnp.cumsum(positives + negatives)
        return dot(jnp.where(positives > 0, precision, 0), positives) / positives.sum()

    if len(inputs.targets) == 2:
        sign = 1 if positive_class else -1
        return compute_area(sign * inputs.values[-1], inputs.targets[positive_class])
    # Unlike one-versus-rest ROC AUC, the scorer prefers decision values to probabilities.
    return jax.vmap(compute_area)(inputs.values, inputs.targets).mean()


def _compute_roc_auc(average: str, inputs: MetricInputs) -> jax.Array:
    def compute_area(values: jax.Array, positive: jax.Array) -> jax.Array:
        positives, negatives = _sum_by_threshold(values, positive, inputs.row_weights)
        area = dot(jnp.cumsum(positives) - positives / 2, negatives)
        return area / (positives.sum() * negatives.sum())

    if len(inputs.targets) == 2:
        return compute_area(inputs.values[-1], inputs.targets[1])
    areas = jax.vmap(compute_area)(inputs.log_proba, inputs.targets)
    return areas.mean() if average == "macro" else dot(areas, inputs.mean(inputs.targets))


def _compute_neg_log_loss(inputs: MetricInputs) -> jax.Array:
    return inputs.mean(jnp.maximum(inputs.log_proba, inputs.min_log_proba) * inputs.targets).sum()


def _compute_neg_brier(inputs: MetricInputs) -> jax.Array:
    total = inputs.mean((jnp.exp(inputs.log_proba) - inputs.targets) ** 2).sum()
    return -total / (2 if len(inputs.targets) == 2 else 1)


def _compute_neg_mse(inputs: MetricInputs) -> jax.Array:
    return -inputs.mean((inputs.values - inputs.targets)[0] ** 2)


def _compute_neg_mae(inputs: MetricInputs) -> jax.Array:
    return -inputs.mean(jnp.abs(inputs.values - inputs.targets)[0])


def _compute_r2(inputs: MetricInputs) -> jax.Array:
    y_true = inputs.targets[0]
    return 1 + _compute_neg_mse(inputs) / inputs.mean((y_true - inputs.mean(y_true)) ** 2)


Metric = Callable[[MetricInputs], jax.Array]

LABEL_METRICS: dict[str, Metric] = {
    "accuracy": _compute_accuracy,
    "balanced_accuracy": _compute_balanced_accuracy,
    "f1": functools.partial(_compute_f1, 1),
    "f1_first_class": functools.partial(_compute_f1, 0),
    "f1_macro": functools.partial(_compute_f1, "macro"),
    "f1_micro": _compute_accuracy,
    "f1_weighted": functools.partial(_compute_f1, "weighted"),
}
PROBABILITY_METRICS: dict[str, Metric] = {
    "roc_auc": functools.partial(_compute_roc_auc, "macro"),
    "roc_auc_ovr": functools.partial(_compute_roc_auc, "macro"),
    "roc_auc_ovr_weighted": functools.partial(_compute_roc_auc, "weighted"),
    "average_precision": functools.partial(_compute_average_precision, 1),
    "average_precision_first_class": functools.partial(_compute_average_precision, 0),
    "neg_log_loss": _compute_neg_log_loss,
    "neg_brier_score": _compute_neg_brier,
}
REGRESSION_METRICS: dict[str, Metric] = {
    "r2": _compute_r2,
    "neg_mean_squared_error": _compute_neg_mse,
    "neg_root_mean_squared_error": lambda inputs: -jnp.sqrt(-_compute_neg_mse(inputs)),
    "neg_mean_absolute_error": _compute_neg_mae,
}
# Unlike "neg_brier_score", it accepts decision values, and a fold that lacks a class.
BRIER_SURROGATE = "brier_surrogate"
CLASSIFICATION_METRICS = LABEL_METRICS | PROBABILITY_METRICS | {BRIER_SURROGATE: _compute_neg_brier}
METRICS = CLASSIFICATION_METRICS | REGRESSION_METRICS
