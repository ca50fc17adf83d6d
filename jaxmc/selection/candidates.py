"""Chooses the subsets that the user's estimator cross-validates: screening, then the proxies."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from jaxmc.selection import proxies
from jaxmc.selection.device.batching import SlotScorer
from jaxmc.selection.device.folds import UnsupportedError
from jaxmc.selection.driving import RoundSettings, StepRunner
from jaxmc.selection.feature_groups import MAX_PLAYOUT_SIZE, SizeRange
from jaxmc.selection.finalists import Finalists
from jaxmc.selection.numeric_table import NumericTable
from jaxmc.selection.objective import LossScale, Objective
from jaxmc.selection.proxy_search import ProxySearch
from jaxmc.selection.rounds import Proxies
from jaxmc.selection.screening import screen_columns

type ScoreFinalists = Callable[[list[tuple[np.ndarray, bool]]], None]


@dataclasses.dataclass(frozen=True)
class CandidateConfig:
    """Which sizes are tried, and how many finalists. All are heuristic."""

    max_complete_path: int = 32  # a table with no more columns gets a subset of every size
    ranked_size_count: int = 10  # sizes up to the playouts', at which the rankings are scored
    wide_group_rank: int = 32  # a wider group of lower rank is left to the rankings
    size_ratio: float = 1.4  # between the sizes beyond the playouts'
    max_stalled_sizes: int = 2  # of those, with no gain
    extra_finalists: int = 6  # from the trees, at the size limit,
    max_extra_rows: int = 20_000  # unless the table has more rows
    least_squares_time_fraction: float = 0.3  # of what remains of a time limit
    model_time_fraction: float = 0.4


CONFIG = CandidateConfig()


class _Source(NamedTuple):
    """The subsets that one ranking or one search proposes."""

    by_size: dict[int, np.ndarray]  # its best `[groups]` mask of each size
    is_searched: bool


class CandidateSearch:
    """Screens the columns when it is constructed. `run` then adds the candidates to `finalists`.

    Attributes:
        proxy_reason: Why the estimator's own model was not searched on the device, or "".
        winners: The `[groups]` masks of the best subsets of the last proxy's rounds.
    """

    def __init__(
        self,
        finalists: Finalists,
        objective: Objective,
        generator: np.random.Generator,
        user_priority: np.ndarray | None,
    ) -> None:
        self._finalists, self._objective, self._generator = finalists, objective, generator
        scorer = finalists.scorer
        self._validation, self._groups = scorer.validation, scorer.groups
        estimator, X, y = self._validation.estimator, self._validation.X, self._validation.y
        self.sizes = SizeRange.from_groups(self._groups)
        is_error = str(self._validation.scoring).startswith("neg_")
        self.table = NumericTable(
            X, y, is_classifier(estimator), self._validation.sample_weight, is_error
        )
        is_linear = proxies.is_linear_model(estimator)
        self.screening = screen_columns(
            scorer, self.table, generator, self.sizes, is_linear, user_priority
        )
        self.proxy_reason = proxies.get_unsupported_reason(estimator)
        self.winners: list[np.ndarray] = []
        self.fallback = self._groups.select_top(self.sizes.maximum, self.screening.priorities[0])

    @property
    def can_use_proxies(self) -> bool:
        """Whether the estimator predicts `y`, and forward playouts can reach an allowed size."""
        estimator = self._validation.estimator
        is_supervised = is_classifier(estimator) or is_regressor(estimator)
        return is_supervised and self._validation.y is not None and self.can_play_forward

    @property
    def can_play_forward(self) -> bool:
        return self.sizes.maximum <= MAX_PLAYOUT_SIZE

    @functools.cached_property
    def shortlist(self) -> proxies.Shortlist:
        arguments = self._validation, self.table, self._groups, self.screening.merged_priority
        return proxies.Shortlist.from_priority(*arguments, self.sizes.maximum)

    def estimate_start_probabilities(self) -> np.ndarray:
        """Return `[groups]` the probability of each among draws in proportion to its first gain."""
        gains = self._groups.reduce_max(
            self.table.squared_correlations + self.screening.nonlinear_gains + 1e-12
        )
        return 1 - (1 - gains / gains.sum()) ** self.sizes.maximum

    def run(
        self,
        runner: StepRunner,
        score_finalists: ScoreFinalists,
        round_count: int | None,
        settings: RoundSettings,
        prior_policy: np.ndarray,
        start: np.ndarray | None,
    ) -> None:
        """Pass subsets of each size to `score_finalists`, the most promising first.

        Args:
            runner: Gives the limits and shows progress.
            score_finalists: Takes a list of masks, each with whether a search chose it.
            round_count: The rounds on each proxy. None is no proxy, and 0 is the rankings alone.
            settings: Of each round.
            prior_policy: `[columns]` the user's weights.
            start: The user's `[groups]` initial subset, if any.
        """
        priorities = [(priority, False) for priority in self.screening.priorities]
        if round_count != 0:
            priorities.append((self.screening.forward_priority, True))
        sizes = range(self.sizes.maximum, self.sizes.minimum - 1, -1)
        sources = [self._build_ranking_source(sizes, *entry) for entry in priorities]
        if round_count and not runner.should_stop():
            scorers: list[SlotScorer] = [self.shortlist.least_squares]
            if not proxies.is_least_squares(self._validation):
                scorers.append(self._build_proxy())
            search = ProxySearch(
                self.shortlist,
                Proxies(tuple(scorers), 0),
                self.sizes.assign_rounds(round_count),
                prior_policy,
                settings,
                runner,
                self._generator,
            )
            self._run_proxies(search, sources, start, score_finalists)
        else:
            score_finalists(_list_subsets(sources, sizes))

        self._try_wide_groups(score_finalists)

        stalled_count, limit = 0, self._groups.max_affordable_size
        is_complete = limit <= CONFIG.max_complete_path
        for size in _get_larger_sizes(self.sizes.maximum, limit):
            if stalled_count >= CONFIG.max_stalled_sizes and not is_complete:
                break
            previous_best = self._finalists.best_ranked
            sources = [self._build_ranking_source([size], *entry) for entry in priorities]
            subsets = [
                (mask, is_searched) for masks, is_searched in sources for mask in masks.values()
            ]
            score_finalists(subsets[:1] if stalled_count >= CONFIG.max_stalled_sizes else subsets)
            stalled_count = stalled_count + 1 if self._finalists.best_ranked is previous_best else 0

    def _try_wide_groups(self, score_finalists: ScoreFinalists) -> None:
        """Add to the result, in turn, each top group that would fill over half a playout."""
        groups, sizes = self._groups, self.sizes
        is_wide = ~groups.is_forced & (2 * groups.widths > sizes.maximum - sizes.minimum + 2)
        top_groups: Any = np.argsort(-self.screening.merged_priority)[: CONFIG.wide_group_rank]
        for group in () if sizes.is_limited else top_groups[is_wide[top_groups]]:
            if (best := self._finalists.best) is not None:
                score_finalists([(best.mask | (np.arange(len(groups)) == group), True)])

    def _run_proxies(
        self,
        search: ProxySearch,
        sources: list[_Source],
        start: np.ndarray | None,
        score_finalists: ScoreFinalists,
    ) -> None:
        runner, is_limited = search.runner, self.sizes.is_limited
        phase = runner.start_phase("least squares", CONFIG.least_squares_time_fraction)
        result = dataclasses.replace(search, runner=phase).search_least_squares(
            self.screening.linear_gains,
            cover_sizes=proxies.is_linear_model(self._validation.estimator),
        )
        sources.append(self._build_source(result.masks, True))
        self.winners = list(result.winners)
        self.fallback = next(iter(result.masks), self.fallback)

        if len(search.proxies.scorers) > 1 and not runner.should_stop():
            search = dataclasses.replace(search, proxies=search.proxies._replace(active_index=1))
            starts = [mask for mask, _ in _list_subsets(sources, set(search.sizes))]
            starts += [] if start is None else [start]
            phase = runner.start_phase(
                "trees" if self.proxy_reason else "model", CONFIG.model_time_fraction
            )
            result = dataclasses.replace(search, runner=phase).search_model(
                self.screening.nonlinear_gains,
                np.reshape(starts, (-1, len(self._groups))).astype(bool),
            )
            sources.append(self._build_source(result.masks, True))
            self.winners = list(result.winners)

        best_by_size = self._select_best_by_size(search, sources, range(self.sizes.maximum + 1))
        self.fallback = best_by_size[0][0] if best_by_size else self.fallback
        if not is_limited:
            rankings = [source for source in sources if not source.is_searched]
            grid = np.geomspace(self.sizes.minimum, self.sizes.maximum, CONFIG.ranked_size_count)
            best_by_size += self._select_best_by_size(
                search, rankings, np.unique(grid.round()).astype(int)
            )
        if not self.proxy_reason:
            score_finalists(best_by_size)
            return
        # The proxies only resemble the estimator, so it compares the best subsets of all sources.
        sizes = {self.fallback @ self._groups.widths, *sorted(set(search.sizes))[-2:]}
        alternatives = _list_subsets(sources, sorted(sizes, reverse=True))
        has_extra_finalists = is_limited and len(self.table.weights) <= CONFIG.max_extra_rows
        if has_extra_finalists:
            count = min(CONFIG.extra_finalists, self.sizes.maximum)
            alternatives += [(mask, True) for mask in result.masks[:count]]
        score_finalists(best_by_size[:1] + alternatives + best_by_size[1:])
        if has_extra_finalists and (best := self._finalists.best) is not None:
            # The source of the best subset also gets its smaller ones scored.
            size = best.mask @ self._groups.widths
            has_best = (s for s in sources[::-1] if np.array_equal(s.by_size.get(size), best.mask))  # type: ignore[arg-type]
            score_finalists(_list_subsets(itertools.islice(has_best, 1), range(size, 0, -1)))

    def _build_proxy(self) -> SlotScorer:
        try:
            if not self.proxy_reason:
                return self.shortlist.build_model_proxy(self._generator)
        except UnsupportedError as reason:
            self.proxy_reason = str(reason)
        return self.shortlist.build_tree_proxy(self._generator)

    def _select_best_by_size(
        self, search: ProxySearch, sources: list[_Source], sizes: Iterable[int]
    ) -> list[tuple[np.ndarray, bool]]:
        """Return the proxy's best subset of each size, in the order of the objective."""
        subsets = _list_subsets(sources, sizes)
        if not subsets:
            return []
        masks = np.array([mask for mask, _ in subsets])
        scores = search.score(masks)
        losses = LossScale.from_metric(None, scores).compute_losses(scores)
        fits = self._objective.compute_fits(losses, masks)
        values = fits - self._objective.compute_corrections(masks)
        order: Any = np.argsort(-scores, kind="stable")
        _, first_indices = np.unique((masks @ self._groups.widths)[order], return_index=True)
        return [subsets[i] for i in sorted(order[first_indices], key=lambda i: -values[i])]

    def _build_ranking_source(
        self, sizes: Iterable[int], priority: np.ndarray, is_searched: bool
    ) -> _Source:
        return self._build_source(
            np.array([self._groups.select_top(n, priority) for n in sizes]), is_searched
        )

    def _build_source(self, masks: np.ndarray, is_searched: bool) -> _Source:
        masks = masks[self._groups.is_allowed(masks)]
        sizes, first_indices = np.unique(masks @ self._groups.widths, return_index=True)
        return _Source(dict(zip(sizes.tolist(), masks[first_indices], strict=True)), is_searched)


def _list_subsets(
    sources: Iterable[_Source], sizes: Iterable[int]
) -> list[tuple[np.ndarray, bool]]:
    return [
        (source.by_size[size], source.is_searched)
        for size, source in itertools.product(sizes, sources)
        if size in source.by_size
    ]


def _get_larger_sizes(size: int, limit: int) -> Iterable[int]:
    while size < limit:
        size = (
            size + 1
            if limit <= CONFIG.max_complete_path
            else int(np.ceil(size * CONFIG.size_ratio))
        )
        yield min(size, limit)
