"""Screening: the rankings that give first candidates, and the gains that bias the search."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxmc.selection import rankings
from jaxmc.selection.cached_scorer import CachedScorer
from jaxmc.selection.conditional_gains import compute_conditional_gains
from jaxmc.selection.feature_groups import SizeRange
from jaxmc.selection.numeric_table import NumericTable
from jaxmc.selection.rankings import compute_ranks


@dataclasses.dataclass(frozen=True)
class ScreeningConfig:
    """The constants of the screening. All are heuristic."""

    time_fraction: float = 0.3  # of a time limit
    limited_tree_fraction: float = 0.25  # of the forest, when the search covers every allowed size
    max_forward_steps: int = 128
    max_elimination_groups: int = 256
    max_elimination_rows: int = 16384
    max_elimination_fraction: float = 0.25  # of `max_evaluations`


CONFIG = ScreeningConfig()


class Screening(NamedTuple):
    """A priority is a `[groups]` array, in which the group to keep first is highest."""

    priorities: list[np.ndarray]  # of the rankings, the most reliable first
    forward_priority: np.ndarray  # the order of forward selection by least squares
    merged_priority: np.ndarray  # each group's best over all of the screening
    linear_gains: np.ndarray  # [columns] prior gains for least squares
    nonlinear_gains: np.ndarray  # [columns] prior gains for other proxies
    has_signal: bool  # whether a column or a pair is related to the target beyond chance


def screen_columns(
    scorer: CachedScorer,
    table: NumericTable,
    generator: np.random.Generator,
    sizes: SizeRange,
    is_linear: bool,
    user_priority: np.ndarray | None,
) -> Screening:
    """Rank the groups of `scorer`, and estimate their gains.

    Args:
        scorer: Gives the estimator, the groups and the limits.
        table: The numeric view of its data.
        generator: For the trees, the subsamples of rows, and ties.
        sizes: The numbers of columns that the search covers.
        is_linear: Whether the estimator is known to be linear in the columns.
        user_priority: Replaces the rankings, unless it is None.
    """
    groups, limits = scorer.groups, scorer.limits
    should_stop = functools.partial(limits.should_stop, limits.get_phase_end(CONFIG.time_fraction))

    def to_priority(relevances: np.ndarray) -> np.ndarray:
        return -compute_ranks(groups.reduce_max(relevances), generator)

    importances = np.zeros(len(groups.group_ids))
    priorities = [to_priority(table.squared_correlations)]
    if user_priority is None and not (is_linear and sizes.is_limited) and table.outputs.any():
        tree_fraction = CONFIG.limited_tree_fraction if sizes.is_limited else 1
        importances = rankings.rank_by_forest(table, generator, tree_fraction, should_stop)
        priorities.insert(int(should_stop()), to_priority(importances))  # few trees rank badly

    # Typed as arrays, nested indexing takes mypy minutes to resolve against NumPy's overloads.
    included: Any = np.flatnonzero(groups.group_ids >= 0)
    best_priority: Any = np.max(priorities, axis=0)
    order: Any = np.argsort(-best_priority[groups.group_ids[included]])
    columns = included[order]
    step_count = min(groups.max_size, CONFIG.max_forward_steps, len(table.weights) // 2)
    gains = compute_conditional_gains(
        table, columns, step_count, not is_linear, generator, should_stop
    )
    pair_gains = gains.suppressor_gains + gains.interaction_gains
    if importances.any() and gains.interaction_gains.any():
        priorities[0] = to_priority(importances + gains.interaction_gains)
    forward_relevances = gains.peak_gains.copy()
    forward_relevances[gains.forward_order[::-1]] = 2 + np.arange(len(gains.forward_order))
    forward_priority = to_priority(forward_relevances)
    merged_priority = np.max([*priorities, to_priority(gains.peak_gains + pair_gains)], axis=0)

    if user_priority is not None:
        priorities = [-compute_ranks(user_priority, generator)]
        merged_priority = np.maximum(merged_priority, priorities[0])
    elif rankings.has_importances(scorer.validation.estimator) and table.outputs.any():
        group_count = min(len(groups), CONFIG.max_elimination_groups)
        counts = rankings.get_elimination_counts(group_count, min(sizes.maximum, group_count))
        cost = math.ceil(len(counts) / len(scorer.validation.folds))  # in cross-validations
        if cost <= CONFIG.max_elimination_fraction * limits.max_evaluations:
            limits.max_evaluations -= cost
            rows = table.sample_rows(CONFIG.max_elimination_rows, generator)
            priority, own_importances = rankings.eliminate_recursively(
                scorer.validation.with_seeds(int(generator.integers(2**31))),
                groups,
                merged_priority,
                counts,
                rows,
                should_stop,
            )
            if own_importances.any():
                priorities.insert(0, priority)
                importances = (importances + own_importances) / 2
    nonlinear_gains = pair_gains + importances * (not is_linear)
    return Screening(
        priorities,
        forward_priority,
        merged_priority,
        gains.suppressor_gains,
        nonlinear_gains,
        gains.has_signal,
    )
