"""Rounds of Stabilized NRPA in which the user's estimator scores every playout."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxmc import nested
from jaxmc._pytree import replace_fields
from jaxmc.selection.driving import RoundSettings
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.forward_subsets import ForwardSubsets
from jaxmc.selection.host_callback import ExternalScorer, MaskObjective, bind_host_scorer
from jaxmc.selection.subsets import KEEP, FeatureSubsets

_FORCED_LOGIT = 1e4  # beyond the range of Adapt's updates


def build_keep_or_drop(groups: FeatureGroups, logits: np.ndarray) -> FeatureSubsets:
    """Return the problem that keeps each group with the prior log-odds `logits`."""
    return FeatureSubsets(
        ExternalScorer(),
        jax.device_put(np.where(groups.is_forced, _FORCED_LOGIT, logits)),
        widths=groups.widths,
        min_features=groups.min_size,
        max_features=groups.max_size,
    )


def get_uniform_logits(groups: FeatureGroups) -> np.ndarray:
    """Return equal logits that aim for the middle of the allowed sizes: zero with no limits."""
    total = groups.widths.sum()
    size = (groups.min_size + min(groups.max_size, total)) / 2
    if groups.max_cost < groups.costs.sum():
        size = min(size, total * groups.max_cost / groups.costs.sum() / 2)
    return np.full(len(groups), np.log(size / (total + 1 - size)) if size else 0.0)


def get_neighborhood_logits(mask: np.ndarray, weights: np.ndarray, radius: float) -> np.ndarray:
    """Return logits that drop about `radius` groups of `mask`, and add as many by `weights`."""
    added = radius * weights / (weights[~mask].sum() or 1)
    return np.where(mask, np.log1p(mask.sum() / radius), np.log(added))


def run_round(
    problem: FeatureSubsets | ForwardSubsets,
    objective: MaskObjective,
    settings: RoundSettings,
    key: jax.Array,
    is_on_device: bool,
) -> Iterator[None]:
    """Run one Stabilized NRPA on `objective`, and yield after each batch of playouts."""
    state = nested.init_stabilized_nrpa(
        key, problem, settings.level, settings.iterations, settings.playouts, settings.alpha
    )
    for _ in range(state.total_steps):
        if is_on_device:  # JAX inside a callback can deadlock
            games = nested.propose(problem, state)
            is_forward = isinstance(problem, ForwardSubsets)
            masks = (
                np.asarray(games.state.is_selected)
                if is_forward
                else np.asarray(games.state) == KEEP
            )
            state = nested.absorb(problem, state, games, objective(masks))
        else:
            with bind_host_scorer(objective) as scorer:
                state = nested.step(replace_fields(problem, scorer=scorer), state)
                jax.block_until_ready(state)
        yield
