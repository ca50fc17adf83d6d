"""The log of a learner's labels and skips, which supports undo and merging."""

import itertools
import math
from collections.abc import Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from jaxmc.labelling.config import TASK_CONFIG
from jaxmc.labelling.model import Task, check_size_limits
from jaxmc.labelling.sources import Item

Label = str | bool | int | float
LogEntry = list[tuple[Item, Label | None]]  # one call to tell or skip; None is a skip


def as_python_labels(name: str, labels: Any) -> list[Label]:
    """Convert one label or a collection of them to a list of built-in values."""
    if isinstance(labels, set | frozenset):
        labels = sorted(labels)
    elif isinstance(labels, KeysView | ValuesView | Iterator):
        labels = list(labels)
    # With any other dtype, NumPy would convert numbers that are mixed with strings to strings.
    array = np.atleast_1d(np.asarray(labels, object))
    if array.ndim != 1 or any(np.ndim(label) or isinstance(label, set) for label in array):
        raise ValueError(
            f"{name} must be a flat list, with one label per row; got shape {array.shape}. "
            "Multi-label targets are not supported: use one learner per label."
        )
    values = [label.item() if hasattr(label, "item") else label for label in array]
    for label in values:
        is_number = isinstance(label, int | float) and math.isfinite(label)
        if not (is_number or isinstance(label, str)):
            raise ValueError(
                f"{name} must be text, booleans or numbers; got {label!r}. For a row with no "
                "label, use skip."
            )
    return values


def check_not_blank(name: str, labels: list[Label]) -> None:
    """Refuse empty text, which is what a spreadsheet gives for a row with no label."""
    if any(isinstance(label, str) and not label.strip() for label in labels):
        raise ValueError(f"{name} holds empty text. For a row with no label, use skip.")


class LabelLog:
    """An immutable log of `tell` and `skip` calls. `latest` holds each item's last label.

    Every entry has a unique ID, and undone IDs are kept, so that two writers' logs can be merged.
    """

    def __init__(
        self,
        entries: dict[str, LogEntry],
        declared_classes: list[Label] | None,
        undone_ids: frozenset[str] = frozenset(),
    ) -> None:
        self.entries, self.declared_classes, self.undone_ids = entries, declared_classes, undone_ids
        self.latest: dict[Item, Label | None] = {}
        for item, label in itertools.chain.from_iterable(entries.values()):
            # In a merged log a skip can follow another writer's label, and does not erase it.
            self.latest[item] = self.latest.get(item) if label is None else label
        self.labels = {item: label for item, label in self.latest.items() if label is not None}
        self.skipped = [item for item, label in self.latest.items() if label is None]

        observed = list(dict.fromkeys(self.labels.values()))
        classes = observed if declared_classes is None else declared_classes
        if declared_classes and (unknown := [label for label in observed if label not in classes]):
            raise ValueError(f"The label {unknown[0]!r} is not among the classes {classes}.")
        if len({isinstance(label, str) for label in classes}) > 1:
            raise ValueError(f"The classes mix text and numbers: {classes}")
        self.classes: list[Label] = sorted(classes) if declared_classes is None else classes

    def resolve_task(self, task: Task, target_label: Label | None = None) -> Task:
        """Return `task`, or for `"auto"` `"regression"` if the labels look like measurements."""
        if task != "auto":
            return task
        if target_label is not None:
            return "classification"
        is_fractional = any(isinstance(label, float) and label % 1 for label in self.classes)
        max_classes = min(len(self.labels) / 2, TASK_CONFIG.max_fractional_classes)
        is_measured = is_fractional and len(self.classes) > max_classes
        return "regression" if is_measured and self.declared_classes is None else "auto"

    def check_size_limits(self, task: Task, target_label: Label | None = None) -> None:
        """Raise a `ValueError` if the model of `task` cannot fit these labels."""
        is_regression = self.resolve_task(task, target_label) == "regression"
        check_size_limits(len(self.labels), 0 if is_regression else len(self.classes))

    def list_items(self, generator: np.random.Generator) -> list[Item]:
        """Return the labelled items in log order, shuffled within each entry."""
        entries = self.entries.values()
        logged = (entry[i][0] for entry in entries for i in generator.permutation(len(entry)))
        return [item for item in dict.fromkeys(logged) if item in self.labels]
