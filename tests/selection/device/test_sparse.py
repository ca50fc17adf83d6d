import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxmc import cv_scorer
from tests.selection.device.reference import BINARY_Y, MULTICLASS_Y, X, Y, assert_matches
from tests.selection.estimators import score_nearest_centroid

DENSE = X * (np.abs(X) > 0.5)


@pytest.mark.parametrize(
    ("model", "y", "scoring", "convert"),
    [
        (LinearRegression(), Y, None, scipy.sparse.csr_array),
        (Ridge(), Y, None, scipy.sparse.csc_matrix),
        (Ridge(), Y, None, lambda table: scipy.sparse.csr_array(table, dtype=np.float32)),
        (Ridge(), Y, None, lambda table: scipy.sparse.csr_array(table > 0)),
        (
            make_pipeline(StandardScaler(with_mean=False), Ridge(30)),
            Y,
            None,
            scipy.sparse.csr_array,
        ),
        (RidgeClassifier(), MULTICLASS_Y, None, scipy.sparse.csr_array),
        (LogisticRegression(), BINARY_Y, "neg_log_loss", scipy.sparse.csr_array),
        (KNeighborsRegressor(), Y, None, scipy.sparse.csr_array),
    ],
)
def test_sparse_table_matches_sklearn(model, y, scoring, convert):
    assert_matches(model, convert(DENSE), y, backend="auto", scoring=scoring)


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (Ridge(), DENSE * np.where(np.arange(12) == 0, 1e6, 1)[None]),
        (LinearRegression(tol=0.05), DENSE),
    ],
)
def test_auto_uses_host_if_sparse_solver_is_inexact(model, table):
    assert cv_scorer(model, table, Y, backend="auto").backend == "device"
    scorer = cv_scorer(model, scipy.sparse.csr_array(table), Y, backend="auto")
    assert scorer.backend == "host" and "sparse solver" in scorer.reason


@pytest.mark.parametrize("backend", ["device", score_nearest_centroid])
def test_oversized_table_is_rejected_before_conversion(backend, monkeypatch):
    table = scipy.sparse.csr_array(DENSE)
    table.resize(120, 2**22)
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", lambda _: pytest.fail("converted"))
    with pytest.raises(ValueError, match="cells; its limit is"):
        cv_scorer(Ridge(), table, Y, backend=backend)
