"""The phases of a fit: the candidates from screening and the proxies, then any scored rounds."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.special
from sklearn.base import is_classifier

from jaxmc.driver import Stopped
from jaxmc.selection import scored_rounds
from jaxmc.selection.cached_scorer import CachedScorer
from jaxmc.selection.candidates import CandidateSearch
from jaxmc.selection.driving import RoundSettings, StepRunner
from jaxmc.selection.feature_groups import MAX_PLAYOUT_SIZE
from jaxmc.selection.finalists import Finalists
from jaxmc.selection.host_callback import call_through_callback
from jaxmc.selection.objective import Objective
from jaxmc.selection.rounds import KEY_IMPL

MAX_CACHED_SUBSETS = 2**21  # bounds the memory of a search that has only a time limit
MAX_RESCORED_SIZES = 32  # of the path, when the search scored it on the device


@dataclasses.dataclass(frozen=True)
class SubsetSearchConfig:
    """The constants of the phases. All are heuristic."""

    proxy_round_count: int = 4
    host_evaluations: int = 300  # the default budget of the scored rounds
    device_evaluations: int = 4096
    time_limit_stall_factor: int = 10  # multiplies the rounds allowed with no gain
    rescoring_time_fraction: float = 0.1  # of a time limit, and
    rescoring_evaluation_fraction: float = 0.25  # of `max_evaluations`, for those sizes
    max_failure_probes: int = 64


CONFIG = SubsetSearchConfig()
PROXY_SETTINGS = RoundSettings(iterations=60, playouts=8, alpha=1.0)
# For each mode, the settings of a scored round, and how many rounds in a row may bring no gain.
SCORED_SETTINGS = {
    "generalise": (RoundSettings(iterations=6, playouts=12, alpha=0.5), 6),
    "maximise": (RoundSettings(iterations=8, playouts=32, alpha=0.5), 30),
    "plain": (RoundSettings(iterations=30, playouts=16, alpha=0.3), 0),
}


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The selector's validated parameters, and the score of a constant prediction."""

    mode: str
    seed: int
    chance_score: float
    size_penalty: float
    rounds: int | None
    overrides: dict[str, Any]  # of `RoundSettings`
    has_max_evaluations: bool
    progress: bool
    prior: np.ndarray | None  # [columns] log-odds
    uses_rankings: bool
    initial_columns: np.ndarray  # [columns] bool


