"""`Kernel`'s arguments and statuses, and its use in `simulate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Labelled, Status
from tests.gp.reference import LABELS, X, compute_rbf

KEY = jax.random.key(0)


@jax.jit
def fit_posterior(key, family, labels):
    return family.posterior(key, Labelled(X, labels))


def test_invalid_label_and_kernel_give_status():
    sign = np.ones(())
    family = jaxmc.Kernel(X, lambda a, b: sign * compute_rbf(a, b), classes=3, noise=0.4)
    assert fit_posterior(KEY, family, LABELS - 2).status == Status.BAD_LABEL
    sign[...] = -1
    assert fit_posterior(KEY, family, LABELS).status == Status.BAD_KERNEL


def test_simulate_learns_rings_under_jit():
    def label_rings(instances):
        return 1 + jnp.digitize(jnp.linalg.norm(instances, axis=-1), jnp.array([0.8, 1.5]))

    @jax.jit
    def run_experiment(key, pool, test_instances):
        strategy = jaxmc.BAAL(16, family=jaxmc.Kernel(pool, classes=3))
        return jaxmc.simulate(
            key, strategy, pool, label_rings, 30, test=(test_instances, label_rings(test_instances))
        )

    run = run_experiment(KEY, *np.random.default_rng(0).normal(size=(2, 120, 2)))
    assert run.status == Status.OK and run.weights is None and len(set(run.indices.tolist())) == 30
    assert run.errors[-1] < 0.2 < run.errors[0]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"kernel": "poly"}, ValueError, "kernel must be 'auto'"),
        ({"kernel": lambda a, b: a[0] @ b[0]}, TypeError, r"\[len\(A\), len\(B\)\]; got shape"),
        ({"kernel": lambda A, B: np.dot(A, B.T)}, TypeError, "must be a JAX function"),
        ({"kernel": lambda A, B: -A @ B.T}, ValueError, "positive semi-definite"),
        ({"inference": "mcmc"}, ValueError, "inference must be"),
        ({"classes": 1}, ValueError, "classes must be at least 2"),
        ({"noise": -1}, ValueError, "noise must be finite"),
    ],
)
def test_invalid_setting_raises(settings, error, message):
    with pytest.raises(error, match=message):
        jaxmc.Kernel(X, **settings)


def test_allow_returns_padded_copy():
    family = jaxmc.Kernel(X, compute_rbf, noise=0.4)
    padded = family.allow(3, 4)
    assert (family.classes, padded.classes) == ((-1, 1), (1, 2, 3, 4))
    assert padded.status(Labelled(X[:2], [1, 3])) == Status.OK
    assert padded.status(Labelled(X[:2], [1, 4])) == Status.BAD_LABEL
