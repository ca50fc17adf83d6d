"""Pools of one shape, so that the tests share their compilations."""

import numpy as np

ROWS = 200


def make_blobs(classes=2, seed=0):
    """Return well separated clusters around a circle, and each row's cluster."""
    y = np.arange(ROWS) % classes
    centers = np.column_stack([np.cos(2 * np.pi * y / classes), np.sin(2 * np.pi * y / classes)])
    return centers + np.random.default_rng(seed).normal(size=(ROWS, 2)) * 0.4 / classes, y


def label_rows(learner, answers, count):
    for _ in range(count):
        asked = learner.ask()
        learner.tell(asked, answers[asked])
    return learner


def compute_error(learner, X, y):
    return np.mean(learner.predict(X) != y)
