"""Complete runs: their records against NumPy, their errors, and their failures."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Halfspace, Labelled, Status
from jaxmc.active import simulation
from tests.statistics import assert_mean, mean_and_error

KEY = jax.random.key(0)
POOL = np.random.default_rng(0).normal(size=(40, 3))
TRUTH = np.sign(POOL @ [1, 2, -1])
MARGIN = jaxmc.MarginSampling()


@pytest.fixture
def few_draws(monkeypatch):
    """Measuring takes most of a run's time. Fewer draws add the same noise to every strategy."""
    # The test instances only validate a Halfspace's labels.
    changes = {"bayes_point_draws": 128, "test_instances": 16}
    config = dataclasses.replace(simulation.SIMULATION_CONFIG, **changes)
    monkeypatch.setattr(simulation, "SIMULATION_CONFIG", config)


def simulate_on_sphere(strategy, runs, dim, budget, learner=None):
    @jax.jit
    @jax.vmap
    def run_experiment(key, target):
        sphere = jaxmc.Sphere(dim, candidates=200)
        return jaxmc.simulate(key, strategy, sphere, Halfspace(target), budget, learner=learner)

    targets = np.random.default_rng(0).normal(size=(runs, dim))
    result = jax.device_get(run_experiment(jax.random.split(KEY, runs), targets))
    jaxmc.check(result.status)
    return result, targets / np.linalg.norm(targets, axis=1, keepdims=True)


def test_pool_run_records_queries_and_hypotheses():
    initial = np.where(np.arange(40) < 4, TRUTH, 0)
    run = jax.device_get(jaxmc.simulate(KEY, MARGIN, POOL, TRUTH, 10, initial))
    assert run.status == Status.OK
    assert len(set(run.indices) - {0, 1, 2, 3}) == 10
    np.testing.assert_array_equal(run.instances, np.float32(POOL[run.indices]))
    np.testing.assert_array_equal(run.labels, TRUTH[run.indices])
    is_wrong = np.sign(run.hypotheses @ POOL.T) != TRUTH
    np.testing.assert_allclose(run.errors, is_wrong.mean(axis=1), rtol=1e-6)
    assert not is_wrong[:, :4].any() and not np.tril(is_wrong[:, run.indices]).any()

    rows = [0, 1, 2, 3, *run.indices]
    exact = jaxmc.rejection(KEY, jaxmc.VersionSpace(POOL[rows], TRUTH[rows]))
    np.testing.assert_allclose(run.weights, exact.mean_direction, atol=0.02)
    jax.tree.map(
        np.testing.assert_array_equal, run, jaxmc.simulate(KEY, MARGIN, POOL, TRUTH, 10, initial)
    )


@pytest.mark.optimised
def test_passive_gibbs_error_on_circle_matches_closed_form(few_draws):
    runs, _ = simulate_on_sphere(jaxmc.RandomSampling(), 600, 2, 6, jaxmc.GibbsLearner())
    # n cuts leave the target an arc of mean length 2 / (n + 1), in half turns. Two points of an
    # arc are a third of it apart.
    assert_mean(runs.errors, 2 / 3 / (np.arange(1, 7) + 1))


def test_error_decreases_from_passive_to_random_arms_to_lookahead(few_draws):
    final_errors = []
    for strategy in (
        jaxmc.RandomSampling(),
        jaxmc.BAAL(256, "random"),
        jaxmc.BAAL(16, committee=256),
    ):
        runs, targets = simulate_on_sphere(strategy, 30, 3, 9)
        np.testing.assert_array_equal(
            runs.labels, np.sign(np.einsum("rtd,rd->rt", runs.instances, targets))
        )
        angles = np.arccos(np.clip((runs.weights * targets).sum(axis=1), -1, 1))
        np.testing.assert_allclose(runs.errors[:, -1], angles / np.pi, atol=2e-4)
        final_errors.append(mean_and_error(runs.errors[:, -1]))
    for (worse, worse_error), (better, better_error) in itertools.pairwise(final_errors):
        assert worse - better > 2 * np.hypot(worse_error, better_error)


def test_vmap_over_noise_and_exploration_with_flipped_labels(few_draws):
    truth, traces = TRUTH * np.where(np.arange(40) % 8 == 0, -1, 1), []

    @jax.jit
    @jax.vmap
    def run_experiment(noise, exploration):
        traces.append(None)
        family, learner = jaxmc.Linear(noise), jaxmc.OptaxLearner(steps=8)
        strategy = jaxmc.BAAL(
            16, "committee", committee=112, exploration=exploration, learner=learner, family=family
        )
        return jaxmc.simulate(KEY, strategy, POOL, truth, budget=40)

    runs = jax.device_get(run_experiment(jnp.array([0.0, 1.0, 1.0]), jnp.array([1.0, 1.0, np.nan])))
    assert runs.status[0] in (Status.EMPTY, Status.TOO_THIN)
    assert list(runs.status[1:]) == [Status.OK, Status.NOT_FINITE]
    assert np.isfinite(runs.errors[0, 0]) and np.isnan(runs.errors[0, -1])
    assert (runs.indices[0, -1], len(traces)) == (-1, 1)
    assert runs.errors[1, -1] <= 0.25


