"""Small tables, and fast estimators that report which columns they receive."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxmc import NRPASelector


def make_regression(rows=60, columns=12, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, columns))
    return X, X[:, [1, 4, 7]] @ [2.0, -1.5, 1.0] + 0.5 * generator.normal(size=rows)


def make_index_table(columns=12):
    """Return a table in which each cell holds its column index, and a target."""
    return np.tile(np.arange(columns), (6, 1)), np.arange(6.0)


def score_nearest_centroid(mask, X_train, y_train, X_test, y_test):
    """A user's backend, for three classes."""
    one_hot = jax.nn.one_hot(y_train, 3)
    centroids = one_hot.T @ X_train / one_hot.sum(axis=0)[:, None]
    distances = (X_test[:, None] - centroids[None]) ** 2 @ mask
    return jnp.mean(distances.argmin(axis=1) == y_test)


class UnpicklableError(Exception):
    """Cannot be unpickled, like many exceptions with custom arguments."""

    def __init__(self, subject, reason):
        super().__init__(f"{subject} {reason}")


class SpyEstimator(BaseEstimator):
    """For `make_index_table`: calls `on_fit(columns)`, and scores `score_columns(columns)`."""

    def __init__(self, on_fit=None, score_columns=len):
        self.on_fit = on_fit
        self.score_columns = score_columns

    def fit(self, X, y):
        self.columns_ = tuple(X[0].tolist())
        if self.on_fit is not None:
            self.on_fit(self.columns_)
        return self

    def score(self, X, y):
        return self.score_columns(self.columns_)


def make_recording_spy(score_columns=len):
    fits = []
    # clone copies a bound method's list, but not a function.
    return SpyEstimator(lambda columns: fits.append(columns), score_columns), fits


def raise_always(columns):
    raise UnpicklableError("estimator", "failed")


def raise_on_column_0(columns):
    if 0 in columns:
        raise UnpicklableError("column 0", "failed")


def make_selector(estimator, mode="plain", **params):
    """Use one budget and one column count, so that these tests share a compilation."""
    budget = {"iterations": 10, "playouts": 6, "rounds": 1 if mode == "plain" else 2}
    return NRPASelector(estimator, mode=mode, **budget | {"backend": "host"} | params)


def with_scaler(model):
    return make_pipeline(StandardScaler(), model)


def assert_same_scores(validation, mask, expected):
    """Check a `CrossValidation` against per-fold scores, with and without its checks."""
    assert [validation.score(mask, skip) for skip in (False, True)] == [expected.mean()] * 2
