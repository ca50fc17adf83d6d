"""The file that holds a fit's scores, and the checks that it belongs to that fit.

A search is a function of its seed and its scores, so a checkpoint needs nothing else. A resumed
fit replays the search from the saved scores, and continues from the first one that is missing.
"""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmc import _serialization
from jaxmc._digest import JaxprInspector, compute_digest, describe_values
from jaxmc.selection.backends import Backend, build_device_folds
from jaxmc.selection.cross_validation import CrossValidation, Evaluation

KIND, VERSION = "feature-selection checkpoint", 2
MAX_SAVE_TIME_RATIO = 0.05  # the time spent saving, over the time between saves
_MAX_VERSION_1_GROUPS = 160  # with more, the keys of version 1 depend on a shortlist
_UNVERIFIED_PREFIX = "unverified-"  # of a table's key in the file

ScoreTable = dict[bytes, Evaluation]  # by packed mask, for one set of folds


class FitIdentity(NamedTuple):
    """Identifies everything that a score depends on, apart from the columns and the folds."""

    digest: str
    is_complete: bool  # False if the scores also depend on opaque Python code
    version_1_digest: str


class ScoreCheckpoint:
    """The score tables in the file at `path`, which need not exist yet.

    Scores that cannot be attributed to this fit are unverified. They stay in the file, but only
    their subsets are used.

    Attributes:
        seed: The seed of the search, or None for a new file.
        tables: The saved scores that this fit may reuse, by table key.
        is_replaying: Whether the file held scores, and no new batch has been computed since.
    """

    def __init__(self, path: str | os.PathLike[str], identity: FitIdentity) -> None:
        self.seed: int | None = None
        self.tables: dict[str, ScoreTable] = {}
        self._path, self._identity = path, identity
        self._unverified: dict[str, ScoreTable] = {}
        self._verified_keys: set[str] = set()
        self._is_identified = True  # whether the file is known to belong to this fit
        self._has_changes = not os.path.exists(path)
        self._next_save_time = 0.0
        if not self._has_changes:
            self._load()
        self.is_replaying = bool(self.tables or self._unverified)

    def verify_table(
        self,
        key: str,
        group_count: int,
        rescore: Callable[[np.ndarray], np.ndarray],
        tolerance: float,
    ) -> None:
        """Score a few saved subsets again, unless the digest alone identifies their scores.

        Args:
            key: The table.
            group_count: The length of its masks.
            rescore: Maps `[batch, group_count]` masks to `[batch]` scores, with no cache.
            tolerance: The relative difference that rounding can cause.

        Raises:
            ValueError: If the file belongs to another fit.
        """
        if key in self._verified_keys or (self._is_identified and self._identity.is_complete):
            return
        table = (self.tables if self._is_identified else self._unverified).get(key)
        if table is None:
            if not self._is_identified and group_count <= _MAX_VERSION_1_GROUPS:
                raise self._build_mismatch_error()
            return
        masks, saved = _unpack_table(table, group_count)
        probes = _choose_probes(masks, saved, count=2 if self._verified_keys else 8)
        scores = rescore(masks[probes])
        matches = np.isclose(scores, saved[probes], rtol=tolerance, atol=0)
        # Unverified scores are never reused, so they may include ties that were broken otherwise.
        if not (matches.all() if self._is_identified else matches.mean() >= 0.5):
            if np.allclose(rescore(masks[probes]), scores, rtol=tolerance, atol=0):
                raise self._build_mismatch_error()
            warnings.warn(
                f"The scores in checkpoint={self._path} cannot be verified, because scoring a "
                "subset twice gives different results. They are computed again. Set random_state "
                "in the estimator to resume from them.",
                stacklevel=2,
            )
            for saved_key, saved_table in self.tables.items():
                self._unverified.setdefault(saved_key, {}).update(saved_table)
            self.tables = {}
        self._verified_keys.add(key)
        self._is_identified = True

    def get_best_unverified(self, key: str, group_count: int) -> np.ndarray | None:
        """Return the `[group_count]` mask with a table's highest unverified score, if any."""
        if key not in self._unverified:
            return None
        masks, scores = _unpack_table(self._unverified[key], group_count)
        return masks[scores.argmax()]

    def record_batch(self, new_tables: dict[str, ScoreTable]) -> None:
        """End the replay, since a batch was computed, and save `new_tables` if a save is due."""
        self.is_replaying, self._has_changes = False, True
        if time.monotonic() >= self._next_save_time:
            self.save(new_tables)

    def save(self, new_tables: dict[str, ScoreTable]) -> None:
        """Write the loaded scores and `new_tables` atomically, if there are changes."""
        if not self._has_changes:
            return
        start_time, arrays = time.monotonic(), {}
        tables = {_UNVERIFIED_PREFIX + key: table for key, table in self._unverified.items()}
        for key in self.tables | new_tables:
            tables[key] = self.tables.get(key, {}) | new_tables.get(key, {})
        for key, table in tables.items():
            if table:
                # The array names are part of the file format.
                arrays[f"{key}.masks"] = _stack_packed_masks(table)
                arrays[f"{key}.verdicts"] = np.array(list(table.values()))
        header = {"digest": self._identity.digest, "seed": self.seed}
        _serialization.save_archive(self._path, KIND, VERSION, header, arrays)
        self._has_changes = False
        end_time = time.monotonic()
        self._next_save_time = end_time + (end_time - start_time) / MAX_SAVE_TIME_RATIO

    def _load(self) -> None:
        header, arrays = _serialization.load_archive(self._path, KIND, VERSION)
        self.seed = header["seed"]
        for key in {name.partition(".")[0] for name in arrays}:
            entries = arrays[f"{key}.verdicts"]
            if "subject" in header:  # version 1 has a score and a time
                entries = entries[:, :1]
            rows = zip(arrays[f"{key}.masks"], entries.tolist(), strict=True)
            tables = self._unverified if key.startswith(_UNVERIFIED_PREFIX) else self.tables
            tables[key.removeprefix(_UNVERIFIED_PREFIX)] = {
                bits.tobytes(): Evaluation(*entry) for bits, entry in rows
            }
        if "subject" in header:
            self._migrate_version_1(header["subject"])
        elif header["digest"] != self._identity.digest:
            raise self._build_mismatch_error()

    def _migrate_version_1(self, digest: str) -> None:
        if digest == self._identity.version_1_digest:
            # The best subsets remain candidates, even if the replay takes another path.
            for key, table in self.tables.items():
                self._unverified[key] = dict([max(table.items(), key=lambda item: item[1].score)])
        elif self.tables:
            # That digest also covered bytecode and reprs, so the fit may still be the same one.
            self.tables, self._unverified, self._is_identified = {}, self.tables, False

    def _build_mismatch_error(self) -> ValueError:
        return ValueError(
            f"The checkpoint {self._path} is for other data, or another estimator, metric or "
            "backend. Give another path, or delete it to start again."
        )