class SubsetSearch:
    """One fit's search. `finalists` holds the result so far, also after an interruption.

    Attributes:
        candidates: The screening and the proxies, or None if they did not run.
        history: The score of the result so far: when it changes, and after each scored batch.
        winners: The `[groups]` mask of the best subset of each finished round of the last phase.
    """

    def __init__(self, scorer: CachedScorer, options: SearchOptions) -> None:
        self.scorer, self._options, self._groups = scorer, options, scorer.groups
        self.candidates: CandidateSearch | None = None
        self.history: list[float] = []
        self.winners: list[np.ndarray] = []
        self._runner = StepRunner(scorer.limits, options.progress)
        self._generator = np.random.default_rng(options.seed)
        weights = scorer.validation.sample_weight
        row_count = scorer.validation.X.shape[0]
        if weights is not None:
            row_count = weights.sum() ** 2 / np.sum(weights**2)
        self.objective = Objective(
            self._groups,
            row_count,
            options.size_penalty,
            is_classifier(scorer.validation.estimator),
        )
        self.finalists = Finalists(
            scorer, self.objective if options.mode == "generalise" else None, options.chance_score
        )
        self._logits, self._start = self._get_start()

    @property
    def uses_proxies(self) -> bool:
        """Whether proxies replace the estimator in the first playouts."""
        can_use_proxies = self.candidates is not None and self.candidates.can_use_proxies
        return can_use_proxies and self.scorer.backend in ("auto", "device")

    @property
    def host_reason(self) -> str:
        """Why JAX did not fit the estimator's own model, or ""."""
        if self.scorer.is_on_device or self.scorer.host_reason:
            return self.scorer.host_reason
        if self.candidates is None:
            return "no search ran"
        too_large = f"forward playouts have at most {MAX_PLAYOUT_SIZE} columns"
        return self.candidates.proxy_reason or ("" if self.uses_proxies else too_large)

    @functools.cached_property
    def has_signal(self) -> bool:
        """Whether a column or a pair is related to the target beyond chance."""
        return self.candidates is not None and self.candidates.screening.has_signal

    @property
    def start_probabilities(self) -> np.ndarray:
        """`[groups]` the probability of each in a first playout."""
        probabilities = scipy.special.expit(self._logits)
        if self.candidates is not None and self._start is None:
            probabilities = self.candidates.estimate_start_probabilities()
        return np.where(self._groups.is_forced, 1, probabilities)

    def score_candidates(self) -> None:
        """Run the first phases, as far as the limits allow. Ctrl-C raises `KeyboardInterrupt`."""
        options = self._options
        if self._start is not None:
            self._score_finalists([(self._start, False)])
        if options.mode != "plain" and (self._start is None or options.rounds != 0):
            self._run_candidates()

    def refine_result(self) -> None:
        """Run scored rounds, unless the proxies' result is final."""
        options = self._options
        scoring = self.scorer.validation.scoring
        # Unlike scikit-learn's scorers, a function may reward more than good predictions.
        is_opaque = callable(scoring) and not type(scoring).__module__.startswith("sklearn.")
        is_final = options.mode == "generalise" and self.uses_proxies and self.finalists.by_size
        if options.rounds != 0 and (options.has_max_evaluations or is_opaque or not is_final):
            self._run_scored_rounds()

    def list_results(self) -> list[np.ndarray]:
        """Return the best `[groups]` mask of each size, the result first, or else one guess."""
        if (mask := self.scorer.get_best_unverified()) is not None:
            self._add_finalists(mask[None], False, ignore_limits=True)
        if finalists := self.finalists.list_by_value():
            return [finalist.mask for finalist in finalists]
        mask = self._start if self.candidates is None else self.candidates.fallback
        if mask is None:
            size = int(scipy.special.expit(self._logits) @ self._groups.widths)
            mask = self._groups.select_top(size, self._generator.random(len(self._groups)))
        return [mask]

    def find_failing_groups(self) -> np.ndarray:
        """Return `[groups]` those on which the estimator fails, if most candidates have failed."""
        groups, cache = self._groups, self.scorer.cache
        is_failing = np.zeros(len(groups), bool)
        if self.candidates is None or 2 * cache.failure_count <= len(cache):
            return is_failing
        priority = self.candidates.screening.merged_priority
        probed: Any = np.argsort(-priority, kind="stable")[: CONFIG.max_failure_probes]
        probed = probed[~groups.is_forced[probed]]
        # Each probe has one of them. The lowest-ranked groups fill it up to min_features.
        sizes = groups.widths @ groups.is_forced + groups.widths[probed]
        probes = [
            groups.select_top(size, np.where(np.arange(len(groups)) == group, np.inf, -priority))
            for group, size in zip(probed, sizes, strict=True)
        ]
        scores = self.scorer.evaluate(np.reshape(probes, (-1, len(groups))).astype(bool))[:, 0]
        is_failing[probed] = (scores == -np.inf) & (scores > -np.inf).any()
        return is_failing

    def _get_start(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `[groups]` logits for keep-or-drop playouts, and the user's subset, if any."""
        groups, prior, columns = self._groups, self._options.prior, self._options.initial_columns
        logits, start = scored_rounds.get_uniform_logits(groups), None
        if prior is not None:
            logits = groups.reduce_max(prior)
            start = groups.select_top(groups.widths @ ((logits > 0) | groups.is_forced), logits)
        if columns.any():
            start = (groups.reduce_max(columns) > 0) | groups.is_forced
            if not groups.is_allowed(start) or (columns & ~groups.to_column_masks(start)).any():
                raise ValueError(
                    "initial_features, with its groups and the columns in keep, must have from "
                    f"min_features={groups.min_size} to max_features={groups.max_size} columns, "
                    "and cost at most max_cost."
                )
            other_logits = logits - scipy.special.logsumexp([0, *logits[~start]])
            logits = np.where(start, np.log(2 * start.sum()), other_logits)
        return logits, start

    def _get_settings(self, defaults: RoundSettings) -> RoundSettings:
        return dataclasses.replace(defaults, **self._options.overrides)

    def _run_candidates(self) -> None:
        options = self._options
        user_priority = None if options.uses_rankings else self._logits
        self.candidates = CandidateSearch(
            self.finalists, self.objective, self._generator, user_priority
        )
        round_count = CONFIG.proxy_round_count
        if options.rounds is not None and (options.mode == "generalise" or options.rounds == 0):
            round_count = options.rounds
        self.candidates.run(
            self._runner,
            self._score_finalists,
            round_count if self.uses_proxies or round_count == 0 else None,
            self._get_settings(PROXY_SETTINGS),
            np.zeros(len(options.initial_columns)) if options.prior is None else options.prior,
            self._start,
        )
        self.winners = self.candidates.winners

    def _score_finalists(self, subsets: list[tuple[np.ndarray, bool]]) -> None:
        if not subsets or (self.finalists.by_size and self.scorer.is_exhausted):
            return
        scorer, workers = self.scorer, self.scorer.worker_count
        size = scorer.batch_size if scorer.is_on_device else 4 * workers if workers > 1 else 1

        def score_batches() -> Iterator[None]:
            for batch in itertools.batched(subsets, size, strict=False):
                masks, is_searched = map(np.array, zip(*batch, strict=True))
                add = functools.partial(self._add_finalists, is_searched=is_searched)
                if scorer.is_on_device:
                    add(masks)
                else:
                    call_through_callback(add, masks)
                yield

        self._run_batches("finalists", score_batches(), math.ceil(len(subsets) / size))

    def _add_finalists(
        self, masks: np.ndarray, is_searched: Any = True, ignore_limits: bool = False
    ) -> np.ndarray:
        previous_best = self.finalists.best
        values = self.finalists.add_subsets(masks, is_searched, ignore_limits)
        if (best := self.finalists.best) is not None and best is not previous_best:
            self.history.append(best.score)
        return values

    def _run_batches(self, label: str, batches: Iterator[None], count: int | None) -> None:
        batch_numbers = itertools.count(1)

        def advance(_is_done: bool, batch_count: int) -> bool:
            for _ in range(batch_count):
                has_ended = next(batches, StopIteration) is StopIteration
                if has_ended or next(batch_numbers) == count or self.scorer.is_exhausted:
                    return True
            return False

        self._runner.start_phase(label).run(advance, False, count, lambda is_done: is_done)

    def _run_scored_rounds(self) -> None:
        options, limits = self._options, self.scorer.limits
        defaults, max_stalled_count = SCORED_SETTINGS[options.mode]
        settings, round_count = self._get_settings(defaults), options.rounds
        if options.mode == "plain":
            round_count = round_count or 1
        budget: float = MAX_CACHED_SUBSETS
        if options.has_max_evaluations or (
            options.mode == "maximise" and limits.end_time < math.inf
        ):
            max_stalled_count *= CONFIG.time_limit_stall_factor
        elif round_count is None:
            budget = (
                CONFIG.device_evaluations if self.scorer.is_on_device else CONFIG.host_evaluations
            )
        max_count = len(self.scorer.cache) + budget

        def run_rounds() -> Iterator[None]:
            stalled_count = 0
            for index in itertools.count() if round_count is None else range(round_count):
                is_stalled = round_count is None and stalled_count >= max_stalled_count
                if is_stalled or len(self.scorer.cache) >= max_count:
                    return
                previous_best = self.finalists.best
                yield from self._run_scored_round(index, settings)
                stalled_count = stalled_count + 1 if self.finalists.best is previous_best else 0

        if not (self.finalists.by_size and self.scorer.is_exhausted):
            self.winners = []
            batch_count = round_count and round_count * settings.batch_count
            self._run_batches("rounds", run_rounds(), batch_count)

    def _run_scored_round(self, index: int, settings: RoundSettings) -> Iterator[None]:
        """Alternate forward playouts of the result's size with keep-or-drop playouts around it."""
        candidates, best, groups = self.candidates, self.finalists.best, self._groups
        winner, winner_value = None, -np.inf
        convert: Any = np.asarray
        if candidates is None or best is None:
            problem: Any = scored_rounds.build_keep_or_drop(groups, self._logits)
        elif index % 2 == 0 and candidates.can_play_forward:
            size = np.clip(best.mask @ groups.widths, *candidates.sizes[:2])
            gains, convert = (
                candidates.screening.nonlinear_gains,
                candidates.shortlist.to_group_masks,
            )
            problem = candidates.shortlist.build_problem(gains, size, [1, 1])
        else:
            weights = 1 / (10 - candidates.screening.merged_priority)
            logits = scored_rounds.get_neighborhood_logits(best.mask, weights, 1 + index // 2 % 3)
            problem = scored_rounds.build_keep_or_drop(groups, logits)

        def score_playouts(masks: np.ndarray) -> np.ndarray:
            nonlocal winner, winner_value
            masks = convert(masks)
            values = self.finalists.add_subsets(masks)
            if values.max() > winner_value:
                winner, winner_value = masks[values.argmax()].copy(), values.max()
            if (result := self.finalists.best) is not None:
                self.history.append(result.score)
            return values

        # With the default keys, a plain search replays any checkpoint's subsets.
        key = jax.random.key(self._options.seed, impl=None if candidates is None else KEY_IMPL)
        key = jax.random.fold_in(key, index)
        batches = scored_rounds.run_round(
            problem, score_playouts, settings, key, self.scorer.is_on_device
        )
        for count, _ in enumerate(batches, start=1):
            if count == settings.batch_count and winner is not None:
                self.winners.append(winner)
            yield


def run_search(
    scorer: CachedScorer, options: SearchOptions
) -> tuple[SubsetSearch, list[np.ndarray], Stopped]:
    """Run every phase. Return the search, its `list_results`, and why it stopped."""
    limits, end_time, reserve = scorer.limits, scorer.limits.end_time, 0.0
    if scorer.is_on_device:  # scikit-learn then scores the path, within the same limits
        count = np.ceil(CONFIG.rescoring_evaluation_fraction * limits.max_evaluations)
        reserve = min(MAX_RESCORED_SIZES, count)
        limits.max_evaluations -= reserve
        limits.end_time = limits.get_phase_end(1 - CONFIG.rescoring_time_fraction)
    search = SubsetSearch(scorer, options)
    try:
        search.score_candidates()
        if (is_failing := search.find_failing_groups()).any():
            initial_columns = options.initial_columns & ~scorer.groups.to_column_masks(is_failing)
            search = SubsetSearch(
                scorer.with_groups(scorer.groups.restrict(~is_failing)),
                dataclasses.replace(options, initial_columns=initial_columns),
            )
            search.score_candidates()
        search.refine_result()
        stopped: Stopped = "time_limit" if limits.has_skipped_work else "finished"
    except KeyboardInterrupt:
        if search.candidates is None and search.finalists.best is None:
            raise
        stopped = "interrupted"
    finally:
        scorer.cache.save()
    limits.end_time = end_time
    limits.max_evaluations = 0 if stopped == "interrupted" else limits.max_evaluations + reserve
    return (
        search,
        search.list_results()[: MAX_RESCORED_SIZES if scorer.is_on_device else None],
        stopped,
    )
