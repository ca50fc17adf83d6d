"""The compiled call by which `ActiveLearner` asks its `Strategy` for a batch."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._pytree import replace_fields
from jaxmc.active import (
    BAAL,
    Candidates,
    ExpectedErrorReduction,
    Labelled,
    Pool,
    QueryContext,
    Strategy,
)
from jaxmc.gp.config import ACQUISITION_CONFIG
from jaxmc.gp.posterior import KernelPosterior
from jaxmc.labelling.model import Model, get_width, pad_labelled, pad_rows
from jaxmc.status import check

MAX_PENDING = 64
MAX_JOINT_BATCH = ACQUISITION_CONFIG.shortlist_size // 2  # so that the last row has alternatives


def select_batch(
    key: jax.Array,
    model: Model,
    strategy: Strategy,
    candidates: np.ndarray,
    capacity: int,
    pending: np.ndarray,
    *,
    horizon: int,
    count: int,
) -> list[int]:
    """Return the indices of up to `count` of `candidates`, `[rows, dim]`, padded to `capacity`.

    `strategy` chooses the first. If it looks ahead, the rest are greedy, and otherwise there are no
    more. `pending` holds up to `MAX_PENDING` instances that have been queried but have no label.
    """
    width = get_width(model.family)
    if "family" in vars(strategy):
        strategy = replace_fields(strategy, family=model.family)
    positions, status = _select_padded_batch(
        key,
        strategy,
        model.posterior,
        pad_rows(candidates, capacity, width),
        len(candidates),
        pad_labelled(pending, np.ones(len(pending)), MAX_PENDING, width),
        min(horizon, len(candidates)),
        min(count, MAX_JOINT_BATCH),
    )
    check(status)
    selected = [position for position in positions.tolist() if position >= 0]
    if not selected or selected[0] >= len(candidates):
        raise ValueError("strategy must choose one of the first situation.candidates.available.")
    return selected


@jax.jit
def _select_padded_batch(
    key: jax.Array,
    strategy: Strategy,
    posterior: KernelPosterior,
    instances: jax.Array,
    available: jax.Array,
    pending: Labelled,
    horizon: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    (model_key, choice_key), space = jax.random.split(key), Pool(instances)
    candidates = Candidates(space.X, jnp.arange(len(instances)), available)
    model = posterior.build_lookahead_with_pending(model_key, candidates, pending)
    posterior = replace_fields(posterior, lookahead=model)
    max_horizon = len(instances)
    context = QueryContext(
        space, candidates, posterior.labelled, posterior, horizon, max_horizon, None
    )
    query = strategy.choose(choice_key, context)
    if not isinstance(strategy, BAAL | ExpectedErrorReduction):
        return query.index[None], query.status
    batch = model.select_batch(jnp.argmax(model.shortlist == query.index), count)
    return jnp.where(batch >= 0, model.shortlist[batch], -1), query.status