def pack_masks(masks: np.ndarray) -> list[bytes]:
    """Return the packed bits of each of the `[batch, groups]` masks, as keys of a `ScoreTable`."""
    return [bits.tobytes() for bits in np.packbits(masks, axis=1)]


def identify_fit(validation: CrossValidation, backend: Backend) -> FitIdentity:
    """Describe the data, estimator, metric and backend of a fit."""
    program, is_program_complete = backend, True
    if callable(backend):
        inspector, folds = JaxprInspector(), build_device_folds(validation, backend)
        masks = np.ones((1, folds.n_features), bool)
        program = inspector.compute_digest(jax.make_jaxpr(lambda: folds.score(masks))())
        is_program_complete = inspector.is_complete
    digest, is_complete = describe_values(validation.get_dependencies(), program)
    version_1_digest = _compute_version_1_digest(validation, backend)
    return FitIdentity(digest, is_complete and is_program_complete, version_1_digest)


def _compute_version_1_digest(validation: CrossValidation, backend: Backend) -> str:
    """Return the digest of format version 1. It matches only if no input is a function."""
    estimator = validation.estimator
    params = estimator.get_params() | validation.params
    parts: list[Any] = [type(estimator).__name__, validation.scoring, backend]
    parts += [validation.X, validation.y]
    parts += [part for name in sorted(params) for part in (name, params[name])]
    return compute_digest(*parts, *filter(callable, parts))


def _stack_packed_masks(table: ScoreTable) -> np.ndarray:
    return np.frombuffer(b"".join(table), np.uint8).reshape(len(table), -1)


def _unpack_table(table: ScoreTable, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    masks = np.unpackbits(_stack_packed_masks(table), axis=1, count=group_count).astype(bool)
    return masks, np.array([entry.score for entry in table.values()])


def _choose_probes(masks: np.ndarray, scores: np.ndarray, count: int) -> list[int]:
    """Return the indices of the best, largest, worst and smallest subsets, then of random ones."""
    sizes = masks.sum(axis=1)
    extremes = [scores.argmax(), sizes.argmax(), scores.argmin(), sizes.argmin()]
    others = np.random.default_rng(0).permutation(len(masks))[:count]
    return list(dict.fromkeys(map(int, [*extremes, *others])))[:count]
