"""`cv_scorer`: cross-validated scores of column subsets, as a function that JAX can call."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from sklearn.base import is_classifier

from jaxmc._digest import Describable, describe_values
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._validation import is_traced
from jaxmc.nested.compilation import release_callbacks
from jaxmc.selection.backends import Backend, DeviceFolds, score_in_batches, select_backend
from jaxmc.selection.cached_scorer import CachedScorer
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.metadata import Params
from jaxmc.selection.tables import check_columns

MAX_FAILURE_PROBES = 32  # other subsets to try before concluding that every subset fails
MAX_REFERENCE_FOLDS = 3


def cv_scorer(
    estimator: Any,
    X: Any,
    y: Any,
    cv: Any = 3,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    backend: Backend = "host",
    *,
    params: Params | None = None,
) -> "SubsetScorer":
    """Return a function from masks to `cross_val_score(estimator, X[:, mask], y, ...).mean()`.

    Args:
        estimator, X, y, cv, scoring, groups, params: As in `cross_val_score`. The folds are drawn
            once, here.
        n_jobs: The number of joblib workers that share the host's subsets.
        backend: "host" calls scikit-learn through a callback. "device" uses JAX alone, and raises
            if it lacks the model or the metric. "auto" uses the device where it reproduces
            scikit-learn, and otherwise the host. A JAX function
            `(mask, X_train, y_train, X_test, y_test) -> score` scores one subset on one fold.

    Returns:
        A pytree that maps `[..., features]` booleans to `[...]` scores, also under `jit` and
        `vmap`. The empty subset scores minus infinity, as does one on which the estimator raises.
    """
    validation = CrossValidation(estimator, X, y, cv, scoring, groups, params)
    feature_count = validation.X.shape[1]
    scorer = CachedScorer(validation, FeatureGroups.from_columns(feature_count), n_jobs)

    def get_failure() -> str:
        scorer.score(np.ones((1, feature_count), bool))
        return scorer.cache.describe_last_failure()

    check_columns(validation.X, get_failure)
    folds, reason = select_backend(validation, backend)
    host = None
    if folds is None:
        host = Partial(_HostFunction(scorer, _CacheValidator(scorer)))
    elif backend == "auto":
        # The device holds a copy of the table, and the host must score the same data.
        scorer = dataclasses.replace(scorer, validation=copy.deepcopy(validation))
        host = Partial(_HostFunction(scorer, None))
    return SubsetScorer(folds, host, feature_count, is_classifier(validation.estimator), reason)


@pytree_dataclass
class SubsetScorer:
    """The JAX interface of a `CachedScorer`, whose table on the device is traced.

    With both `device_folds` and `host`, the host rescores the subsets whose device score is
    unreliable. With no `host`, those keep the device's score, which is NaN if it did not converge.
    """

    device_folds: DeviceFolds | None
    host: Partial | None  # a `_HostFunction`, as a pytree with no leaves
    n_features: int = static_field()
    is_classifier: bool = static_field()
    reason: str = static_field()  # why the device is not used, or ""

    @property
    def backend(self) -> str:
        """Either "device" or "host"."""
        return "host" if self.device_folds is None else "device"

    @property
    def cached_scorer(self) -> CachedScorer:
        """The scorer that the host callback calls."""
        if self.host is None:
            raise AttributeError("Only backend='host' and backend='auto' score on the host.")
        return self.host.func.scorer  # type: ignore[attr-defined]

    @property
    def n_evaluations(self) -> int:
        """The number of distinct subsets that the host has cross-validated, failures included."""
        return len(self.cached_scorer.cache)

    @property
    def n_failures(self) -> int:
        """The number of those on which the estimator raised or the metric gave NaN."""
        return self.cached_scorer.cache.failure_count

    def __call__(self, masks: ArrayLike) -> jax.Array:
        masks = _as_masks(masks, self.n_features)
        host: Any = getattr(self.host, "func", None)
        if host is not None:
            host.scorer.capture_joblib_config()
        if (folds := self.device_folds) is None:
            # Without a callback in between, an exception keeps its type.
            return host.jitted(masks) if is_traced(masks) else jnp.asarray(host(masks), float)
        batch = masks.reshape(-1, self.n_features)
        if is_traced(masks, folds, jax.device_put(0)):  # under jit, even constants are staged
            score = functools.partial(_score_traced, host and host.jitted)
            return _merge_vmap_axes(score)(folds, batch).reshape(masks.shape[:-1])
        scores, is_unreliable = score_in_batches(folds, batch, CachedScorer.batch_size)
        if host is not None and is_unreliable.any():
            scores[is_unreliable] = host(batch[is_unreliable])
        return jax.device_put(scores.reshape(masks.shape[:-1]))


def _score_traced(
    score_on_host: Callable[[jax.Array], jax.Array] | None, folds: DeviceFolds, masks: jax.Array
) -> jax.Array:
    scores, is_unreliable = folds.score(jnp.asarray(masks))
    if score_on_host is None:
        return scores

    def rescore() -> jax.Array:
        return jnp.where(is_unreliable, score_on_host(masks & is_unreliable[:, None]), scores)

    return jax.lax.cond(is_unreliable.any(), rescore, lambda: scores)


def _merge_vmap_axes(score: Any) -> Any:
    """Wrap `score(folds, masks)`, so that a `vmap` over masks becomes one longer batch."""
    merged = jax.custom_batching.custom_vmap(score)

    @merged.def_vmap
    def apply_vmap(_size: int, batched: Any, folds: Any, masks: jax.Array) -> tuple[Any, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            return jax.vmap(score, axes)(folds, masks), True
        return merged(folds, masks.reshape(-1, masks.shape[-1])).reshape(masks.shape[:-1]), True

    return merged


def _as_masks(masks: Any, n_features: int) -> Any:
    masks = jnp.asarray(masks) if is_traced(masks) else np.asarray(masks)
    if masks.dtype != bool or masks.shape[-1:] != (n_features,):
        raise ValueError(
            f"masks must be booleans of shape [batch, {n_features}]; "
            f"got {masks.dtype} {masks.shape}."
        )
    return masks


class _CacheValidator:
    """Scores with `scorer`, after clearing its cache if the caller changed the table or metric."""

    def __init__(self, scorer: CachedScorer) -> None:
        self._scorer, self._validation = scorer, scorer.validation
        self._input_digest = ""
        self._reference_models: list[tuple[Any, np.ndarray, np.ndarray]] = []  # model, mask, rows
        self._reference_scores = np.zeros(0)

    def score(self, masks: np.ndarray) -> np.ndarray:
        """Return `[batch]` scores, or raise the estimator's exception if every subset fails."""
        cache = self._scorer.cache
        with cache.lock:
            self._clear_stale_cache()
            scores = self._scorer.score(masks)
            self._fit_reference_models(masks[np.isfinite(scores)])
            if 0 < cache.failure_count == len(cache) and not self._find_valid_subset():
                cache.raise_last_failure()
        return scores

    def _find_valid_subset(self) -> bool:
        """Try random subsets of all sizes, since one failed batch must not end a search."""
        generator, count = np.random.default_rng(0), len(self._scorer.groups)
        for fraction in np.geomspace(1, 1 / count, MAX_FAILURE_PROBES):
            mask = generator.permutation(count) < round(fraction * count)
            if self._scorer.score(mask[None])[0] > -np.inf:
                return True
        return False

    def _clear_stale_cache(self) -> None:
        digest = describe_values(self._validation.get_dependencies()).digest
        if digest != self._input_digest or not np.array_equal(
            self._score_reference_models(), self._reference_scores, equal_nan=True
        ):
            self._input_digest = digest
            self._reference_models, self._reference_scores = [], np.zeros(0)
            self._scorer.reset()

    def _fit_reference_models(self, valid_masks: np.ndarray) -> None:
        """Keep a few fitted models, on which a change in an opaque metric shows with no refit."""
        validation = self._validation
        if self._reference_models or not len(valid_masks):
            return
        if describe_values(validation.scoring).is_complete:
            return
        sizes = valid_masks.sum(axis=1)
        self._reference_models = [
            (validation.fit_model(mask, train), mask, test)
            for mask in valid_masks[np.unique([sizes.argmin(), sizes.argmax()])]
            for train, test in validation.folds[:MAX_REFERENCE_FOLDS]
        ]
        self._reference_scores = self._score_reference_models()

    def _score_reference_models(self) -> np.ndarray:
        try:
            return np.array([self._validation.score_model(*a) for a in self._reference_models])
        except Exception:  # the metric has changed; scoring reports its failures
            return np.zeros(0)


