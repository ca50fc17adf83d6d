"""Each call uses the data that a user's function holds now, and new values do not recompile."""

import dataclasses
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import jaxmc
from jaxmc._tracing import TracedFunction

KEY = jax.random.key(0)
POOL = np.random.default_rng(0).normal(size=(40, 2))
call_jitted = jax.jit(lambda function, x: function(x))


@given(
    st.sampled_from([1, 300]),
    st.sampled_from([np.float32, np.float64, np.int64]),
    st.integers(-9, 9),
    st.integers(0, 3),
    st.sampled_from([jnp.sin, jnp.cos, jax.nn.relu]),
)
def test_jitted_call_equals_direct_call(size, dtype, value, exponent, activation):
    table = np.arange(size, dtype=dtype)

    def function(x):
        looped = jax.lax.fori_loop(0, 2, lambda _, total: total + value * x, 0.0)
        nested = jax.jit(lambda x: (x * table).max())(x)
        return activation(x * value) + (table * x**exponent).max() + looped + nested

    np.testing.assert_allclose(call_jitted(TracedFunction(function, 0.0), 0.5), function(0.5), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 100_000])
@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x: f(x),
        lambda f, x: jax.jit(f)(x),
        lambda f, x: jax.lax.fori_loop(0, 1, lambda _, x: f(x), x),
        lambda f, x: jax.lax.cond(x > 0, f, jnp.sin, x),
    ],
)
def test_in_place_edit_is_used_without_recompiling(size, dtype, apply, compilations):
    table = np.zeros(size, dtype)
    function = TracedFunction(lambda x: apply(lambda x: jnp.max(x * table), x), 0.0)
    assert call_jitted(function, 2.0).item() == 0
    compilations.clear()
    table[-1] = 3
    assert call_jitted(function, 2.0).item() == 6
    assert not compilations


def make_polygon(data):
    return jaxmc.Region(lambda x: data.radius - data.normals @ x, np.zeros(2), probes=1)


def make_box(data):
    class Box:
        start = np.zeros(2)

        def contains(self, point):
            return (jnp.abs(point) <= data.radius).all()

        def next_wall(self, point, direction, limit):
            times = (jnp.sign(direction) * data.radius - point) / direction
            return jnp.maximum(times.min(), 0), jnp.eye(2)[times.argmin()]

    return Box()


@pytest.mark.parametrize("make_body", [make_polygon, make_box])
def test_body_uses_current_data(make_body, compilations):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    data = types.SimpleNamespace(radius=1.0, normals=np.c_[np.cos(angles), np.sin(angles)])
    body = make_body(data)
    for data.radius in (1.0, 20.0):
        compilations.clear()
        walked = jaxmc.billiard(KEY, body, rays=8, draws=100)
        exact = jaxmc.rejection(KEY, body, box=(-30, 30))
        for samples in (walked, exact):
            assert np.abs(np.asarray(samples.points)).max() == pytest.approx(data.radius, rel=0.05)
    assert not compilations


def test_region_as_argument_of_jit_uses_current_data():
    normals = np.vstack([np.eye(2), -np.eye(2)])
    region = make_polygon(types.SimpleNamespace(radius=1.0, normals=normals))
    contains = jax.jit(lambda region: region.contains(jnp.full(2, 2.0)))
    assert not contains(region)
    normals /= 4
    assert contains(region)


def test_region_uses_current_custom_derivative():
    def make_region(normal):
        margin = jax.custom_jvp(lambda x: 1 - jnp.abs(x @ normal))
        margin.defjvps(lambda dx, _, x: -jnp.sign(x @ normal) * (dx @ normal))
        return jaxmc.Region(lambda x: jnp.array([margin(x), 100 - x @ x]), np.zeros(2))

    get_normal = jax.jit(lambda region: region.next_wall(jnp.zeros(2), jnp.ones(2), 3.0)[1])
    for normal in np.eye(2):
        np.testing.assert_allclose(get_normal(make_region(normal)), -normal)


