"""The scorer of column subsets: it reads the cache, then uses the device, then scikit-learn."""

import dataclasses
import functools
import itertools
import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from jaxmc._digest import compute_digest
from jaxmc.selection import backends
from jaxmc.selection.checkpoint import ScoreCheckpoint, ScoreTable, pack_masks
from jaxmc.selection.cross_validation import CrossValidation, Evaluation
from jaxmc.selection.feature_groups import FeatureGroups


@dataclasses.dataclass(frozen=True)
class ScoringConfig:
    """The rounding that a checkpoint allows. Both are heuristic."""

    host_tolerance: float = 1e-9  # the relative difference between two runs in float64
    device_tolerance: float = 1e-5  # and in float32


CONFIG = ScoringConfig()
_SKIPPED = Evaluation(np.nan)


class ScoredSubset(NamedTuple):
    """A mask of groups, and its score."""

    score: float
    mask: np.ndarray


class Trials(NamedTuple):
    """The subsets that a fit cross-validated. Failures are omitted."""

    sizes: np.ndarray  # [trials] in columns
    scores: np.ndarray  # [trials]
    smoothed: bool = False  # whether the negated Brier score replaced accuracy


class ScoreCache:
    """Every score of one fit, with a table for each scorer, and their totals.

    Attributes:
        checkpoint: The file from which missing scores are read, and to which new ones are saved.
        failure_count: How many of the scores are minus infinity.
        last_failure: The folds and the column mask of the last failed subset that was requested.
    """

    def __init__(self, checkpoint: ScoreCheckpoint | None = None) -> None:
        self.checkpoint = checkpoint
        self.lock = threading.RLock()  # held while scoring, so no subset is fitted twice
        self.clear()

    def __len__(self) -> int:
        return sum(map(len, self._tables.values()))

    def clear(self) -> None:
        """Discard all scores and totals."""
        self._tables: dict[str, ScoreTable] = {}
        self._trials: list[Trials] = []
        self.failure_count = 0
        self.last_failure: tuple[CrossValidation, np.ndarray] | None = None

    def get_or_compute(
        self,
        key: str,
        masks: np.ndarray,
        compute: Callable[[np.ndarray], list[Evaluation]],
        max_count: float,
        needs_brier: bool,
    ) -> tuple[list[Evaluation], list[int]]:
        """Return the entries of `masks` in table `key`, and the indices of those that are new.

        A subset is skipped if `compute` gives it NaN, or if the cache would exceed `max_count`
        entries. It gets a score of NaN, which is not stored.
        """
        table = self._tables.setdefault(key, {})
        saved = self.checkpoint.tables.get(key, {}) if self.checkpoint else {}
        packed_masks = pack_masks(masks)
        indices = {bits: index for index, bits in enumerate(packed_masks) if bits not in table}
        indices = dict(list(indices.items())[: int(np.clip(max_count - len(self), 0, len(masks)))])
        saved = {bits: saved[bits] for bits in indices if bits in saved}
        if needs_brier:
            saved = {
                bits: entry
                for bits, entry in saved.items()
                if entry.score == -np.inf or not np.isnan(entry.neg_brier_score)
            }
        table |= saved
        if missing := {bits: index for bits, index in indices.items() if bits not in saved}:
            entries = zip(missing, compute(masks[list(missing.values())]), strict=True)
            table |= {bits: entry for bits, entry in entries if not np.isnan(entry.score)}
            if self.checkpoint:
                self.checkpoint.record_batch(self._tables)
        new_entries = {index: table[bits] for bits, index in indices.items() if bits in table}
        self.failure_count += sum(entry.score == -np.inf for entry in new_entries.values())
        return [table.get(bits, _SKIPPED) for bits in packed_masks], list(new_entries)

    def save(self) -> None:
        """Write any new scores to the checkpoint, if there is one."""
        if self.checkpoint:
            self.checkpoint.save(self._tables)

    def add_trials(self, trials: Trials) -> None:
        """Append a batch to the result of `get_trials`."""
        if len(trials.sizes):
            self._trials.append(trials)

    def get_trials(self) -> Trials:
        """Return the subsets that were scored, in order."""
        sizes = np.concatenate([np.zeros(0, int), *(batch.sizes for batch in self._trials)])
        scores = np.concatenate([np.zeros(0), *(batch.scores for batch in self._trials)])
        return Trials(sizes[scores > -np.inf], scores[scores > -np.inf])

    def describe_last_failure(self) -> str:
        """Fit the last failed subset again, and return its exception's type and message."""
        if self.last_failure is None:
            return ""
        validation, mask = self.last_failure
        return validation.try_evaluate(mask)[1]

    def raise_last_failure(self) -> NoReturn:
        """Fit the last failed subset again in this thread, so that its exception keeps its type."""
        if self.last_failure is not None:
            validation, mask = self.last_failure
            validation.score(mask)
        raise ValueError("No subset within the size limits got a usable score.")


