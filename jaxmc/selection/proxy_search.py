"""The search on proxies: Stabilized NRPA over forward playouts, then a path to smaller sizes."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc.selection.driving import RoundSettings, StepRunner
from jaxmc.selection.proxies import Shortlist
from jaxmc.selection.rounds import (
    Proxies,
    Rounds,
    advance_rounds,
    get_logged_subsets,
    has_ended,
    init_rounds,
    score_on_proxy,
)

BATCH_SIZE = 32  # of subsets that are scored outside a search
KEPT_PER_SIZE = 8  # of a search's subsets


@dataclasses.dataclass(frozen=True)
class ProxySearchConfig:
    """The constants of the search. They are heuristic unless an origin is given."""

    # Per column of the subset, for each round in turn. Near 0.5, rounds on least squares reach the
    # lowest training error at 10 and at 20 columns; the least sharp finds suppressor columns.
    sharpness_per_column: tuple[float, ...] = (0.5, 0.25, 1.0, 0.5)
    greedy_sharpness: float = 30.0  # of the last step, where the gain is the proxy's own
    min_model_sharpness: float = 1.5  # for other proxies; the best of 1, 1.5 and 2.5 for trees
    warm_start_weight: float = 3.0  # of a start's columns in a first policy, times the sharpness
    subsets_per_column: int = 20  # that a round may score on a proxy other than least squares,
    subset_count_range: tuple[int, int] = (80, 200)  # within these limits
    smaller_size_fraction: float = 0.25  # of the steps, for the rounds on each smaller size
    max_exact_size: int = 16  # larger subsets lose several groups per step of the path


CONFIG = ProxySearchConfig()


class ProxyResult(NamedTuple):
    """Masks of groups from the search on one proxy."""

    winners: np.ndarray  # [rounds, groups]
    masks: np.ndarray  # [subsets, groups] from the highest score to the lowest


@dataclasses.dataclass(frozen=True)
class ProxySearch:
    """Searches the shortlist's subsets of `sizes`, with one round for each entry.

    Attributes:
        proxies: Least squares first, then any other.
        prior_policy: `[columns of the table]` weights from which every round starts.
    """

    shortlist: Shortlist
    proxies: Proxies
    sizes: np.ndarray
    prior_policy: np.ndarray
    settings: RoundSettings
    runner: StepRunner
    generator: np.random.Generator

    def search_least_squares(self, prior_gains: np.ndarray, cover_sizes: bool) -> ProxyResult:
        """Search by least squares. `cover_sizes` adds a short round for each smaller size."""
        count = len(self.sizes)
        winners, masks, scores = self._run_rounds(prior_gains, self.sizes, [None] * count)
        masks, scores = self._add_path(masks, scores)
        groups = self.shortlist.groups
        min_size = max(groups.min_size, groups.widths @ groups.is_forced + 2)
        sizes = range(min(self.sizes.max() - 1, CONFIG.max_exact_size), min_size - 1, -1)
        for batch in itertools.batched(sizes if cover_sizes else (), count, strict=False):
            round_sizes = np.resize(batch, count)
            _, new_masks, new_scores = self._run_rounds(
                prior_gains, round_sizes, [None] * count, CONFIG.smaller_size_fraction
            )
            masks, scores = np.vstack([masks, new_masks]), np.r_[scores, new_scores]
        return self._build_result(winners, masks, scores)

    def search_model(self, prior_gains: np.ndarray, starts: np.ndarray) -> ProxyResult:
        """Search by the other proxy. Some rounds begin at the best of their size in `starts`."""
        sizes, scores = starts @ self.shortlist.groups.widths, self.score(starts)
        has_one_size = len(set(self.sizes)) == 1
        round_starts = [
            starts[np.where(sizes == size, scores, -np.inf).argmax()]
            if (index % 2 or not has_one_size) and size in sizes
            else None
            for index, size in enumerate(self.sizes)
        ]
        winners, masks, scores = self._run_rounds(prior_gains, self.sizes, round_starts)
        return self._build_result(winners, *self._add_path(masks, scores))

    def score(self, masks: np.ndarray) -> np.ndarray:
        """Return the `[batch]` scores of `[batch, groups]` masks of at most `max_steps` columns.

        Those that the deadline skips are minus infinity.
        """
        listed = self.shortlist.from_group_masks(masks)
        padded = np.pad(listed, ((0, -len(masks) % BATCH_SIZE), (0, 0)))
        scores = np.full(len(padded), -np.inf)
        for batch, results in zip(
            *(a.reshape(-1, BATCH_SIZE, *a.shape[1:]) for a in (padded, scores)), strict=True
        ):
            results[:] = score_on_proxy(
                self.proxies, batch, batch.any(axis=1), self.shortlist.max_steps
            )
            if self.runner.should_stop():
                break
        return scores[: len(masks)]

    def _run_rounds(
        self,
        prior_gains: np.ndarray,
        sizes: np.ndarray,
        starts: Sequence[np.ndarray | None],
        step_fraction: float = 1.0,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each round's winner, and the masks and the scores of the allowed subsets seen."""
        shortlist, settings, groups = self.shortlist, self.settings, self.shortlist.groups
        sharpness = sizes * np.resize(CONFIG.sharpness_per_column, len(sizes))
        max_count = np.iinfo(np.int32).max
        if self.proxies.active_index == 0:
            sharpness = np.maximum(sharpness, 1)
            last_sharpness = np.maximum(sharpness, CONFIG.greedy_sharpness)
        else:
            sharpness = last_sharpness = np.maximum(sharpness / 2, CONFIG.min_model_sharpness)
            if not settings.has_user_length:
                counts = np.clip(CONFIG.subsets_per_column * sizes, *CONFIG.subset_count_range)
                max_count = int(counts.sum())
        policies = np.tile(shortlist.pad(self.prior_policy), (len(sizes), 1))
        for policy, start, weight in zip(policies, starts, sharpness, strict=True):
            if start is not None:
                policy += CONFIG.warm_start_weight * weight * shortlist.from_group_masks(start)
        problem = shortlist.build_problem(prior_gains, sizes, np.c_[sharpness, last_sharpness])

        def advance(rounds: Rounds, step_count: int) -> Rounds:
            return advance_rounds(problem, self.proxies, rounds, step_count, max_count)

        def is_done(rounds: Rounds) -> bool:
            count, idle_steps = jax.device_get((rounds.log.count, rounds.idle_steps))
            return has_ended(count, idle_steps, max_count)

        rounds = init_rounds(
            problem,
            int(self.generator.integers(2**31)),
            policies.astype(jnp.result_type(float)),
            float(settings.alpha),
            level=settings.level,
            iterations=settings.iterations,
            playouts=settings.playouts,
        )
        step_count = int(np.ceil(step_fraction * settings.batch_count))
        rounds = self.runner.run(advance, rounds, step_count, is_done)
        winners, masks, scores = get_logged_subsets(rounds)
        # A mask over a wide table is large, so only the best of each size are converted.
        order: Any = np.lexsort((-scores, masks.sum(axis=1)))
        counts = masks.sum(axis=1)[order]
        order = order[np.arange(len(order)) - np.searchsorted(counts, counts) < KEPT_PER_SIZE]
        winners, masks = map(shortlist.to_group_masks, (winners, masks[order]))
        scores = scores[order]
        is_allowed = groups.is_allowed(masks)
        return winners, masks[is_allowed], scores[is_allowed]

    def _add_path(self, masks: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the largest size down, add what the best subset of each gives by losing a group."""
        groups = self.shortlist.groups
        for size in range(self.sizes.max(), groups.min_size, -1):
            has_size = masks @ groups.widths == size
            if not has_size.any() or self.runner.should_stop():
                continue
            mask = masks[np.where(has_size, scores, -np.inf).argmax()]
            indices = np.flatnonzero(mask & ~groups.is_forced)
            smaller = mask & (indices[:, None] != np.arange(len(groups)))
            if size > CONFIG.max_exact_size and (masks @ groups.widths == size - 1).any():
                continue
            new_scores = self.score(smaller)
            if size > CONFIG.max_exact_size:  # also drop up to a quarter, in the same order
                order = np.argsort(-new_scores)[: len(indices) // 4]
                prefixes = np.logical_and.accumulate(smaller[order])[1:]
                smaller = np.vstack([smaller, prefixes])
                new_scores = np.r_[new_scores, self.score(prefixes)]
            is_valid = groups.is_allowed(smaller) & (new_scores > -np.inf)
            masks, scores = (
                np.vstack([masks, smaller[is_valid]]),
                np.r_[scores, new_scores[is_valid]],
            )
        return masks, scores

    @staticmethod
    def _build_result(winners: np.ndarray, masks: np.ndarray, scores: np.ndarray) -> ProxyResult:
        return ProxyResult(winners, masks[np.argsort(-scores, kind="stable")])