@dataclasses.dataclass(frozen=True, eq=False)
class _ScoreCallback(Describable):
    """The function of `[..., features]` masks that compiled code calls."""

    score: Callable[[np.ndarray], np.ndarray]
    validation: CrossValidation
    dtype: Any = float

    def __call__(self, masks: ArrayLike) -> np.ndarray:
        masks = np.asarray(masks)  # any JAX operation in a callback can deadlock
        scores = self.score(masks.reshape(-1, masks.shape[-1]))
        return scores.reshape(masks.shape[:-1]).astype(self.dtype)

    def get_dependencies(self) -> Any:
        return self.validation.get_dependencies(), self.validation.folds


class _HostFunction:
    """Calls `scorer` directly, or from compiled code as `jitted`.

    Compiled code does not refer to this object. When it is freed, the cached searches that call
    `scorer` are dropped, which frees the table.
    """

    def __init__(self, scorer: CachedScorer, validator: _CacheValidator | None) -> None:
        self.scorer = scorer
        self._callback = _ScoreCallback((validator or scorer).score, scorer.validation)

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        return self._callback(masks)

    @functools.cached_property
    def jitted(self) -> Callable[[jax.Array], jax.Array]:
        weakref.finalize(self, release_callbacks)
        return jax.jit(functools.partial(_call_host, self._callback))


def _call_host(callback: _ScoreCallback, masks: jax.Array) -> jax.Array:
    """Return `callback(masks)`, in one host call under any number of `vmap`s."""
    result = jax.ShapeDtypeStruct(masks.shape[:-1], jnp.result_type(float))
    callback = dataclasses.replace(callback, dtype=result.dtype)
    return jax.pure_callback(callback, result, masks, vmap_method="expand_dims")
