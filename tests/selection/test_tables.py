import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxmc import cv_scorer
from tests.selection import estimators

X, Y = estimators.make_regression()
X_WITH_NAN = np.where((np.arange(60)[:, None] % 7 == 0) & np.isin(np.arange(12), [2, 9]), np.nan, X)
NAMES = list("abcdefghijkl")


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (X_WITH_NAN, r"\[2, 9\]"),
        (X_WITH_NAN.astype(object), r"\[2, 9\]"),
        (np.nan_to_num(X_WITH_NAN, nan=np.inf), r"\[2, 9\]"),
        (scipy.sparse.coo_array(X_WITH_NAN), r"\[2, 9\]"),
        (pd.DataFrame(X_WITH_NAN, columns=NAMES), r"\['c', 'j'\]"),
        (pd.DataFrame(X_WITH_NAN, columns=NAMES).convert_dtypes(), r"\['c', 'j'\]"),
    ],
)
def test_error_names_non_finite_columns(table, columns):
    with pytest.raises(ValueError, match=f"columns {columns}.*imputer"):
        cv_scorer(make_pipeline(StandardScaler(with_mean=False), Ridge()), table, Y)
