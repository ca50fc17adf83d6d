"""The diagnostics of `Samples`, against ArviZ."""

import numpy as np
from arviz_stats import ess, rhat
from scipy.signal import lfilter

import jaxmc


def test_diagnostics_agree_with_arviz():
    noise = np.random.default_rng(0).normal(size=(4, 8, 2000))
    series = [
        lfilter([1], [1, -coefficient], innovations)
        for coefficient, innovations in zip((0, 0.8, -0.3, 0), noise, strict=True)
    ]
    series[3] += np.arange(8)[:, None] / 4  # chains with different means
    points = np.stack([*series, np.full((8, 2000), 5.0)], axis=-1) * [1, 1e-25, 1e25, 1, 1]
    samples = jaxmc.Samples(points, points[..., 0], 0.0, np.int32(0))
    dataset = samples._replace(points=np.stack(series, axis=-1)).to_arviz()
    np.testing.assert_allclose(samples.ess[:4], ess(dataset, method="mean")["x"], rtol=0.02)
    np.testing.assert_allclose(samples.r_hat[:4], rhat(dataset, method="split")["x"], atol=1e-3)
    assert (samples.ess[4], samples.r_hat[4]) == (16_000, 1)


def test_r_hat_detects_chains_that_differ_only_in_variance():
    points = np.random.default_rng(0).normal(size=(4, 1000, 1)) * np.arange(1, 5)[:, None, None]
    assert jaxmc.Samples(points, points[..., 0], 0.0, np.int32(0)).r_hat > 1.05