@dataclasses.dataclass
class FitLimits:
    """When a fit stops: at a time on the monotonic clock, or at a number of cross-validations."""

    end_time: float = math.inf
    max_evaluations: float = math.inf
    checkpoint: ScoreCheckpoint | None = None
    has_skipped_work: bool = False

    @property
    def is_suspended(self) -> bool:
        """True while a checkpoint is replayed, so that a resumed fit always makes progress."""
        return self.checkpoint is not None and self.checkpoint.is_replaying

    def get_phase_end(self, fraction: float) -> float:
        """Return the time at which `fraction` of the remaining time will have passed."""
        now = time.monotonic()
        return now + fraction * (self.end_time - now)

    def should_stop(self, phase_end_time: float = math.inf) -> bool:
        """Return whether `end_time` or the earlier `phase_end_time` has passed, and record it."""
        if self.is_suspended or time.monotonic() < min(phase_end_time, self.end_time):
            return False
        self.has_skipped_work = True
        return True


@dataclasses.dataclass(eq=False)
class CachedScorer:
    """Scores `[batch, groups]` NumPy masks on one set of folds, each subset once.

    Copies share this scorer's cache and limits.

    Attributes:
        validation: The estimator, table, metric and folds.
        groups: The meaning of a mask, and the size limits.
        n_jobs: The number of joblib workers for scikit-learn.
        backend: The user's choice, which `with_selected_backend` applies.
        batch_size: The number of subsets in each call to the device.
        is_strict: Whether scikit-learn confirms a new best score that ties may have determined.
        device_folds: The folds on the device, or None to score every subset with scikit-learn.
        host_reason: Why `backend` did not select the device, or "".
        records_brier: Whether the host also computes the Brier score of each fit.
        best: The first subset that reached the highest score so far.
    """

    validation: CrossValidation
    groups: FeatureGroups
    n_jobs: int | None = None
    backend: backends.Backend = "host"
    batch_size: int = 256
    is_strict: bool = False
    cache: ScoreCache = dataclasses.field(default_factory=ScoreCache)
    records_brier: bool = False
    limits: FitLimits = dataclasses.field(default_factory=FitLimits)
    device_folds: backends.DeviceFolds | None = None
    host_reason: str = ""
    best: ScoredSubset = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        n_jobs = self.n_jobs
        if not (n_jobs is None or (isinstance(n_jobs, numbers.Integral) and n_jobs != 0)):
            raise ValueError(f"n_jobs must be None or an int other than 0; got {n_jobs!r}.")
        self._reset_progress()
        self.capture_joblib_config()

    @property
    def is_on_device(self) -> bool:
        """Whether scoring runs JAX, which can deadlock inside a host callback."""
        return self.device_folds is not None

    def reset(self) -> None:
        """Discard every score, after the table or the metric has changed."""
        self.cache.clear()
        self._reset_progress()

    def capture_joblib_config(self) -> None:
        """Use this thread's `joblib.parallel_config`, which a callback's thread cannot read."""
        self._joblib_backend, _ = joblib.parallel.get_active_backend()
        self.worker_count = joblib.effective_n_jobs(self.n_jobs)

    @property
    def is_exhausted(self) -> bool:
        """Whether the time or the number of cross-validations has reached its limit."""
        return len(self.cache) >= self.limits.max_evaluations or self.limits.should_stop()

    def with_selected_backend(self) -> "CachedScorer":
        """Return a scorer that applies `backend`, after trial fits."""
        validation, folds = self.validation, None
        if self.backend == "auto" and self.limits.should_stop():
            reason = "time_limit passed before the device scorer was compiled"
        else:
            if self.backend in ("auto", "device"):  # a user's function may index the columns
                validation = validation.with_columns(self.groups.group_ids >= 0)
            folds, reason = backends.select_backend(validation, self.backend)
        if folds and self.is_strict:
            folds = folds.with_strict_ties()
        return dataclasses.replace(self, device_folds=folds, host_reason=reason)

    def with_groups(self, groups: FeatureGroups) -> "CachedScorer":
        """Return a scorer of masks over `groups`, on the same backend."""
        scorer = dataclasses.replace(self, groups=groups)
        return scorer.with_selected_backend() if self.is_on_device else scorer

    def score(self, masks: np.ndarray, ignore_limits: bool = False) -> np.ndarray:
        """Return the `[batch]` scores of `evaluate`, with minus infinity for a skipped subset."""
        scores = self.evaluate(masks, ignore_limits)[:, 0]
        return np.where(np.isnan(scores), -np.inf, scores)

    def evaluate(self, masks: np.ndarray, ignore_limits: bool = False) -> np.ndarray:
        """Return `[batch, 3]` float64 values: the fields of each subset's `Evaluation`.

        A subset scores minus infinity if it fails or is not allowed, and NaN if it is skipped.
        Subsets are skipped beyond `limits`, but not for time until one has a finite score.
        """
        cache, allowed = self.cache, np.flatnonzero(self.groups.is_allowed(masks))
        compute = functools.partial(self._compute_entries, ignore_deadline=ignore_limits)
        max_count = math.inf if ignore_limits else self.limits.max_evaluations
        values = np.tile(Evaluation(-np.inf), (len(masks), 1))
        scores = values[:, 0]
        with cache.lock:
            if cache.checkpoint:
                tolerance = CONFIG.device_tolerance if self.is_on_device else CONFIG.host_tolerance
                cache.checkpoint.verify_table(self._key, len(self.groups), self._rescore, tolerance)
            entries, new = cache.get_or_compute(
                self._key, masks[allowed], compute, max_count, self.records_brier
            )
            values[allowed] = np.reshape(entries, (-1, values.shape[1]))
            cache.add_trials(Trials(masks[allowed[new]] @ self.groups.widths, scores[allowed[new]]))
            if len(failed := allowed[scores[allowed] == -np.inf]):
                cache.last_failure = self.validation, self.groups.to_column_masks(masks[failed[-1]])
            if (scores > self.best.score).any():
                self.best = ScoredSubset(np.nanmax(scores), masks[np.nanargmax(scores)].copy())
        return values

    def get_best_unverified(self) -> np.ndarray | None:
        """Return the mask with the highest unverified score in the checkpoint, if any."""
        checkpoint = self.cache.checkpoint
        return checkpoint.get_best_unverified(self._key, len(self.groups)) if checkpoint else None

    @functools.cached_property
    def _key(self) -> str:
        """The key of this scorer's table. It is part of the checkpoint format."""
        # In version 1, the first flag marks a table of Brier scores.
        flags = np.array([False, self.is_on_device, self.is_strict])
        return compute_digest(
            flags, self.groups.group_ids, *itertools.chain(*self.validation.folds)
        )

    def _reset_progress(self) -> None:
        self.best = ScoredSubset(-np.inf, np.zeros(len(self.groups), bool))
        self._has_host_score = False  # if True, scikit-learn's parameter checks can be skipped

    def _compute_entries(self, masks: np.ndarray, ignore_deadline: bool) -> list[Evaluation]:
        """Score on the device, and rescore a mask with scikit-learn if its JAX score is NaN."""

        def should_stop() -> bool:
            has_score = self.best.score > -np.inf or self._has_host_score
            return has_score and not ignore_deadline and self.limits.should_stop()

        if should_stop():
            return [_SKIPPED] * len(masks)
        columns, values = self.groups.to_column_masks(masks), np.tile(_SKIPPED, (len(masks), 1))
        scores = values[:, 0]
        scores[:], is_unreliable = self._score_on_device(columns)
        is_on_host = np.isnan(scores)
        values[is_on_host] = self._evaluate_on_host(columns[is_on_host], should_stop)
        while self.is_strict:
            top = np.where(np.isnan(scores), -np.inf, scores).argmax()
            if not scores[top] > self.best.score or is_on_host[top] or not is_unreliable[top]:
                break
            values[[top]], is_on_host[top] = (
                self._evaluate_on_host(columns[[top]], should_stop),
                True,
            )
        return list(map(Evaluation._make, values.tolist()))

    def _rescore(self, masks: np.ndarray) -> np.ndarray:
        """Return scores without the cache or the limits, to verify a checkpoint."""
        columns = self.groups.to_column_masks(masks)
        scores, _ = self._score_on_device(columns)
        is_on_host = np.isnan(scores)
        host_scorer = dataclasses.replace(self, device_folds=None)
        scores[is_on_host] = host_scorer._evaluate_on_host(columns[is_on_host], lambda: False)[:, 0]
        return scores

    def _score_on_device(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scores, NaN where the host must compute them, and whether each is unreliable."""
        scores, is_unreliable = np.full(len(columns), np.nan), np.zeros(len(columns), bool)
        if (folds := self.device_folds) is not None:
            if folds.n_features < columns.shape[1]:
                columns = columns[:, self.groups.group_ids >= 0]
            scores[:], is_unreliable[:] = backends.score_in_batches(folds, columns, self.batch_size)
        return scores, is_unreliable

    def _evaluate_on_host(self, columns: np.ndarray, should_stop: Callable[[], bool]) -> np.ndarray:
        """Return scikit-learn's evaluations, and NaN from the first at which `should_stop()`."""
        evaluate = self.validation.try_evaluate
        masks = itertools.takewhile(lambda _: not should_stop(), columns)
        # A generator, so that the first success already speeds up the rest.
        calls = ((mask, self._has_host_score, self.records_brier) for mask in masks)
        results: Iterator[tuple[Evaluation, str]] = itertools.starmap(evaluate, calls)
        if self.worker_count > 1 and len(columns) > 1:  # joblib takes tasks as workers finish
            tasks = itertools.starmap(delayed(evaluate), calls)
            results = Parallel(self.worker_count, backend=self._joblib_backend)(tasks)
        values = np.tile(_SKIPPED, (len(columns), 1))
        for index, (evaluation, failure) in enumerate(results):
            values[index] = evaluation
            self._has_host_score |= not failure
        return values