def test_function_truth_on_sampled_space_in_x64():
    def draw(key):
        return jnp.append(jax.random.uniform(key, (1,), minval=2, maxval=5), 1)

    def truth(instance):
        return jnp.where(instance[0] > 3.1, 1, -1)

    with jax.enable_x64():
        strategy, start = jaxmc.BAAL(16), Labelled([[2, 1], [5, 1]], [-1, 1])
        space = jaxmc.Sampled(draw, candidates=500)
        run = jax.device_get(
            jaxmc.simulate(jax.random.PRNGKey(0), strategy, space, truth, 8, start)
        )
    assert (run.status, run.errors.dtype) == (Status.OK, np.float64)
    assert (run.indices == -1).all()
    threshold = -run.weights[1] / run.weights[0]
    assert threshold == pytest.approx(3.1, abs=0.05)
    assert run.errors[-1] == pytest.approx(abs(threshold - 3.1) / 3, abs=0.002)


def test_truth_with_new_data_is_not_stale(compilations):
    models = [jax.jit(lambda x, axis=axis: x @ axis) for axis in np.eye(3)]

    def truth(instance):
        return jnp.sign(model(instance))

    def learner(key, body, guess):
        return guess

    counts = []
    for axis in (0, 0, 1):
        model = models[axis]
        run = jaxmc.simulate(KEY, jaxmc.RandomSampling(), POOL, truth, 20, learner=learner)
        np.testing.assert_array_equal(run.labels, np.sign(run.instances[:, axis]))
        counts.append(compilations.count("jit(_run_simulation)"))
    assert counts[:2] == [1, 1] and counts[2] <= 2


def test_truth_closes_over_vmapped_target_inside_shard_map():
    def run_experiment(target):
        return jaxmc.simulate(KEY, MARGIN, jaxmc.Sphere(3, 50), lambda x: jnp.sign(x @ target), 3)

    mesh, split = jax.sharding.Mesh(jax.devices()[:1], "runs"), jax.P("runs")
    sweep = jax.shard_map(
        jax.vmap(run_experiment), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )
    runs = jax.device_get(jax.jit(sweep)(np.eye(3)))
    np.testing.assert_array_equal(runs.labels, np.sign(np.einsum("rtr->rt", runs.instances)))


def test_halfspace_accepts_integers_and_rejects_zero_or_nan():
    def run_simulation(weights):
        return jaxmc.simulate(
            KEY, jaxmc.RandomSampling(), jaxmc.Sphere(3, 9), Halfspace(weights), 2
        )

    assert run_simulation([1, -2, 0]).status == Status.OK
    for weights in [0, 0, 0], [np.nan, 1, 0]:
        with pytest.warns(UserWarning, match="A label is not"):
            assert run_simulation(weights).status == Status.BAD_LABEL


@pytest.mark.parametrize(
    ("pool", "truth", "labelled", "status"),
    [
        (np.where(np.arange(40)[:, None] == 30, np.nan, POOL), TRUTH, 4, Status.NOT_FINITE),
        (POOL, (TRUTH + 1) / 2, 4, Status.BAD_LABEL),
        (POOL, TRUTH, 31, Status.POOL_EXHAUSTED),
    ],
)
def test_failure_at_first_step_masks_all_results(pool, truth, labelled, status):
    initial = np.where(np.arange(40) < labelled, TRUTH, 0)
    # Outside jit, a truth of only 0 and 1 raises.
    run = jax.jit(lambda truth: jaxmc.simulate(KEY, MARGIN, pool, truth, 10, initial))(truth)
    assert run.status == status
    assert np.isnan(run.errors).all() and np.isnan(run.weights).all() and (run.indices == -1).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((MARGIN, POOL, TRUTH, 41), ValueError, "larger than the pool of 40"),
        ((MARGIN, POOL, TRUTH[:5]), ValueError, "one per row"),
        ((MARGIN, POOL, TRUTH > 0), TypeError, "not booleans"),
        ((MARGIN, POOL, Halfspace(jnp.ones(2))), ValueError, r"shape \(3,\)"),
        ((MARGIN, jaxmc.Sphere(3), np.ones(3)), TypeError, "Halfspace"),
        ((jaxmc.BAAL, POOL, TRUTH), TypeError, "must be an instance"),
    ],
)
def test_invalid_argument_raises(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxmc.simulate(KEY, *arguments)
