import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import jaxmc
from tests.selection.estimators import make_regression


def test_prior_under_jit_and_vmap_matches_eager_call():
    X, y = make_regression(rows=90)
    scorer = jaxmc.cv_scorer(Ridge(), X, y, backend="device")

    def experiment(key):
        prior = jaxmc.selection_prior(key, scorer, X, y)
        problem = jaxmc.FeatureSubsets(scorer, prior)
        return prior, problem.mask(jaxmc.stabilized_nrpa(key, problem, 1, playouts=16).moves)

    keys = jax.random.split(jax.random.key(0), 2)
    priors, masks = jax.jit(jax.vmap(experiment))(keys)
    np.testing.assert_allclose(priors[1], jaxmc.selection_prior(keys[1], scorer, X, y), 0, 1e-3)
    assert set(np.argsort(-priors[0])[:3].tolist()) == {1, 4, 7} and masks[:, [1, 4, 7]].all()
    with pytest.raises(TypeError, match="must not be traced"):
        jax.jit(jaxmc.selection_prior)(keys[0], scorer, X, y)
