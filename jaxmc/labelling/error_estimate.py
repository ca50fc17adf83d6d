"""The expected error of a model on new rows, with an interval."""

import numpy as np

from jaxmc.labelling.config import ESTIMATE_CONFIG
from jaxmc.labelling.model import Model


def estimate_error(
    model: Model, instances: np.ndarray, labelled_fraction: float
) -> tuple[float, float, float]:
    """Return the error rate or the root mean squared error, and the ends of its 90% interval.

    `instances` are random unlabelled rows, whose loss is the one that the calibrated model expects.
    Queries remove the hard rows from a pool, so its `labelled_fraction` counts too, with
    leave-one-out losses.
    """
    targets, predictions = model.predict_left_out()
    is_regression = model.is_regression and not model.class_count
    if is_regression:
        expected_losses = model.predict_values(instances)[1] ** 2
        observed_losses = (predictions - targets) ** 2
    else:
        probabilities = model.predict_probabilities(instances)[:, : max(model.class_count, 1)]
        expected_losses = 1 - probabilities.max(axis=1)
        observed_losses = predictions.argmax(axis=1) != targets
    loss = (1 - labelled_fraction) * _compute_mean(expected_losses)
    loss += labelled_fraction * _compute_mean(observed_losses)

    config = ESTIMATE_CONFIG
    base, slope = config.regression_half_width if is_regression else config.class_half_width
    offsets = np.array([-1, 1]) * (base + slope / max(len(targets), 1) ** 0.5)
    if is_regression:
        low, high = loss**0.5 * np.exp(offsets)
        return loss**0.5, float(low), float(high)
    low, high = np.sin(np.clip(np.arcsin(loss**0.5) + offsets, 0, np.pi / 2)) ** 2
    return loss, float(low), float(high)


def _compute_mean(losses: np.ndarray) -> float:
    return float(losses.sum() / max(len(losses), 1))
