"""A learner on disk: one small file that concurrent writers merge into, and a large pool's file."""

import hashlib
import itertools
import json
import os
import pathlib
import re
import shutil
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxmc import _serialization
from jaxmc.active import Sphere
from jaxmc.labelling.inputs import ColumnEncoding, TableEncoder
from jaxmc.labelling.label_log import LabelLog, LogEntry
from jaxmc.labelling.scaling import ColumnScaler
from jaxmc.labelling.sources import ContinuousSource, InstanceSource, PoolSource

Path = str | os.PathLike[str]
_KIND, _VERSION = "active learner", 2
_POOL_KIND, _POOL_VERSION = "active learner's pool", 1
_MAX_INLINE_POOL_BYTES = 2**20
_SCALER_KEYS = "bulks", "centres", "scales"  # the archive's names for the arrays of a ColumnScaler
_SETTINGS = (
    "budget",
    "random_state",
    "kernel",
    "noise",
    "scale",
    "walks",
    "task",
    "target_label",
    "strategy",
)
_CALLER_STACK_LEVEL = 5  # from a helper of _merge_with_file to the caller of ActiveLearner.save


class SavedLearner(NamedTuple):
    """What `ActiveLearner` saves. Learners loaded from one file share its `learner_id`."""

    learner_id: str
    settings: dict[str, Any]
    log: LabelLog
    source: InstanceSource


def save_learner(path: Path, learner: SavedLearner) -> str:
    """Merge `learner` into the file at `path` under a lock, and return the file's learner ID."""
    target = _serialization.resolve_output_path(path)
    name_digest = _compute_digest(target.name.casefold())  # any name fits in the length limit
    with _serialization.acquire_lock(target.with_name(f".jaxmc-{name_digest}.lock")):
        learner = _merge_with_file(target, learner)
        space, arrays = _serialize_source(target, learner.source)
        header = learner.settings | {
            "learner_id": learner.learner_id,
            "classes": learner.log.declared_classes,
            "entries": list(learner.log.entries.values()),
            "entry_ids": list(learner.log.entries),
            "undone_ids": sorted(learner.log.undone_ids),
            "space": space,
        }
        _serialization.save_archive(path, _KIND, _VERSION, header, arrays)
    return learner.learner_id


def load_learner(path: Path, sampler: Any) -> SavedLearner:
    """Read `path`. `sampler` is the continuous space, if the learner has a custom one."""
    header, arrays = _read_file(path)
    space = header["space"]
    if "dim" not in space and sampler is not None:
        raise ValueError(f"{path} holds its own pool, so load takes no space.")
    source = (
        _load_continuous_space(space, sampler)
        if "dim" in space
        else _load_pool(path, space, arrays)
    )
    settings = {name: header[name] for name in _SETTINGS}
    return SavedLearner(header["learner_id"], settings, _parse_log(header), source)


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    header, arrays = _serialization.load_archive(path, _KIND, _VERSION)
    return header if "learner_id" in header else _migrate_format_1(header, arrays), arrays


def _migrate_format_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Derive the IDs from the content, so that every reader of the file gets the same ones."""
    space = dict(header["space"])
    if "rows" in arrays:
        space["digest"] = _load_pool("", space, arrays).digest
    return header | {
        "space": space,
        "learner_id": _compute_digest([space, header["classes"], header["random_state"]]),
        "entry_ids": [_compute_digest(indexed) for indexed in enumerate(header["entries"])],
        "undone_ids": [],
        "task": "classification",
        "target_label": None,
        "strategy": None,
    }


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _parse_log(header: dict[str, Any]) -> LabelLog:
    entries: dict[str, LogEntry] = {
        entry_id: [(item if isinstance(item, int) else tuple(item), label) for item, label in entry]
        for entry_id, entry in zip(header["entry_ids"], header["entries"], strict=True)
    }
    return LabelLog(entries, header["classes"], frozenset(header["undone_ids"]))


def _merge_with_file(path: pathlib.Path, learner: SavedLearner) -> SavedLearner:
    """Add the file's entries to `learner`, or back the file up if they belong to another task."""
    if not path.exists() or path.stat().st_size == 0:
        return learner
    try:
        header, _ = _read_file(path)
    except ValueError:
        _back_up_file(path, "is not a learner that this version of jaxmc can read")
        return learner
    stored, is_same_learner = _parse_log(header), header["learner_id"] == learner.learner_id
    is_same_task = is_same_learner or (
        header["space"].get("digest") == _compute_space_digest(learner.source)
        and set(stored.declared_classes or ()) == set(learner.log.declared_classes or ())
    )
    if is_same_task:
        try:
            merged = _merge_logs(stored, learner.log, learner.source)
            merged.check_size_limits(learner.settings["task"], learner.settings["target_label"])
        except ValueError as error:
            if is_same_learner:
                raise ValueError(
                    f"Cannot merge with the labels that another writer saved to {path}: {error} "
                    "The file is unchanged. Save to another path."
                ) from error
        else:
            _warn_about_merge(path, stored, learner.log, merged, is_same_learner)
            return learner._replace(learner_id=header["learner_id"], log=merged)
    if stored.entries:
        _back_up_file(path, "holds a learner with a different space or incompatible labels")
    return learner


