"""The base class of query strategies, with their input, validation and result."""

import abc
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._validation import as_count, is_traced
from jaxmc.active.families import Candidates, Family, LookaheadModel, Posterior
from jaxmc.active.labelled import MAX_LABELS, Labelled, round_up_capacity
from jaxmc.active.linear import LinearPosterior
from jaxmc.active.spaces import Space, as_labelled, as_space
from jaxmc.billiards import Samples
from jaxmc.status import Status, get_first_failure, mask_invalid, report_failure


class Arms(NamedTuple):
    """The root's arms, in order of creation. Unused entries have 0 visits."""

    instances: jax.Array  # [arms, dim]
    indices: jax.Array  # [arms]
    visits: jax.Array  # [arms]
    errors: jax.Array  # [arms], the mean error of the rollouts


class Branches(NamedTuple):
    """The root's arms, then the most visited deeper arms. Unused entries have 0 visits."""

    instances: jax.Array  # [arms, dim]
    indices: jax.Array  # [arms]
    visits: jax.Array  # [arms]
    errors: jax.Array  # [arms], the mean error of the walks
    parents: jax.Array  # [arms], the parent arm's index in these arrays, or -1 at the root
    answers: jax.Array  # [arms], the label of the parent arm that leads here, or 0 at the root


class Query(NamedTuple):
    """The instance to label next. On failure, `instance` is NaN and `index` is -1."""

    instance: jax.Array  # [dim]
    index: jax.Array  # type: ignore[assignment]  # [], a pool's row, or -1 in a continuous space
    status: jax.Array  # []
    arms: Arms | None = None
    plan: Any = None  # to pass to the next query
    tree: Branches | None = None  # from BAAL


class QueryContext(NamedTuple):
    """The input of `Strategy.choose`."""

    space: Space
    candidates: Candidates
    labelled: Labelled  # with at least `horizon` free slots
    posterior: Posterior  # of at least the strategy's `draws`
    horizon: jax.Array  # [], the number of labels left to query
    max_horizon: int  # a static upper bound of `horizon`
    plan: Any  # from the previous query

    @property
    def samples(self) -> Samples:
        """The draws from the version space, `[draws, dim]`. The family must be `Linear`."""
        assert isinstance(self.posterior, LinearPosterior)
        return self.posterior.samples

    def build_lookahead(self, key: jax.Array, member_count: int) -> LookaheadModel:
        """Return the posterior's look-ahead model of the candidates."""
        isotropic = self.space.isotropic
        return self.posterior.build_lookahead(key, self.candidates, member_count, isotropic)


class Strategy(abc.ABC):
    """A rule that chooses the next instance. A subclass is a pytree that implements `choose`."""

    family: Family

    def __post_init__(self) -> None:
        if isinstance(self.family, type) or not hasattr(self.family, "posterior"):
            raise TypeError(
                f"family must be an instance, such as jaxmc.Linear(noise=0.3); got {self.family!r}"
            )

    @property
    def draws(self) -> int:
        """The number of posterior draws that `choose` needs."""
        return 1

    def first_plan(self, dim: int) -> Any:
        """Return an empty plan, with the structure and shapes of those that `choose` returns."""
        return None

    def trace_user_functions(self, labelled: Labelled) -> Self:
        """Return a copy whose functions hold their current data, for sets like `labelled`."""
        return self

    @abc.abstractmethod
    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        """Return the query for one of the available `situation.candidates`. Runs under `jit`."""

    def query(
        self,
        key: jax.Array,
        space: Any,
        labelled: Any = None,
        horizon: Any = 1,
        plan: Any = None,
        *,
        mask: Any = None,
    ) -> Query:
        """Choose the next instance to label.

        Args:
            key: A PRNG key.
            space: A `Pool`, `Sphere` or `Sampled`. A plain `[rows, dim]` array means a pool.
            labelled: `None`, a `Labelled`, or for a pool `[rows]` labels, where 0 is unknown.
            horizon: The number of labels left to query, including this one. If it is traced, it
                must not exceed the free slots of `labelled`.
            plan: The previous query's `plan`, to resume its search.
            mask: With a label per row, which rows are labelled. Two classes may then be 0 and 1.

        Returns:
            A `Query`. Outside `jit`, a failure status also warns.
        """
        space = as_space(space)
        if not is_traced(horizon):
            horizon = as_count("horizon", np.asarray(horizon)[()], maximum=MAX_LABELS)
            labelled = as_labelled(space, labelled, horizon, mask)
            max_horizon = min(labelled.slots, round_up_capacity(horizon))
        elif jnp.ndim(horizon) != 0 or not jnp.issubdtype(horizon.dtype, jnp.integer):
            raise TypeError(f"horizon must be a scalar integer; got {jax.typeof(horizon)}")
        else:
            labelled = as_labelled(space, labelled, mask=mask)
            max_horizon = as_count("labelled.slots, with a traced horizon,", labelled.slots)
        empty_plan = self.first_plan(space.dim)
        plan = empty_plan if plan is None else plan
        shapes, expected_shapes = jax.tree.map(jnp.shape, (plan, empty_plan))
        if shapes != expected_shapes:
            raise ValueError(
                "plan must come from a query of the same strategy and space. Expected shapes "
                f"{expected_shapes}; got {shapes}"
            )
        strategy = self.trace_user_functions(labelled)
        query = _run_query(strategy, key, space, labelled, jnp.int32(horizon), max_horizon, plan)
        report_failure(query.status)
        return query


@jax.jit(static_argnames="max_horizon")
def _run_query(
    strategy: Strategy,
    key: jax.Array,
    space: Space,
    labelled: Labelled,
    horizon: jax.Array,
    max_horizon: int,
    plan: Any,
) -> Query:
    keys = jax.random.split(key, 3)
    posterior = strategy.family.posterior(keys[0], labelled, strategy.draws)
    return choose_query(posterior, strategy, keys[1:], space, labelled, horizon, max_horizon, plan)


def choose_query(
    posterior: Posterior,
    strategy: Strategy,
    keys: jax.Array,
    space: Space,
    labelled: Labelled,
    horizon: jax.Array,
    max_horizon: int,
    plan: Any,
) -> Query:
    """Draw candidates, call `strategy.choose`, and mask the result on failure. `keys` is `[2]`."""
    candidates_key, choice_key = keys
    candidates = space.candidates(candidates_key, labelled)
    status = get_first_failure(
        strategy.family.status(labelled),
        (~jnp.isfinite(candidates.instances).all(), Status.NOT_FINITE),
        ((horizon < 1) | (labelled.count + horizon > labelled.slots), Status.BAD_HORIZON),
        (horizon > candidates.available, Status.POOL_EXHAUSTED),
    )
    # After a failure the result is discarded, but the strategy's loops must still terminate.
    candidates = candidates._replace(available=jnp.maximum(candidates.available, 1))
    horizon = jnp.where(status == Status.OK, horizon, 1)
    context = QueryContext(space, candidates, labelled, posterior, horizon, max_horizon, plan)
    query = strategy.choose(choice_key, context)
    status = get_first_failure(status, query.status)
    return mask_invalid(status == Status.OK, query)._replace(status=status)


def build_query(candidates: Candidates, position: jax.Array, status: jax.Array) -> Query:
    """Return the query for the candidate at `position`."""
    return Query(candidates.instances[position], candidates.indices[position], status)
