"""`NRPASelector`: scikit-learn's selector interface, and the driver of one fit."""

import copy
import dataclasses
import math
import numbers
import os
import time
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context, preprocessing
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxmc._validation import as_count, is_pandas
from jaxmc.driver import check_time_limit
from jaxmc.selection import results
from jaxmc.selection.backends import Backend, check_backend
from jaxmc.selection.cached_scorer import CachedScorer, FitLimits, ScoreCache
from jaxmc.selection.checkpoint import ScoreCheckpoint, identify_fit
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import as_column_mask, build_feature_groups
from jaxmc.selection.metadata import build_router
from jaxmc.selection.scorer import cv_scorer
from jaxmc.selection.search import SCORED_SETTINGS, SearchOptions, SubsetSearch, run_search
from jaxmc.selection.tables import as_table, find_non_finite_columns, take_columns

_NAN_PRESERVING_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def _estimator_has(name: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), name))


class NRPASelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Selects the columns on which an estimator is expected to score best on new rows.

    Args:
        estimator, cv, scoring, backend, n_jobs: As in `cv_scorer`.
        min_features, max_features: Limits on the number of columns of every candidate.
        random_state: Seeds the search. The estimator and the splitter have their own seeds.
        mode: "generalise" searches on proxies, and corrects for overfitting. "maximise" goes on
            to maximize the score on the folds of `cv`. "plain" is one Stabilized NRPA that keeps
            or drops each column, from a zero policy.
        feature_costs: Each column's cost, as a sequence or by name; 1 by default.
        max_cost: A limit on the total cost of every candidate.
        max_evaluations: A limit on the cross-validations of the estimator. The search uses them
            while it still finds better subsets.
        keep: Columns that every candidate includes, by name, by index or as a mask.
        column_groups: Lists of columns that are kept or dropped together.
        initial_features: A subset to start from, such as the support of an earlier fit.
        prior: "auto" to rank the columns, None for a uniform prior, or one log-odds per column.
        size_penalty: With mode="generalise", a penalty per column, in units of log-likelihood.
        rounds: The number of searches. With 0, only the rankings propose subsets.
        level, iterations, playouts, alpha: Of each search, as in `stabilized_nrpa`. None is the
            default for the mode and the backend.
        time_limit: Seconds after which every phase stops. The result so far is then fitted.
        progress: Whether to show a bar on standard error.
        checkpoint: A file that keeps the scores. A fit that finds it resumes to the same result.

    Attributes:
        support_: `[columns]` the mask of the selected columns.
        estimator_: A clone of the estimator, fitted on them.
        best_score_: scikit-learn's mean score for them on the folds of `cv`. They were chosen on
            those rows, so it is optimistic. `nested_estimate` estimates future performance.
        chance_score_: The same score for a constant prediction, or NaN.
        path_: The `sizes`, `supports`, `scores` and `standard_errors` of each size's best subset.
        ranking_: `[columns]` 1 for a selected column, then 2, 3, ... in order of usefulness.
        history_: The score of the result so far, as the search went on.
        start_probabilities_: `[columns]` the probability of each in a first playout.
        winners_: `[rounds, columns]`, the mask of each finished round's best subset.
        trials_: The `sizes` and `scores` of the subsets that were cross-validated.
        backend_, backend_reason_: "device" if JAX fitted the estimator's model, or
            else "host" and why.
        n_evaluations_: How many cross-validations were run.
        n_failures_: In how many of those the estimator raised or the metric gave NaN.
        stopped_: "finished", "time_limit" or "interrupted".
    """

    support_: np.ndarray
    __metadata_request__fit: ClassVar = {"groups": UNUSED}  # only the splitter requests it

    def __init__(
        self,
        estimator: Any,
        cv: Any = 3,
        scoring: Any = None,
        min_features: int = 1,
        max_features: int | None = None,
        backend: Backend = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        *,
        mode: str = "generalise",
        feature_costs: Any = None,
        max_cost: float | None = None,
        max_evaluations: int | None = None,
        keep: Any = None,
        column_groups: Any = None,
        initial_features: Any = None,
        prior: Any = "auto",
        size_penalty: float = 0.0,
        rounds: int | None = None,
        level: int = 2,
        iterations: int | None = None,
        playouts: int | None = None,
        alpha: float | None = None,
        time_limit: float | None = None,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.scoring = scoring
        self.min_features = min_features
        self.max_features = max_features
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.mode = mode
        self.feature_costs = feature_costs
        self.max_cost = max_cost
        self.max_evaluations = max_evaluations
        self.keep = keep
        self.column_groups = column_groups
        self.initial_features = initial_features
        self.prior = prior
        self.size_penalty = size_penalty
        self.rounds = rounds
        self.level = level
        self.iterations = iterations
        self.playouts = playouts
        self.alpha = alpha
        self.time_limit = time_limit
        self.progress = progress
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> "NRPASelector":
        """Select columns of the `[rows, columns]` table `X`, and return `self`.

        `groups` and `params`, such as sample weights, are as in `cross_val_score`. On Ctrl-C the
        result so far is stored, and `KeyboardInterrupt` is raised.
        """
        start_time = time.monotonic()
        # The estimator decides whether X may hold text or NaN.
        validate_data(self, X, y, skip_check_array=True)
        self._check_params()
        scorer, options = self._build_scorer(X, y, groups, params, start_time)
        search, masks, self.stopped_ = run_search(scorer, options)
        self._store_result(search, masks)
        scorer.cache.save()
        if self.stopped_ == "interrupted":
            raise KeyboardInterrupt  # otherwise an outer loop would use the incomplete result
        self._warn_about_result(search)
        return self

    def get_support(self, indices: bool = False, size: int | None = None) -> np.ndarray:
        """Return the mask of the selected columns, or their `indices`.

        With `size`, return those of the best subset with that many columns, from `path_`.
        """
        if size is None:
            return super().get_support(indices)
        check_is_fitted(self, "support_")
        if as_count("size", size) not in self.path_.sizes:
            raise ValueError(
                f"size must be one of path_.sizes, {self.path_.sizes.tolist()}; got {size}. "
                f"Fit with min_features={size} and max_features={size} to search that size."
            )
        mask = self.path_.supports[self.path_.sizes == size][0]
        return np.flatnonzero(mask) if indices else mask

    @_estimator_has("predict")
    def predict(self, X: Any) -> Any:
        """Return the predictions of `estimator_`, for a table `X` with all the columns."""
        return self._call_estimator("predict", X)

    @_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        """Return the `[rows, classes]` probabilities of `estimator_`."""
        return self._call_estimator("predict_proba", X)

    @_estimator_has("decision_function")
    def decision_function(self, X: Any) -> Any:
        """Return the decision values of `estimator_`."""
        return self._call_estimator("decision_function", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return `scoring`, or else the estimator's own score, of `estimator_` on new rows."""
        X = self._take_selected(X)
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        metric = check_scoring(self.estimator_, self.scoring)
        with config_context(enable_metadata_routing=False):  # the weights were routed here
            return metric(self.estimator_, X, *(() if y is None else (y,)), **params)

    @property
    def classes_(self) -> np.ndarray:
        """The classes of `estimator_`."""
        return self.estimator_.classes_

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing from `fit` to the estimator, the metric and the splitter."""
        splitter = check_cv(self.cv if hasattr(self.cv, "split") else None)
        metric = check_scoring(self.estimator, self.scoring)
        return build_router(self, self.estimator, metric, splitter).add_self_request(self)

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`. A DataFrame keeps its type, names and dtypes."""
        check_is_fitted(self, "support_")
        if not (is_pandas(X) and X.ndim == 2):
            return super().transform(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return take_columns(X, self.support_)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if isinstance(self.cv, Iterator) and state.get("_iterated_folds"):
            state["cv"] = self._iterated_folds  # a generator cannot be pickled
        return state

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        estimator_tags = get_tags(self.estimator)
        was_fitted_on_nan = getattr(self, "_was_fitted_on_nan", False)  # overrides its tags
        tags.input_tags.allow_nan = was_fitted_on_nan or _may_accept_nan(self.estimator)
        tags.estimator_type = estimator_tags.estimator_type
        tags.classifier_tags = copy.deepcopy(estimator_tags.classifier_tags)
        tags.regressor_tags = copy.deepcopy(estimator_tags.regressor_tags)
        tags.target_tags.multi_output = estimator_tags.target_tags.multi_output
        tags.input_tags.sparse = estimator_tags.input_tags.sparse
        tags.target_tags.required = estimator_tags.target_tags.required
        return tags

    def _check_params(self) -> None:
        if self.mode not in SCORED_SETTINGS:
            raise ValueError(
                f"mode must be 'generalise', 'maximise' or 'plain'; got {self.mode!r}."
            )
        check_backend(self.backend)
        for name, is_optional in (("alpha", True), ("size_penalty", False)):
            value = getattr(self, name)
            is_valid = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
            if not (is_valid or (is_optional and value is None)):
                raise ValueError(f"{name} must be a finite number, at least 0; got {value!r}.")
        check_time_limit(self.time_limit)
        if self.feature_costs is not None and self.max_cost is None:
            raise ValueError("feature_costs needs max_cost, the limit on their total; got None.")
        if isinstance(self.prior, str) and self.prior != "auto":
            raise ValueError(f"prior must be 'auto', None or log-odds; got {self.prior!r}.")

    def _call_estimator(self, method: str, X: Any) -> Any:
        X = self._take_selected(X)
        return getattr(self.estimator_, method)(X)

    def _take_selected(self, X: Any) -> Any:
        """Return the selected columns as the estimator received them in `fit`."""
        check_is_fitted(self, "support_")
        finite = not get_tags(self).input_tags.allow_nan
        checks: dict[str, Any] = {
            "dtype": None,
            "accept_sparse": "csr",
            "ensure_all_finite": finite,
        }
        X = validate_data(self, X, reset=False, skip_check_array=is_pandas(X), **checks)
        return take_columns(as_table(X), self.support_)

    def _build_scorer(
        self, X: Any, y: Any, groups: Any, params: dict[str, Any], start_time: float
    ) -> tuple[CachedScorer, SearchOptions]:
        """Return the scorer of this fit, and its options. `time_limit` counts from `start_time`."""
        scorer = cv_scorer(
            self.estimator, X, y, self.cv, self.scoring, groups, self.n_jobs, params=params
        ).cached_scorer
        validation, is_generalizing = (
            scorer.validation.with_weighted_metric(),
            self.mode == "generalise",
        )
        constraints = self.keep, self.column_groups, self.feature_costs, self.max_cost
        feature_groups = build_feature_groups(
            validation.X, self.min_features, self.max_features, *constraints
        )
        options = self._build_options(validation.X)
        max_evaluations = (
            math.inf
            if self.max_evaluations is None
            else as_count("max_evaluations", self.max_evaluations)
        )
        checkpoint, seed = self._open_checkpoint(validation)
        end_time = start_time + (math.inf if self.time_limit is None else self.time_limit)
        scorer = dataclasses.replace(
            scorer,
            validation=validation,
            groups=feature_groups,
            backend=self.backend,
            batch_size=options.overrides.get("playouts", SCORED_SETTINGS[self.mode][0].playouts),
            is_strict=not is_generalizing,
            cache=ScoreCache(checkpoint),
            limits=FitLimits(end_time, max_evaluations, checkpoint),
        )
        if not (is_generalizing and self.backend == "auto"):
            scorer = scorer.with_selected_backend()
        if is_generalizing and not callable(self.backend):
            # The device only serves the proxies. scikit-learn scores the finalists.
            has_brier = validation.with_brier_score().has_brier_surrogate
            scorer = dataclasses.replace(scorer, device_folds=None, records_brier=has_brier)
        self.chance_score_ = results.compute_chance_score(validation)
        return scorer, dataclasses.replace(options, seed=seed, chance_score=self.chance_score_)

    def _build_options(self, X: Any) -> SearchOptions:
        overrides: dict[str, Any] = {"level": as_count("level", self.level, minimum=0)}
        for name in ("iterations", "playouts"):
            if getattr(self, name) is not None:
                overrides |= {name: as_count(name, getattr(self, name)), "has_user_length": True}
        if self.alpha is not None:
            overrides["alpha"] = self.alpha
        needs_round = self.mode == "plain" and self.initial_features is None
        rounds = None if self.rounds is None else as_count("rounds", self.rounds, int(needs_round))
        initial_features = [] if self.initial_features is None else self.initial_features
        return SearchOptions(
            mode=self.mode,
            seed=0,
            chance_score=np.nan,
            size_penalty=self.size_penalty,
            rounds=rounds,
            overrides=overrides,
            has_max_evaluations=self.max_evaluations is not None,
            progress=self.progress,
            prior=_as_logits(self.prior, X.shape[1]),
            uses_rankings=isinstance(self.prior, str),
            initial_columns=as_column_mask("initial_features", initial_features, X),
        )

    def _store_result(self, search: SubsetSearch, masks: list[np.ndarray]) -> None:
        """Set the fitted attributes from the first of `masks` that scikit-learn can score."""
        scorer, candidates = search.scorer, search.candidates
        groups, cache, validation = scorer.groups, scorer.cache, scorer.validation
        host_scorer = dataclasses.replace(scorer, device_folds=None)
        while (
            masks and (score := host_scorer.score(masks[0][None], ignore_limits=True)[0]) == -np.inf
        ):
            del masks[0]
        if not masks:
            cache.raise_last_failure()
        self.support_, self.best_score_ = groups.to_column_masks(masks[0]), float(score)
        self.path_ = results.build_path(host_scorer, np.array(masks))
        probabilities = search.start_probabilities
        priority = probabilities if candidates is None else candidates.screening.priorities[0]
        self.ranking_ = results.compute_ranking(self.support_, self.path_, groups, priority)
        self.history_ = np.array(search.history or [self.best_score_])
        self.start_probabilities_ = np.where(
            groups.group_ids >= 0, probabilities[groups.group_ids], 0
        )
        self.winners_ = groups.to_column_masks(
            np.array(search.winners, bool).reshape(-1, len(groups))
        )
        self.trials_ = cache.get_trials()
        self.backend_reason_ = search.host_reason
        self.backend_ = "host" if self.backend_reason_ else "device"
        self.n_evaluations_, self.n_failures_ = len(cache), cache.failure_count
        self._iterated_folds = validation.folds if isinstance(self.cv, Iterator) else None
        self._was_fitted_on_nan = bool(find_non_finite_columns(validation.X))
        self.estimator_ = validation.fit_model(self.support_)

    def _warn_about_result(self, search: SubsetSearch) -> None:
        scorer = search.scorer
        if self.n_failures_:
            warnings.warn(
                f"{self.n_failures_} of {self.n_evaluations_} subsets failed and ranked last. "
                f"The last failure: {scorer.cache.describe_last_failure()}",
                FitFailedWarning,
                stacklevel=3,
            )
        counts = search.objective.count_log_subsets(
            scorer.groups.from_column_masks(self.path_.supports)
        )
        if not results.exceeds_chance_score(
            scorer.validation, self.path_, self.chance_score_, counts, search.has_signal
        ):
            warnings.warn(
                f"The selected columns are no better than chance: best_score_ is "
                f"{self.best_score_:.4g}, a constant prediction scores {self.chance_score_:.4g}, "
                "and a search among irrelevant columns can gain as much. Check them with "
                "nested_estimate.",
                stacklevel=3,
            )

    def _open_checkpoint(self, validation: CrossValidation) -> tuple[ScoreCheckpoint | None, int]:
        """Return the checkpoint, if any, and the seed. An unseeded fit resumes with its last."""

        def draw_seed() -> int:
            return int(check_random_state(self.random_state).randint(2**30))

        if self.checkpoint is None:
            return None, draw_seed()
        checkpoint = ScoreCheckpoint(self.checkpoint, identify_fit(validation, self.backend))
        if checkpoint.seed is None or isinstance(self.random_state, numbers.Integral):
            checkpoint.seed = draw_seed()
        checkpoint.save({})  # an unwritable path fails before the search
        return checkpoint, checkpoint.seed


def _as_logits(prior: Any, column_count: int) -> np.ndarray | None:
    if prior is None or isinstance(prior, str):
        return None
    logits = np.asarray(prior, float)
    if logits.shape != (column_count,) or not np.isfinite(logits).all():
        raise ValueError(
            f"prior must be {column_count} finite log-odds, one per column; got {logits}."
        )
    return logits


def _may_accept_nan(estimator: Any) -> bool:
    """Return False only if the first step after any scalers has tags that exclude NaN."""
    if isinstance(estimator, Pipeline):
        steps = (s for _, s in estimator.steps if not isinstance(s, _NAN_PRESERVING_SCALERS))
        return _may_accept_nan(next(steps, None))
    # The tags of a meta-estimator are unreliable.
    if not hasattr(estimator, "get_params") or any("__" in key for key in estimator.get_params()):
        return True
    tags = get_tags(estimator)
    return bool(tags.input_tags.allow_nan or tags.no_validation)