def _merge_logs(stored: LabelLog, own: LabelLog, source: InstanceSource) -> LabelLog:
    """Append the entries of `own` that `stored` lacks, and drop those that either has undone."""
    entries = dict(stored.entries)
    for entry_id, entry in own.entries.items():
        if entry_id not in entries:
            items = source.match_items([item for item, _ in entry], stored.latest)
            entries[entry_id] = [(i, label) for i, (_, label) in zip(items, entry, strict=True)]
    undone_ids = stored.undone_ids | own.undone_ids
    entries = {entry_id: entry for entry_id, entry in entries.items() if entry_id not in undone_ids}
    return LabelLog(entries, own.declared_classes, undone_ids)


def _warn_about_merge(
    path: pathlib.Path, stored: LabelLog, own: LabelLog, merged: LabelLog, is_same_learner: bool
) -> None:
    """Report the other writers' labels that `own` overrides, or was never loaded with."""
    other_labels = {
        item: label
        for entry_id, entry in merged.entries.items()
        if entry_id not in own.entries
        for item, label in entry
        if label is not None and stored.labels.get(item) == label
    }
    if conflicts := [item for item, label in other_labels.items() if merged.labels[item] != label]:
        item = conflicts[0]
        warnings.warn(
            f"{len(conflicts)} label(s) conflict with another writer's in {path}. The later save "
            f"wins: {item} changes from {other_labels[item]!r} to {merged.labels[item]!r}. The "
            "earlier labels stay in the file's undo history.",
            stacklevel=_CALLER_STACK_LEVEL,
        )
    if other_labels and not is_same_learner:
        warnings.warn(
            f"{path} already held {len(other_labels)} label(s) for the same space, and keeps "
            "them. Use ActiveLearner.load to resume, or delete the file to start again.",
            stacklevel=_CALLER_STACK_LEVEL,
        )


def _back_up_file(path: pathlib.Path, reason: str) -> None:
    candidates = (path.with_stem(f"{path.stem}.backup-{number}") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    with open(path, "rb") as original, _serialization.open_atomic(backup_path, path) as backup:
        shutil.copyfileobj(original, backup)
    warnings.warn(
        f"{path} {reason}. Its content is kept in {backup_path.name}.",
        stacklevel=_CALLER_STACK_LEVEL,
    )


def _compute_space_digest(source: InstanceSource) -> str:
    """Hash a pool's scaled rows, or a continuous space's fixed sample and its scaling."""
    if isinstance(source, PoolSource):
        return source.digest
    sample = source.rows.tobytes() + source.encoder.scaler.centers.tobytes()
    return hashlib.sha256(sample).hexdigest()[:16]


def _serialize_source(
    path: pathlib.Path, source: InstanceSource
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    space: dict[str, Any] = {"digest": _compute_space_digest(source)}
    if isinstance(source, ContinuousSource):
        is_sphere = type(source.space) is Sphere
        return space | {
            "dim": source.space.dim,
            "sphere": is_sphere,
            "scaling": source.scaling_mode,
        }, {}
    scaler, encodings, projection = source.encoder
    arrays = dict(zip(_SCALER_KEYS, scaler[1:], strict=True))
    if projection is not None:
        arrays["projection"] = projection
    if source.rows.nbytes <= _MAX_INLINE_POOL_BYTES:
        arrays["rows"] = source.rows
    else:
        _save_pool(path, source)
    return space | {"names": scaler.names, "encodings": encodings}, arrays


def _load_pool(path: Path, space: dict[str, Any], arrays: dict[str, np.ndarray]) -> PoolSource:
    scaler = ColumnScaler(space["names"], *(arrays[name] for name in _SCALER_KEYS))
    encodings = [ColumnEncoding(*fields) for fields in space.get("encodings") or ()]
    encoder = TableEncoder(scaler, encodings or None, arrays.get("projection"))
    if "rows" in arrays:
        return PoolSource(encoder, arrays["rows"])
    pool_path = _get_pool_path(path, space["digest"])
    if not pool_path.exists():
        raise FileNotFoundError(f"{path} needs its pool, {pool_path.name}, in the same directory.")
    source = PoolSource(
        encoder, _serialization.load_archive(pool_path, _POOL_KIND, _POOL_VERSION)[1]["rows"]
    )
    if source.digest != space["digest"]:
        raise ValueError(f"{pool_path} is not the pool that {path} was saved with.")
    source.file_signatures[pool_path] = _read_signature(pool_path)
    return source


def _load_continuous_space(space: dict[str, Any], sampler: Any) -> ContinuousSource:
    if sampler is None and not space["sphere"]:
        raise ValueError(
            "The learner used a custom sampler, which is not saved. Pass it: load(space=...)."
        )
    source = ContinuousSource(
        Sphere(space["dim"]) if sampler is None else sampler, space["scaling"]
    )
    if source.space.dim != space["dim"]:
        raise ValueError(f"The saved space has {space['dim']} dimensions; got {source.space.dim}.")
    return source


def _save_pool(path: pathlib.Path, source: PoolSource) -> None:
    """Name the file by its content, so that an older save never loses the pool that it needs."""
    pool_path = _get_pool_path(path, source.digest)
    if not pool_path.exists() or source.file_signatures.get(pool_path) != _read_signature(
        pool_path
    ):
        arrays = {"rows": source.rows}
        _serialization.save_archive(
            pool_path, _POOL_KIND, _POOL_VERSION, {}, arrays, permissions_from=path
        )
        source.file_signatures[pool_path] = _read_signature(pool_path)


def _get_pool_path(path: Path, digest: str) -> pathlib.Path:
    if not re.fullmatch("[0-9a-f]{16}", digest):
        raise ValueError(f"{path} is corrupt: {digest!r} is not a pool's digest.")
    return pathlib.Path(path).resolve().with_name(f"jaxmc-pool-{digest}.npz")


def _read_signature(path: pathlib.Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns
