import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier

from jaxmc import cv_scorer
from tests.selection.device.reference import (
    BINARY_Y,
    MASKS,
    MULTICLASS_Y,
    WIDE,
    WIDE_Y,
    X,
    Y,
    assert_matches,
    compute_expected,
)
from tests.selection.estimators import with_scaler


def test_auto_rescores_ties_on_host_under_jit_and_vmap():
    model, table = with_scaler(KNeighborsClassifier(4)), np.sign(X)
    masks = np.tri(12, dtype=bool)[[0, 1, 2, 3]]
    scorer = cv_scorer(model, table, MULTICLASS_Y, backend="auto")
    expected = compute_expected(model, table, MULTICLASS_Y, masks)
    np.testing.assert_allclose(scorer(masks), expected, 1e-6)
    batched = jax.jit(lambda scorer, masks: jax.vmap(scorer)(masks))(
        scorer, masks.reshape(2, 2, 12)
    )
    np.testing.assert_allclose(batched.ravel(), expected, 1e-6)


def test_auto_rescores_nearly_singular_subset_on_host():
    table = np.c_[WIDE[:, :1] + 1e-5 * WIDE_Y[:, None], WIDE[:, :-1]]
    masks = np.arange(150)[None] < 2
    assert_matches(LinearRegression(), table, WIDE_Y + 3 * WIDE[:, 0], masks, backend="auto")


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (LogisticRegression(max_iter=3), X),
        (LogisticRegression(tol=0.2), X),
        (KNeighborsClassifier(), X + 1e8),
        (LinearRegression(), np.float32(X + 1e6)),
    ],
)
def test_auto_uses_host_if_sklearn_is_inexact(model, table):
    assert cv_scorer(model, table, BINARY_Y, backend="auto").backend == "host"


def test_mixed_numeric_dataframe_matches_array():
    frame = pd.DataFrame(X).convert_dtypes()
    frame[0] = X[:, 0] > 0
    scores = cv_scorer(Ridge(), frame, pd.Series(Y), backend="device")(MASKS)
    np.testing.assert_allclose(
        scores, compute_expected(Ridge(), frame.to_numpy(float), Y, MASKS), 0, 1e-4
    )
