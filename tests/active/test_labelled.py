"""Labels of 0 and 1 never lose a class."""

import jax
import numpy as np
import pytest

import jaxmc
from jaxmc import Labelled, Status, VersionSpace

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(12, 2))
Y = (X[:, 0] > 0).astype(int)
MASK = np.arange(12) < 8
SIGNED = np.where(MASK, 2 * Y - 1, 0)


def simulate(truth=2 * Y - 1, **options):
    return jaxmc.simulate(KEY, jaxmc.RandomSampling(), X, truth, 2, **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda: VersionSpace(X, Y),
        lambda: Labelled(X, Y.tolist()),
        lambda: Labelled.empty(2).append(X[0], 0),
        lambda: simulate(initial=Y * MASK),
        lambda: simulate(truth=Y),
        lambda: simulate(test=(X, Y)),
    ],
)
def test_zero_one_labels_without_mask_are_refused(build):
    with pytest.raises(ValueError, match="0 means unlabelled"):
        build()


@pytest.mark.parametrize(
    "get_status",
    [
        lambda y: VersionSpace(X, y).status,
        lambda y: jaxmc.Linear().status(Labelled(X, y)),
        lambda y: jaxmc.Linear().status(Labelled.empty(2, 1).put(0, X[0], y.min())),
        lambda y: simulate(initial=y * MASK).status,
    ],
)
def test_zero_one_labels_give_a_status_under_jit(get_status):
    jitted = jax.jit(get_status)
    assert jitted(Y) == Status.BAD_LABEL
    assert jitted(2 * Y - 1) == Status.OK


@pytest.mark.parametrize("labels", [Y, Y == 1, 2 * Y - 1, SIGNED, np.where(MASK, Y, np.nan)])
@pytest.mark.parametrize("container", [VersionSpace, Labelled])
def test_mask_selects_the_labelled_rows(container, labels):
    def get_labels(labels):
        return container(X, labels, mask=MASK).labels

    np.testing.assert_array_equal(get_labels(labels), SIGNED)
    np.testing.assert_array_equal(jax.jit(get_labels)(labels), SIGNED)


def test_masked_zero_beside_other_classes_is_a_bad_label():
    assert VersionSpace(X, SIGNED, mask=np.ones(12, bool)).status == Status.BAD_LABEL


def test_simulate_and_query_accept_a_mask():
    np.testing.assert_array_equal(
        simulate(initial=Y, mask=MASK).errors, simulate(initial=SIGNED).errors
    )
    assert jaxmc.RandomSampling().query(KEY, X, Y, mask=np.arange(12) != 5).index == 5


def test_query_accepts_a_first_positive_answer():
    assert jaxmc.RandomSampling().query(KEY, X, 1.0 * (np.arange(12) != 5)).index == 5


def test_truth_with_a_rare_zero_class_is_a_bad_label():
    with pytest.warns(UserWarning, match="only 0 and 1"):
        run = jaxmc.simulate(
            KEY, jaxmc.RandomSampling(), jaxmc.Sphere(2), lambda x: 1 * (x[0] < 0.999999), 2
        )
    assert run.status == Status.BAD_LABEL


def test_put_beyond_last_slot_raises():
    full = Labelled(X[:2], SIGNED[:2])
    with pytest.raises(IndexError, match="slot=2 is out of range"):
        full.put(2, X[2], SIGNED[2])
    np.testing.assert_array_equal(full.append(X[2], SIGNED[2]).labels, SIGNED[:3])
