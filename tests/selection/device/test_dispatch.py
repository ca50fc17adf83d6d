import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from jaxmc import cv_scorer
from tests.selection.device.reference import BINARY_Y, WIDE, WIDE_Y, X, Y


class ShiftedRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("model", "table", "y", "params", "reason"),
    [
        (ShiftedRidge(), X, Y, {}, "no ShiftedRidge"),
        (Ridge(fit_intercept=False), X, Y, {}, "fit_intercept=False"),
        (Ridge(solver="sag"), X, Y, {}, "solver='sag'"),
        (Ridge(-1), X, Y, {}, "penalty"),
        (KNeighborsClassifier(p=1), X, BINARY_Y, {}, "p=1"),
        (KNeighborsClassifier(500), X, BINARY_Y, {}, "scikit-learn itself fails"),
        (LDA(solver="lsqr", shrinkage=0.5), X, BINARY_Y, {}, "shrinkage"),
        (make_pipeline(PCA(1), Ridge()), X, Y, {}, "StandardScaler"),
        (LDA(), scipy.sparse.csr_array(X), BINARY_Y, {}, "scikit-learn itself fails"),
        (Ridge(), X, np.c_[Y, Y], {}, "one column"),
        (Ridge(), X, Y, {"scoring": "neg_max_error"}, "no metric"),
        (Ridge(), X, Y, {"params": {"sample_weight": np.r_[-0.1, Y[1:] ** 2]}}, "non-negative"),
        (LinearRegression(), X[:, :1] + 1e-4 * X, Y, {}, "collinear"),
        (LinearRegression(), WIDE * np.geomspace(1, 1e7, 150)[None], WIDE_Y, {}, "unequal"),
        (Ridge(), X, 1e20 * Y, {}, "float32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_input_uses_host_and_gives_reason(model, table, y, params, reason):
    scorer = cv_scorer(model, table, y, backend="auto", **params)
    assert scorer.backend == "host" and reason in scorer.reason
    with pytest.raises(ValueError, match=reason):
        cv_scorer(model, table, y, backend="device", **params)
