"""The built-in kernels."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jaxmc


@jax.jit
def compute_gram_and_diagonal(family, z_scores, rows):
    covariance, parameters = family.covariance, family.prior.build_parameters(z_scores)
    embedded = covariance.embed_rows(rows)
    gram = covariance.compute_gram(parameters, embedded, embedded)
    return gram, covariance.compute_diagonal(parameters, embedded)


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 20]))
def test_builtin_kernel_is_positive_semidefinite(seed, distinct_count):
    generator = np.random.default_rng(seed)
    rows = generator.standard_cauchy((distinct_count, 3))[
        generator.integers(distinct_count, size=20)
    ]
    family = jaxmc.Kernel(np.float32(rows))
    z_scores = generator.normal(size=family.prior.medians.shape)
    gram, diagonal = compute_gram_and_diagonal(family, z_scores, rows)
    eigenvalues = np.linalg.eigvalsh(gram)
    assert eigenvalues[0] > -1e-5 * eigenvalues[-1] - 1e-4
    np.testing.assert_allclose(diagonal, np.diag(gram), rtol=1e-3, atol=1e-3)


def test_only_independent_columns_have_low_prior():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(200, 100))
    rows[:, :5] += 2 * generator.normal(size=(200, 1))
    log_priors = np.asarray(jaxmc.Kernel(rows, "rbf").covariance.log_priors)
    assert log_priors[:5].min() > -0.01 and np.quantile(log_priors[5:], 0.9) < -1.5
