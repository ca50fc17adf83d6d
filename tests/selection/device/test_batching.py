import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from jaxmc import cv_scorer
from tests.selection.device.reference import MASKS, WIDE, WIDE_Y, X, Y, assert_matches
from tests.selection.estimators import with_scaler


@pytest.mark.parametrize(
    ("model", "y", "scoring"),
    [
        (with_scaler(Ridge(5)), WIDE_Y, None),
        (with_scaler(LogisticRegression()), WIDE_Y > 0, "neg_log_loss"),
    ],
    ids=["ridge", "logistic"],
)
def test_gathered_columns_on_wide_table(model, y, scoring):
    masks = np.random.default_rng(0).random((3, 150)) < np.array([[0.04], [0.06], [0.9]])
    assert_matches(model, WIDE, y, masks, scoring=scoring)


@pytest.mark.parametrize(
    "folds", [{"cv": TimeSeriesSplit(3)}, {"cv": GroupKFold(3), "groups": np.arange(120) ** 2 % 7}]
)
def test_folds_of_unequal_sizes(folds):
    assert_matches(Ridge(), X, Y, **folds)


def test_device_has_no_callback_and_scores_empty_subset_minus_infinity():
    scorer = cv_scorer(Ridge(), X, Y, backend="device")
    assert "callback" not in str(jax.make_jaxpr(scorer)(MASKS))
    assert scorer(np.zeros((1, 12), bool)).tolist() == [-np.inf]
    assert scorer(np.zeros((0, 12), bool)).shape == (0,)
    np.testing.assert_allclose(jax.jit(lambda: scorer(MASKS))(), scorer(MASKS), 1e-5)
