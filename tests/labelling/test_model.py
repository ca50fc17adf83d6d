"""Padding of the learner's model."""

import jax.numpy as jnp

from jaxmc import ActiveLearner
from tests.labelling.pools import ROWS, compute_error, label_rows, make_blobs

X, Y = make_blobs()


def test_new_classes_and_labels_do_not_recompile(compilations):
    rows, y = make_blobs(6)
    learner = label_rows(ActiveLearner(rows, budget=3), y, 1)
    assert learner.predict(rows).shape == (ROWS,)
    compilations.clear()
    learner.skip(label_rows(learner, y, 14).ask(3))
    assert len(learner.ask(7)) == 7 and compute_error(learner, rows, y) < 0.02
    assert compilations == []


def test_custom_kernel_may_be_undefined_at_origin():
    def cosine(A, B):
        A, B = (rows / jnp.linalg.norm(rows, axis=1, keepdims=True) for rows in (A, B))
        return A @ B.T

    learner = label_rows(ActiveLearner(X, classes=[0, 1], kernel=cosine, scale=False), Y, 4)
    assert compute_error(learner, X, Y) < 0.02