@pytest.mark.parametrize("make_key", [jax.random.PRNGKey, lambda s: jax.random.key(s, impl="rbg")])
def test_sampled_space_truth_and_learner_use_current_data(make_key, compilations):
    center, weights, learned = np.zeros(2), np.array([1.0, 0]), np.array([0.0, 1])
    space = jaxmc.Sampled(lambda key: center + jax.random.uniform(key, (2,), minval=-1), 16)
    arguments = make_key(0), jaxmc.RandomSampling(), space, lambda x: jnp.sign(x @ weights), 2

    def simulate():
        return jax.device_get(jaxmc.simulate(*arguments, learner=lambda *_: jnp.asarray(learned)))

    assert simulate().errors[-1] == pytest.approx(0.5, abs=0.02)
    compilations.clear()
    center[0], weights[0], learned[:] = 5, -1, (1, 0)
    run = simulate()
    assert not compilations
    assert run.instances[:, 0].min() > 4
    assert run.labels.tolist() == [-1, -1]
    assert run.errors[-1] == 1


def test_reward_learner_uses_current_data():
    scale = np.ones(2)
    strategy = jaxmc.BAAL(walks=2, arms="random", learner=lambda key, body, guess: guess * scale)
    assert strategy.query(KEY, POOL).status == jaxmc.Status.OK
    scale[:] = np.nan
    with pytest.warns(UserWarning, match="learner"):
        assert strategy.query(KEY, POOL).status == jaxmc.Status.BAD_REWARD


def test_kernel_uses_current_data():
    weights = np.array([1.0, 0])
    family = jaxmc.Kernel(POOL, lambda a, b: (a * weights[None]) @ b.T)
    labelled = jaxmc.Labelled([[2, 2], [-2, -2]], [1, -1])
    for weights[:], expected in (((1, 0), [1, -1]), ((0, 900), [-1, 1])):
        predictions = family.posterior(KEY, labelled).predict(jnp.array([[3.0, -3], [-3, 3]]))
        assert predictions.tolist() == expected


def test_scorers_use_current_data(compilations):
    values = np.array([1.0, -1])
    subsets = jaxmc.FeatureSubsets(lambda masks: masks @ values, n_features=2)
    scorer = jaxmc.cv_scorer(Ridge(), POOL, POOL[:, 0], backend=lambda mask, *_: mask @ values)
    for values[:] in ((1, -1), (-2, 2)):
        compilations.clear()
        np.testing.assert_allclose(scorer(np.eye(2, dtype=bool)), values)
        for problem in (subsets, jaxmc.FeatureSubsets(scorer)):
            found = jaxmc.stabilized_nrpa(KEY, problem, level=1)
            assert found.moves.tolist() == (values > 0).tolist()
    assert not compilations


def test_posterior_keeps_kernel_data_of_its_fit():
    weights = np.array([1.0, 0])
    family = jaxmc.Kernel(POOL, lambda a, b: (a * weights[None]) @ b.T)
    posterior = family.posterior(KEY, jaxmc.Labelled([[2, 2], [-2, -2]], [1, -1]))
    weights[:] = 0, 900
    assert posterior.predict(jnp.array([[3.0, -3], [-3, 3]])).tolist() == [1, -1]


@dataclasses.dataclass
class WeightedKernel:
    weights: np.ndarray

    def __call__(self, a, b):
        return (a * self.weights[None]) @ b.T


def fit_learner(kernel, y):
    learner = jaxmc.ActiveLearner(POOL, kernel=kernel, noise=0.25)
    learner.tell(np.arange(len(y)), y)
    return learner


def fit_classifier(kernel, y):
    return jaxmc.BayesPointClassifier(kernel, noise=0.25).fit(POOL, y)


@pytest.mark.parametrize("fit_model", [fit_learner, fit_classifier])
def test_model_is_fitted_again_when_kernel_data_changes(fit_model):
    kernel, y = WeightedKernel(np.array([1.0, 0])), np.asarray(POOL[:, 1] > 0)
    model = fit_model(kernel, y)
    model.predict_proba(POOL)
    kernel.weights[:] = 0, 1
    expected = fit_model(kernel, y).predict_proba(POOL)
    np.testing.assert_array_equal(model.predict_proba(POOL), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(POOL), expected)
