"""The groups of columns that a search keeps or drops together, and the limits on subset size."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmc._validation import is_pandas
from jaxmc.selection.subsets import get_size_limits

MAX_PLAYOUT_SIZE = 64  # columns of a forward playout
UNLIMITED_PLAYOUT_SIZE = 16  # its free columns when the size has no limit; heuristic


@dataclasses.dataclass(frozen=True)
class FeatureGroups:
    """A partition of the candidate columns. The columns in `keep` form one forced group."""

    group_ids: np.ndarray  # [columns] the group of each, or -1 if it is excluded
    is_forced: np.ndarray  # [groups] bool
    min_size: int  # in columns
    max_size: int
    costs: np.ndarray  # [groups]
    max_cost: float = math.inf

    @classmethod
    def from_columns(cls, column_count: int) -> "FeatureGroups":
        """Return one group per column, with every non-empty subset allowed."""
        is_forced, costs = np.zeros(column_count, bool), np.ones(column_count)
        return cls(np.arange(column_count), is_forced, 1, column_count, costs)

    def __len__(self) -> int:
        return len(self.is_forced)

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """`[groups]` the number of columns in each."""
        return np.bincount(self.group_ids[self.group_ids >= 0])

    def to_column_masks(self, masks: np.ndarray) -> np.ndarray:
        """Convert `[..., groups]` masks to `[..., columns]` masks."""
        return masks[..., self.group_ids] & (self.group_ids >= 0)

    def from_column_masks(self, masks: np.ndarray) -> np.ndarray:
        """Convert `[..., columns]` masks of whole groups to `[..., groups]` masks."""
        return masks[..., self._first_columns]

    @functools.cached_property
    def _first_columns(self) -> np.ndarray:
        group_ids, first_columns = np.unique(self.group_ids, return_index=True)
        return first_columns[group_ids >= 0]

    def reduce_max(self, values: np.ndarray) -> np.ndarray:
        """Return `[groups]` maxima of the `[columns]` `values`."""
        maxima = np.full(len(self), -np.inf)
        is_included = self.group_ids >= 0
        np.maximum.at(maxima, self.group_ids[is_included], values[is_included].astype(float))
        return maxima

    def restrict(self, kept: np.ndarray) -> "FeatureGroups":
        """Return only the groups in the mask `kept`, renumbered."""
        group_ids = np.where(self.to_column_masks(kept), np.cumsum(kept)[self.group_ids] - 1, -1)
        return dataclasses.replace(
            self, group_ids=group_ids, is_forced=self.is_forced[kept], costs=self.costs[kept]
        )

    def select_top(self, size: int, priority: np.ndarray) -> np.ndarray:
        """Return the mask of the groups of highest `priority` that fit in `size` columns.

        A group is skipped if it is too wide, or leaves too little of the budget to reach
        `min_size`. The forced groups are always included, and `size` is raised to `min_size`.
        """
        mask, size = self.is_forced.copy(), min(max(size, self.min_size), self.max_size)
        count, remaining_cost = mask @ self.widths, self.max_cost - mask @ self.costs
        for group in np.argsort(-priority, kind="stable"):
            if count >= size:
                break
            limit = size if count >= self.min_size else self.max_size
            if (
                mask[group]
                or count + self.widths[group] > limit
                or self.costs[group] > remaining_cost
            ):
                continue
            if count + self.widths[group] < self.min_size and remaining_cost < math.inf:
                others = ~mask & (np.arange(len(self)) != group)
                min_costs = self.compute_min_costs(others)
                needed = min(self.min_size - count - self.widths[group], len(min_costs) - 1)
                if self.costs[group] + min_costs[needed] > remaining_cost:
                    continue
            mask[group] = True
            count, remaining_cost = count + self.widths[group], remaining_cost - self.costs[group]
        return mask

    def is_allowed(self, masks: np.ndarray) -> np.ndarray:
        """Return `[...]` whether each of the `[..., groups]` masks is within the limits."""
        sizes = masks @ self.widths
        is_affordable = masks @ self.costs <= self.max_cost
        return (self.min_size <= sizes) & (sizes <= self.max_size) & is_affordable

    @functools.cached_property
    def max_affordable_size(self) -> int:
        """An upper bound on the number of columns of an allowed subset."""
        min_costs = self.compute_min_costs(np.ones(len(self), bool))
        return min(self.max_size, int(np.sum(min_costs[1:] <= self.max_cost)))

    def compute_min_costs(self, mask: np.ndarray) -> np.ndarray:
        """Return lower bounds on the cost of 0, 1, 2, ... columns from the groups in `mask`."""
        column_costs = np.repeat(self.costs[mask] / self.widths[mask], self.widths[mask])
        return np.cumsum(np.r_[0, np.sort(column_costs)])


class SizeRange(NamedTuple):
    """The numbers of columns that forward playouts cover."""

    minimum: int
    maximum: int
    is_limited: bool  # whether the user's limits exclude some subsets, and all larger ones

    @classmethod
    def from_groups(cls, groups: FeatureGroups) -> "SizeRange":
        limit, forced_size = groups.max_affordable_size, int(groups.widths @ groups.is_forced)
        is_limited = limit < groups.widths.sum() and limit <= MAX_PLAYOUT_SIZE
        minimum = max(groups.min_size, forced_size)
        maximum = min(limit, max(forced_size + UNLIMITED_PLAYOUT_SIZE, minimum))
        return cls(minimum, limit if is_limited else maximum, bool(is_limited))

    def assign_rounds(self, round_count: int) -> np.ndarray:
        """Return each round's size: the limit, or else four sizes in turn."""
        fractions = np.resize([1] if self.is_limited else [1, 0.5, 0.25, 0.75], round_count)
        return self.minimum + np.floor(fractions * (self.maximum - self.minimum)).astype(int)


