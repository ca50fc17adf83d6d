"""`simulate`: a complete active-learning run against a known truth, as one compiled function."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._tracing import TracedFunction, has_user_code
from jaxmc._validation import (
    as_count,
    as_instances,
    as_labels,
    as_masked_labels,
    is_traced,
    is_zero_one,
)
from jaxmc.active.config import SIMULATION_CONFIG
from jaxmc.active.families import Posterior
from jaxmc.active.labelled import MAX_LABELS, Labelled
from jaxmc.active.learners import Learner, apply_learner, trace_learner
from jaxmc.active.linear import Halfspace, Linear, LinearPosterior
from jaxmc.active.spaces import Pool, Space, as_labelled, as_space
from jaxmc.active.strategy import Strategy, choose_query
from jaxmc.status import Status, get_first_failure, mask_invalid, report_failure


class Run(NamedTuple):
    """The result of `simulate`, with one entry per label. After a failure they are NaN or -1."""

    indices: jax.Array  # [budget], rows of the pool, or -1 in a continuous space
    instances: jax.Array  # [budget, dim]
    labels: jax.Array  # [budget]
    errors: jax.Array  # [budget], after each label
    hypotheses: jax.Array | None  # [budget, dim], for `Linear`: the weights with those errors
    weights: jax.Array | None  # [dim], for `Linear`: the final Bayes point
    status: jax.Array  # []


class _RunState(NamedTuple):
    labelled: Labelled
    plan: Any
    status: jax.Array


class _StepMetrics(NamedTuple):
    error: jax.Array
    weights: jax.Array | None = None
    bayes_point: jax.Array | None = None


def simulate(
    key: jax.Array,
    strategy: Strategy,
    space: Any,
    truth: Any,
    budget: int = 20,
    initial: Any = None,
    learner: Learner | None = None,
    test: tuple[Any, Any] | None = None,
    *,
    mask: Any = None,
) -> Run:
    """Let `strategy` query `truth` for `budget` labels, and measure the error after each.

    Args:
        key: A PRNG key.
        strategy: A `Strategy`, such as `BAAL()`.
        space: A `Pool`, `Sphere` or `Sampled`. A plain `[rows, dim]` array means a pool.
        truth: `[rows]` labels of a pool, a `Halfspace`, or a pure JAX function from one instance
            to its label. Labels are the family's classes: +1 or -1, if there are two.
        budget: The number of labels to query.
        initial: Labels to start from, in any form that `query` takes. They cost no budget.
        learner: The learner whose error is measured. The default is the Bayes point of at least
            2,048 draws.
        test: Held-out `[rows, dim]` instances and their `[rows]` labels, to measure error on.
        mask: If `initial` is a label per row, which rows are labelled. It is required if those
            labels are only 0 and 1.

    Returns:
        A `Run`. With no `test`, its error is the exact angle over pi for a linear learner of a
        `Halfspace` in an isotropic space. Otherwise it is the disagreement with `truth` on the
        whole pool, or on 32,768 draws from a continuous space.
    """
    space = as_space(space)
    budget = as_count("budget", budget, maximum=MAX_LABELS)
    if isinstance(space, Pool) and budget > len(space.X):
        raise ValueError(f"budget={budget} is larger than the pool of {len(space.X)} rows.")
    truth = _as_truth(truth, space)
    if not isinstance(strategy, Strategy):
        raise TypeError(f"strategy must be an instance, such as jaxmc.BAAL(); got {strategy!r}")
    is_per_row = not (initial is None or isinstance(initial, Labelled | tuple))
    if is_per_row and isinstance(space, Pool) and mask is None:
        validated = as_masked_labels("initial", initial, len(space.X), None)
        initial = validated if is_traced(initial) else initial
    initial = as_labelled(space, initial, mask=mask)
    as_count("initial.slots + budget", initial.slots + budget, maximum=MAX_LABELS)
    if learner is not None and not isinstance(strategy.family, Linear):
        raise ValueError(f"learner needs a Linear family; got {type(strategy.family).__name__}.")
    if test is not None:
        instances = as_instances("test[0]", test[0])
        if instances.shape[1] != space.dim:
            raise ValueError(f"test[0] must have {space.dim} columns; got shape {instances.shape}")
        test = instances, _as_known_labels("test[1]", test[1], len(instances))
    final = initial.padded(budget)
    if learner is not None:
        learner = trace_learner(learner, cast(Linear, strategy.family), final)
    strategy = strategy.trace_user_functions(final)
    run = _run_simulation(key, strategy, space, truth, initial, budget, learner, test)
    report_failure(run.status)
    return run


def _as_truth(truth: Any, space: Space) -> Any:
    """Convert `truth` to a callable pytree, or to the labels of a pool."""
    if isinstance(truth, Halfspace) and (shape := jnp.shape(truth.weights)) != (space.dim,):
        raise ValueError(f"truth.weights must have shape ({space.dim},); got {shape}")
    if callable(truth):
        instance = jax.ShapeDtypeStruct((space.dim,), jnp.result_type(float))
        return TracedFunction(truth, instance) if has_user_code(truth) else truth
    if isinstance(space, Pool):
        return _as_known_labels("truth", truth, len(space.X))
    raise TypeError(
        "In a continuous space, truth must be a function or a Halfspace(weights); "
        f"got {type(truth).__name__}."
    )


def _as_known_labels(name: str, values: Any, row_count: int) -> jax.Array:
    labels = as_labels(name, values, row_count)
    if not is_traced(values) and is_zero_one(np.asarray(values, float)):
        raise ValueError(f"{name} must be -1 or +1, as 0 means unlabelled. Pass 2 * labels - 1.")
    return labels


@jax.jit(static_argnames="budget")
def _run_simulation(
    key: jax.Array,
    strategy: Strategy,
    space: Space,
    truth: Any,
    initial: Labelled,
    budget: int,
    learner: Learner | None,
    test: tuple[jax.Array, jax.Array] | None,
) -> Run:
    config, family = SIMULATION_CONFIG, strategy.family
    keys = jax.random.split(key, (2 + budget, 4))
    rows = space.X if isinstance(space, Pool) else space.draw(keys[0, 0], config.test_instances)
    row_labels = as_labels("truth", jax.vmap(truth)(rows) if callable(truth) else truth, len(rows))
    test_instances, test_labels = test or (rows, row_labels)
    # `sign(w @ x)` is occasionally 0, so a function may give a few labels that are no class.
    is_invalid = ~jnp.isin(jnp.append(row_labels, test_labels), jnp.array(family.classes))
    status = get_first_failure(
        (~(jnp.isfinite(rows).all() & jnp.isfinite(test_instances).all()), Status.NOT_FINITE),
        (jnp.mean(is_invalid) > (1e-3 if callable(truth) else 0), Status.BAD_LABEL),
        (is_zero_one(row_labels) | (test_labels == 0).any() & (test is not None), Status.BAD_LABEL),
    )

    def measure_error(key: jax.Array, posterior: Posterior, labelled: Labelled) -> _StepMetrics:
        if not isinstance(posterior, LinearPosterior):
            predictions = posterior.predict(test_instances)
            return _StepMetrics(jnp.mean(predictions != test_labels, dtype=float))
        linear = posterior.family
        weights = bayes_point = posterior.samples.mean_direction
        if learner is not None:
            body = linear.body(labelled.instances, labelled.labels)
            weights = apply_learner(learner, key, body, bayes_point)
        if space.isotropic and isinstance(truth, Halfspace) and test is None:
            error = linear.isotropic_error(weights, truth.weights)
        else:
            error = jnp.mean(linear.predict(weights, test_instances) != test_labels, dtype=float)
        return _StepMetrics(mask_invalid(jnp.isfinite(weights).all(), error), weights, bayes_point)

    def add_label(
        keys: jax.Array, state: _RunState, posterior: Posterior, horizon: jax.Array
    ) -> _RunState:
        labelled, plan, status = state
        query = choose_query(posterior, strategy, keys, space, labelled, horizon, budget, plan)
        label = row_labels[query.index] if isinstance(space, Pool) else truth(query.instance)
        label = jnp.asarray(label, float)
        return _RunState(
            labelled.put(labelled.slots - horizon, query.instance, label, query.index),
            query.plan,
            get_first_failure(status, query.status, (label == 0, Status.BAD_LABEL)),
        )

    def run_step(state: _RunState, inputs: tuple[jax.Array, jax.Array]) -> tuple[_RunState, Any]:
        """Measure the error, then query one label. Both use the same posterior draws."""
        horizon, keys = inputs
        draws = max(strategy.draws, config.bayes_point_draws)
        posterior = family.posterior(keys[0], state.labelled, draws)
        metrics = measure_error(keys[1], posterior, state.labelled)
        status = get_first_failure(
            state.status, posterior.status, (jnp.isnan(metrics.error), Status.BAD_REWARD)
        )
        measured = state._replace(status=status)
        state = jax.lax.cond(
            horizon > 0, lambda: add_label(keys[2:], measured, posterior, horizon), lambda: measured
        )
        return state, (status == Status.OK, metrics)

    initial_state = _RunState(initial.padded(budget), strategy.first_plan(space.dim), status)
    horizons = jnp.arange(budget, -1, -1, jnp.int32)
    (final, _, status), history = jax.lax.scan(run_step, initial_state, (horizons, keys[1:]))
    columns = final.indices, final.instances, final.labels, *history
    *queries, is_valid, metrics = jax.tree.map(lambda column: column[-budget:], columns)
    (indices, instances, labels), metrics = jax.vmap(mask_invalid)(is_valid, (queries, metrics))
    weights = None if metrics.bayes_point is None else metrics.bayes_point[-1]
    return Run(indices, instances, labels, metrics.error, metrics.weights, weights, status)
