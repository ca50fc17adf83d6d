import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

from jaxmc import cv_scorer
from tests.selection.device.reference import MASKS, MULTICLASS_Y, X, Y, compute_expected
from tests.selection.estimators import score_nearest_centroid


def test_custom_jax_function_is_cross_validated():
    scorer = cv_scorer(NearestCentroid(), X[:-1], MULTICLASS_Y[:-1], backend=score_nearest_centroid)
    expected = compute_expected(NearestCentroid(), X[:-1], MULTICLASS_Y[:-1], MASKS)
    np.testing.assert_allclose(jax.jit(scorer)(MASKS), expected, 1e-6)
    with pytest.raises(ValueError, match="one number"):
        cv_scorer(Ridge(), X, Y, backend=lambda mask, *data: jnp.ones(2))(MASKS)