def build_feature_groups(
    X: Any,
    min_features: int,
    max_features: int | None,
    keep: Any,
    column_groups: Any,
    feature_costs: Any = None,
    max_cost: float | None = None,
) -> FeatureGroups:
    """Validate the selector's parameters of the same names, and return the groups of `X`."""
    min_size, max_size = get_size_limits(X.shape[1], min_features, max_features)
    group_ids, is_grouped = np.arange(X.shape[1]), np.zeros(X.shape[1], bool)
    specs = column_groups.values() if isinstance(column_groups, Mapping) else column_groups
    for group in () if specs is None else specs:
        members = as_column_mask("Each of column_groups", group, X)
        if (members & is_grouped).any():
            duplicates = np.flatnonzero(members & is_grouped).tolist()
            raise ValueError(f"column_groups lists the columns at indices {duplicates} twice.")
        group_ids[members], is_grouped = members.argmax(), is_grouped | members
    is_kept = np.isin(group_ids, group_ids[as_column_mask("keep", [] if keep is None else keep, X)])
    kept_count = int(is_kept.sum())
    if kept_count > max_size:
        raise ValueError(f"keep holds {kept_count} columns, but max_features is {max_size}.")
    labels, group_ids = np.unique(np.where(is_kept, -1, group_ids), return_inverse=True)
    costs = np.bincount(group_ids, _as_costs(feature_costs, X))
    groups = FeatureGroups(group_ids, labels == -1, min_size, max_size, costs, _as_budget(max_cost))
    remaining_cost = groups.max_cost - costs @ groups.is_forced
    if remaining_cost < 0:
        raise ValueError(f"keep costs {costs @ groups.is_forced:g}, but max_cost is {max_cost}.")
    is_feasible = (groups.widths <= max_size - kept_count) & (costs <= remaining_cost)
    groups = groups.restrict(groups.is_forced | is_feasible)
    if max_cost is not None and groups.max_affordable_size < min_size:
        raise ValueError(f"No min_features={min_size} columns cost at most max_cost={max_cost}.")
    if not _has_subset_sum(
        groups.widths[~groups.is_forced], min_size - kept_count, max_size - kept_count
    ):
        raise ValueError(
            f"No choice of column_groups has from min_features={min_size} to "
            f"max_features={max_size} columns."
        )
    return groups


def as_column_mask(name: str, spec: Any, X: Any) -> np.ndarray:
    """Convert `spec`, a list of names or indices or a boolean mask, to a `[columns]` mask."""
    count = X.shape[1]
    if isinstance(spec, str) or not hasattr(spec, "__iter__"):
        raise TypeError(f"{name} must be a list of names or indices, or a mask; got {spec!r}.")
    entries = np.asarray(spec).tolist() if hasattr(spec, "dtype") else list(spec)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != count:
            raise ValueError(f"{name} is a mask of {len(entries)} columns, but X has {count}.")
        return np.array(entries)
    names = list(X.columns) if is_pandas(X) else []
    mask = np.zeros(count, bool)
    for entry in entries:
        if isinstance(entry, numbers.Integral) and -count <= int(entry) < count:
            mask[int(entry)] = True
        elif isinstance(entry, str) and entry in names:
            mask[names.index(entry)] = True
        else:
            raise ValueError(f"{name} lists {entry!r}, which is not a column name or index of X.")
    return mask


def _as_costs(feature_costs: Any, X: Any) -> np.ndarray:
    """Return `[columns]` costs, from a sequence, or from a mapping or a Series by column name."""
    if feature_costs is None:
        return np.ones(X.shape[1])
    is_by_name = isinstance(feature_costs, Mapping) or (
        is_pandas(feature_costs) and is_pandas(X) and feature_costs.index.dtype.kind not in "iu"
    )
    if is_by_name:
        names = list(X.columns) if is_pandas(X) else list(range(X.shape[1]))
        if mismatched := set(names) ^ set(feature_costs.keys()):
            raise ValueError(
                "feature_costs must have one key for each column of X; these are missing or "
                f"unknown: {sorted(mismatched, key=str)[:20]}."
            )
        feature_costs = [feature_costs[name] for name in names]
    costs = np.asarray(feature_costs, float)
    if costs.shape != X.shape[1:] or not np.all((costs >= 0) & (costs < np.inf)):
        raise ValueError(
            f"feature_costs must be {X.shape[1]} finite numbers, each at least 0; got {costs}."
        )
    return costs


def _as_budget(max_cost: float | None) -> float:
    """Return `max_cost` with a margin for rounding, so that 0.1 + 0.2 is within 0.3."""
    if not (max_cost is None or (isinstance(max_cost, numbers.Real) and max_cost >= 0)):
        raise ValueError(f"max_cost must be a number, at least 0, or None; got {max_cost!r}.")
    return math.inf if max_cost is None else max_cost * (1 + 1e-12)


def _has_subset_sum(widths: np.ndarray, minimum: int, maximum: int) -> bool:
    """Return whether some subset of `widths` has a sum from `minimum` to `maximum`."""
    totals = 1  # bit n is set if some subset sums to n
    for width in widths.tolist():
        totals |= totals << width
    return bool((totals & ((2 << maximum) - 1)) >> max(0, minimum))
