"""Cross-validation of one column subset with scikit-learn, on folds that are drawn once."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import sklearn
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import assert_all_finite, check_consistent_length, get_tags

from jaxmc._pytree import replace_fields
from jaxmc._validation import is_pandas
from jaxmc.selection import fast_paths
from jaxmc.selection.column_remapping import remap_fit, remap_score_params
from jaxmc.selection.device.folds import Split
from jaxmc.selection.metadata import (
    Params,
    accepts_sample_weight,
    find_sample_weight,
    get_child_params,
    route_params,
    take_params,
)
from jaxmc.selection.tables import as_table, take_columns, take_rows

_EXCHANGEABLE_SPLITTERS = (
    model_selection.KFold,
    model_selection.StratifiedKFold,
    model_selection.LeaveOneOut,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
)


class Evaluation(NamedTuple):
    """The result of cross-validating one subset. A value that was not computed is NaN."""

    score: float  # the mean over the folds
    standard_error: float = np.nan
    neg_brier_score: float = np.nan  # of the same fits


class CrossValidation:
    """An estimator, a table, a metric and folds. The arguments are those of `cross_val_score`.

    `fit_params` and `score_params` are the parts of `params`, for the whole table, that go to the
    estimator and to the metric. Instances are not modified: the `with_` methods return copies.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        cv: Any,
        scoring: Any,
        groups: Any,
        params: Params | None = None,
    ) -> None:
        self.estimator = clone(estimator)
        tags = get_tags(self.estimator)
        if tags.input_tags.pairwise:
            raise ValueError(
                f"estimator={estimator!r} takes a precomputed kernel or distance, whose columns "
                "are not features."
            )
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            raise TypeError(f"scoring must be one metric, a name or a callable; got {scoring!r}.")
        self.scoring, self.metric = scoring, check_scoring(self.estimator, scoring)

        self.X = as_table(X)
        self.y = y if y is None or is_pandas(y) else np.asarray(y)
        if np.shape(self.y)[1:] == (1,) and tags.target_tags.single_output:
            self.y = np.asarray(self.y)[:, 0]
        check_consistent_length(self.X, self.y, groups)
        if self.y is not None:
            assert_all_finite(np.asarray(self.y), input_name="y")

        classifier = is_classifier(self.estimator)
        self.splitter = model_selection.check_cv(cv, self.y, classifier=classifier)
        self.params = {} if params is None else dict(params)
        self.fit_params, self.score_params, split_params = route_params(
            self.estimator, self.metric, self.splitter, groups, self.params
        )
        self.folds: list[Split] = [
            (self._as_indices(train), self._as_indices(test))
            for train, test in self.splitter.split(self.X, self.y, **split_params)
        ]
        if not self.folds:
            raise ValueError("cv gave no folds. A generator can be used only once; pass a list.")

        # Raises now if a per-column parameter cannot be remapped, which would fail every subset.
        all_columns = np.ones(self.X.shape[1], bool)
        keys = remap_fit(self.estimator, self.X, all_columns, self.fit_params).non_row_keys
        value_ids = {id(self.fit_params[key]) for key in keys}
        aliases = self.params.keys() - self.fit_params.keys() - self.score_params.keys()
        self._non_row_keys = keys | {key for key in aliases if id(self.params[key]) in value_ids}
        self.is_simple = fast_paths.is_simple_estimator(self.estimator)
        self._fast_metric = fast_paths.get_fast_metric(self.estimator, scoring, self.y)
        # scikit-learn's configuration is thread-local, and a callback may run on another thread.
        self._config = sklearn.get_config()

    @property
    def has_brier_surrogate(self) -> bool:
        """Whether `with_brier_score` replaced the user's metric."""
        return self.scoring is compute_neg_brier_score

    @property
    def has_exchangeable_rows(self) -> bool:
        """False for folds by group, by time or from a list, which encode facts about the rows."""
        return type(self.splitter) in _EXCHANGEABLE_SPLITTERS

    @property
    def sample_weight(self) -> np.ndarray | None:
        """`[rows]` the weights of the fit, for whichever step, or else of the metric, or None."""
        row_count = self.X.shape[0]
        with sklearn.config_context(**self._config):
            weights = find_sample_weight(self.estimator, self.fit_params, row_count)
        if weights is None:
            return find_sample_weight(self.metric, self.score_params, row_count)
        return weights

    def get_dependencies(self) -> tuple[Any, ...]:
        """Return the values that determine a subset's score, apart from the folds."""
        output = self._config["transform_output"]
        metadata = self.fit_params, self.score_params
        return self.estimator, self.scoring, self.X, self.y, metadata, output

    def get_step_params(self, step: Any) -> Params:
        """Return the fit parameters of `step`: the estimator, or a direct step of its pipeline."""
        if not isinstance(self.estimator, Pipeline):
            return self.fit_params
        name = next(name for name, other in self.estimator.steps if other is step)
        with sklearn.config_context(**self._config):
            return get_child_params(self.estimator, name, self.fit_params)

    def with_folds(self, folds: list[Split]) -> "CrossValidation":
        """Return a copy with other folds."""
        return replace_fields(self, folds=folds)

    def with_estimator(self, estimator: Any) -> "CrossValidation":
        """Return a copy with a simple `estimator`, whose `fit` takes only the sample weights."""
        weights = self.sample_weight
        return replace_fields(
            self,
            estimator=estimator,
            fit_params={} if weights is None else {"sample_weight": weights},
            is_simple=True,
        )

    def with_seeds(self, seed: int) -> "CrossValidation":
        """Return a copy in which every `random_state` of the estimator that is None is `seed`."""
        params = self.estimator.get_params().items()
        names = [name for name, value in params if value is None and name.endswith("random_state")]
        estimator = clone(self.estimator).set_params(**dict.fromkeys(names, seed))
        return replace_fields(self, estimator=estimator)

    def with_scoring(self, scoring: Callable[..., float] | None) -> "CrossValidation":
        """Return a copy with another metric, which receives the same metadata."""
        metric = check_scoring(self.estimator, scoring)
        return replace_fields(self, scoring=scoring, metric=metric, _fast_metric=None)

    def with_brier_score(self) -> "CrossValidation":
        """Replace accuracy, a step function, by the negated Brier score. Else return `self`."""
        estimator = self.estimator
        is_applicable = (
            fast_paths.is_accuracy(estimator, self.scoring)
            and np.ndim(self.y) == 1
            and self.score_params.keys() <= {"sample_weight"}
            and (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"))
            # One-versus-one decision values are per pair of classes, not per class.
            and not any(isinstance(v, str) and v == "ovo" for v in estimator.get_params().values())
        )
        return self.with_scoring(compute_neg_brier_score) if is_applicable else self

    def with_weighted_metric(self) -> "CrossValidation":
        """Return a copy whose metric receives the fit's sample weights, as in `GridSearchCV`.

        Returns `self` if there are no weights, if the metric has them, or if metadata routing is
        enabled. Also returns `self`, with a warning, if the metric takes no `sample_weight`.
        """
        if self._config["enable_metadata_routing"] or "sample_weight" in self.score_params:
            return self
        if (weights := self.sample_weight) is None:
            return self
        if not accepts_sample_weight(self.estimator, self.scoring, self.metric):
            warnings.warn(
                f"The metric {self.metric!r} has no sample_weight parameter, so the fits are "
                "weighted and the scores are not.",
                stacklevel=2,
            )
            return self
        return replace_fields(self, score_params=self.score_params | {"sample_weight": weights})

    def with_rows(self, rows: np.ndarray) -> "CrossValidation":
        """Return a copy with only `rows`, distinct indices or a mask, in the table's order.

        Each fold keeps its rows among those, and is dropped if it has no training or test row.
        """
        row_count = self.X.shape[0]
        rows = np.unique(self._as_indices(rows))
        new_indices = np.full(row_count, -1)
        new_indices[rows] = np.arange(len(rows))
        reindexed = ((new_indices[train], new_indices[test]) for train, test in self.folds)
        folds = [(train[train >= 0], test[test >= 0]) for train, test in reindexed]
        folds = [(train, test) for train, test in folds if len(train) and len(test)]
        if not folds:
            raise ValueError(f"No fold has both training and test rows among {len(rows)} rows.")
        params = {
            name: self.take_params(getattr(self, name), rows)
            for name in ("params", "fit_params", "score_params")
        }
        X, y = take_rows(self.X, rows), take_rows(self.y, rows)
        return replace_fields(self, X=X, y=y, folds=folds, **params)

    def with_table(self, X: Any, y: Any) -> "CrossValidation":
        """Return a copy with other data of the same shape."""
        return replace_fields(self, X=X, y=y, _fast_metric=None)

    def with_columns(self, mask: np.ndarray) -> "CrossValidation":
        """Return a copy with only the columns in `mask`."""
        X = self.X if mask.all() else take_columns(self.X, mask)
        with sklearn.config_context(**self._config):
            estimator, fit_params, _ = remap_fit(self.estimator, self.X, mask, self.fit_params)
        score_params = remap_score_params(self.X, mask, self.score_params)
        # By identity, because routing may have renamed a parameter.
        remapped = {id(self.fit_params[key]): value for key, value in fit_params.items()}
        params = {key: remapped.get(id(value), value) for key, value in self.params.items()}
        metadata = {"params": params, "fit_params": fit_params, "score_params": score_params}
        return replace_fields(self, estimator=estimator, X=X, **metadata)

    def take_params(self, params: Params, rows: np.ndarray) -> Params:
        """Return `params`, which are for the whole table, with per-row values indexed by `rows`."""
        return take_params(params, self.X.shape[0], rows, self._non_row_keys)

    def score(self, mask: np.ndarray, skip_checks: bool = False) -> float:
        """Return the mean score of `evaluate`."""
        return self.evaluate(mask, skip_checks).score

    def evaluate(
        self, mask: np.ndarray, skip_checks: bool = False, with_brier: bool = False
    ) -> Evaluation:
        """Cross-validate the columns in `mask`. Raises if the score is NaN or minus infinity.

        `skip_checks` omits the validation of the parameters and labels, and is safe once any
        subset has been scored. The columns are always validated.
        """
        X, scores, brier_scores = take_columns(self.X, mask), [], []
        brier = self.with_scoring(compute_neg_brier_score) if with_brier else None
        config = self._config | ({"skip_parameter_validation": True} if skip_checks else {})
        with sklearn.config_context(**config):
            for train, test in self.folds:
                model = self._fit(X, mask, train, skip_checks)
                scores.append(self._score(model, X, mask, test, skip_checks))
                if brier is not None:
                    # The user's metric does not call predict_proba, so it may be broken.
                    with contextlib.suppress(Exception):
                        brier_scores.append(brier._score(model, X, mask, test, skip_checks))
        mean, count = float(np.mean(scores)), len(scores)
        if not mean > -np.inf:
            raise ValueError(f"The metric gave {mean}. Check that it is defined on every fold.")
        return Evaluation(
            mean,
            float(np.std(scores, ddof=1) / np.sqrt(count)) if count > 1 else np.nan,
            float(np.mean(brier_scores)) if len(brier_scores) == count else np.nan,
        )

    def try_evaluate(self, mask: np.ndarray, *options: bool) -> tuple[Evaluation, str]:
        """Return `evaluate`'s result and "", or `-inf` and the exception as picklable text."""
        try:
            return self.evaluate(mask, *options), ""
        except Exception as error:
            return Evaluation(-np.inf), f"{type(error).__name__}: {error}"

    def fit_model(self, mask: np.ndarray, rows: np.ndarray | None = None) -> Any:
        """Return a clone of the estimator, fitted on the columns in `mask` and on `rows` or all."""
        with sklearn.config_context(**self._config):
            return self._fit(take_columns(self.X, mask), mask, self._as_indices(rows), False)

    def score_model(self, model: Any, mask: np.ndarray, rows: np.ndarray | None = None) -> float:
        """Return the metric, on `rows` or all, of a model from `fit_model(mask)`."""
        with sklearn.config_context(**self._config):
            X = take_columns(self.X, mask)
            return float(self._score(model, X, mask, self._as_indices(rows), False))

    def _as_indices(self, rows: np.ndarray | None) -> np.ndarray:
        indices = np.arange(self.X.shape[0])  # `rows` may also be a boolean mask
        return indices if rows is None else indices[np.asarray(rows)]

    def _fit(self, X: Any, mask: np.ndarray, rows: np.ndarray, skip_checks: bool) -> Any:
        X, y = take_rows(X, rows), take_rows(self.y, rows)
        if skip_checks and self.is_simple and not self.fit_params:
            return fast_paths.fit_simple_estimator(self.estimator, X, y)
        model, params, _ = remap_fit(self.estimator, self.X, mask, self.fit_params)
        model.fit(X, *(() if y is None else (y,)), **self.take_params(params, rows))
        return model

    def _score(
        self, model: Any, X: Any, mask: np.ndarray, rows: np.ndarray, skip_checks: bool
    ) -> Any:
        params = self.take_params(remap_score_params(self.X, mask, self.score_params), rows)
        X, y = take_rows(X, rows), take_rows(self.y, rows)
        if skip_checks and self._fast_metric and not params:
            if self.is_simple:
                y_pred = fast_paths.predict_simple_estimator(model, X)
            else:
                y_pred = model.predict(X)
            if (score := self._fast_metric(np.asarray(y), np.ravel(y_pred))) is not None:
                return score
        return self.metric(model, X, *(() if y is None else (y,)), **params)


def compute_neg_brier_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Return minus the Brier score. Without `predict_proba`, `2 * decision_function` is a logit."""
    if hasattr(model, "predict_proba"):
        proba = model.predict_proba(X)
    else:
        margins = 2 * model.decision_function(X)
        logits = np.stack([0 * margins, margins], axis=1) if margins.ndim == 1 else margins
        proba = scipy.special.softmax(logits, axis=1)
    one_hot = np.asarray(y)[:, None] == np.asarray(model.classes_)[None]
    is_unseen_class = ~one_hot.any(axis=1)
    errors = np.sum((proba - one_hot) ** 2, axis=1) + is_unseen_class
    return -float(np.average(errors, weights=sample_weight)) / (2 if proba.shape[1] == 2 else 1)
