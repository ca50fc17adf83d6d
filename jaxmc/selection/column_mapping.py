"""Tracks which columns of a step's input a subset of the table keeps."""

import dataclasses
from typing import Any, NoReturn

import numpy as np

from jaxmc._validation import is_pandas
from jaxmc.selection.tables import has_empty_column


@dataclasses.dataclass(frozen=True)
class ColumnMapping:
    """The columns that a step would receive from the whole table, and which the subset keeps."""

    table: Any
    kept_by_name: dict[Any, bool]  # for the table's columns; a name stays valid in every step
    kept: np.ndarray | None  # [columns] bool, or None once indices are unknown
    names: list[Any] | None  # in the order of `kept`
    unknown_cause: str = ""  # the step that made indices unknown
    is_empty: bool = False  # no column is kept; this may be known even if indices are not
    imputers: tuple[Any, ...] = ()  # earlier steps that would drop a column with no value

    @classmethod
    def from_table(cls, X: Any, mask: np.ndarray) -> "ColumnMapping":
        """Return the input of the outermost estimator."""
        if not is_pandas(X):
            return cls(X, {}, mask, None)
        kept_by_name = dict(zip(X.columns, mask, strict=True))
        # LightGBM and XGBoost convert column names to strings.
        kept_by_string = {str(name): is_kept for name, is_kept in kept_by_name.items()}
        return cls(X, kept_by_string | kept_by_name, mask, list(X.columns))

    def with_unknown_indices(self, cause: str) -> "ColumnMapping":
        """Return the output of a step whose columns cannot be matched with those of its input."""
        cause = self.unknown_cause if self.kept is None else cause
        return dataclasses.replace(self, kept=None, names=None, unknown_cause=cause)

    def with_columns(self, kept: np.ndarray, names: list[Any] | None) -> "ColumnMapping":
        """Return the columns that one transformer receives."""
        return dataclasses.replace(self, kept=kept, names=names, is_empty=not kept.any())

    def with_names(self, names: list[Any], parameter: str) -> "ColumnMapping":
        """Return the same columns under the `names` that `parameter` gives them."""
        kept = self.get_entry_mask(parameter, len(names))
        kept_by_name = dict(zip(names, kept, strict=True))
        return dataclasses.replace(self, kept_by_name=kept_by_name, names=names)

    def concatenate(self, parts: list["ColumnMapping"]) -> "ColumnMapping":
        """Return the concatenated outputs of several transformers."""
        known = [part.kept for part in parts if part.kept is not None]
        return dataclasses.replace(
            self,
            kept=np.concatenate([np.zeros(0, bool), *known]) if len(known) == len(parts) else None,
            names=None,
            unknown_cause=next((part.unknown_cause for part in parts if part.kept is None), ""),
            is_empty=all(part.is_empty for part in parts),
            imputers=tuple(imputer for part in parts for imputer in part.imputers),
        )

    def select(self, spec: Any) -> tuple[Any, "ColumnMapping", np.ndarray | None]:
        """Return `spec` rewritten for the subset, the selected columns, and their old indices."""
        if callable(spec):
            return spec, self.with_unknown_indices("a callable that selects columns"), None
        if isinstance(spec, slice):
            entries = self._expand_slice(spec)
        else:
            entries = [spec] if np.ndim(spec) == 0 else list(spec)
        if not entries:
            return [], self.with_columns(np.zeros(0, bool), []), np.zeros(0, int)

        if all(isinstance(entry, str) for entry in entries):
            kept = np.array([self.is_kept(name) for name in entries])
            selected = self.with_columns(kept, entries)
            indices = np.array([self._get_index(n) for n in entries]) if self.names else None
            remaining = [name for name, keep in zip(entries, kept, strict=True) if keep]
        else:
            mask = self.get_index_mask(spec)
            try:
                indices = np.arange(len(mask))[np.array(entries)]
            except IndexError:
                raise ValueError(
                    f"{spec!r} is not a valid selection among {len(mask)} columns."
                ) from None
            names = [self.names[index] for index in indices] if self.names else None
            selected = self.with_columns(mask[indices], names)
            remaining = (np.cumsum(mask) - 1)[indices[mask[indices]]].tolist()
        # A scalar selects a 1-D column, which text vectorizers need, so it must stay a scalar.
        is_scalar = np.ndim(spec) == 0 and not isinstance(spec, slice)
        return remaining[0] if is_scalar and remaining else remaining, selected, indices

    def is_kept(self, name: Any) -> bool:
        """Return whether the subset keeps the table's column `name`."""
        if name not in self.kept_by_name:
            raise ValueError(
                f"The estimator lists {name!r}, which is not a column of X, so it cannot be "
                "remapped. List columns of X, or use make_column_selector."
            )
        return self.kept_by_name[name]

    def get_index_mask(self, spec: Any) -> np.ndarray:
        """Return `kept` for a `spec` that uses indices, or raise if those are unknown."""
        if self.kept is None:
            self._raise_unknown_indices(spec, self.unknown_cause)
        for imputer in self.imputers:
            if has_empty_column(self.table, imputer.missing_values):
                self._raise_unknown_indices(
                    spec, "an imputer that drops a column with no value at all"
                )
            # Otherwise a column that is empty in just one fold would shift all those after it.
            imputer.keep_empty_features = True
        return self.kept

    def get_entry_mask(self, parameter: str, entry_count: int) -> np.ndarray:
        """Return `kept` for a `parameter` with one entry per column, or raise on a wrong count."""
        kept = self.get_index_mask(parameter)
        if entry_count != len(kept):
            raise ValueError(f"{parameter} has {entry_count} entries for {len(kept)} columns.")
        return kept

    def _expand_slice(self, span: slice) -> list[Any]:
        if not (isinstance(span.start, str) or isinstance(span.stop, str)):
            return list(range(len(self.get_index_mask(span)))[span])
        if self.names is None:
            self._raise_unknown_indices(
                span, self.unknown_cause or "a step or a table that gives no names"
            )
        start = 0 if span.start is None else self._get_index(span.start)
        # As in pandas, a slice of names includes its end.
        return self.names[start : None if span.stop is None else self._get_index(span.stop) + 1]

    def _get_index(self, name: str) -> int:
        if self.names is None or name not in self.names:
            raise ValueError(f"The estimator lists {name!r} in a step that does not receive it.")
        return self.names.index(name)

    def _raise_unknown_indices(self, spec: Any, cause: str) -> NoReturn:
        raise ValueError(
            f"Cannot tell which columns of X are meant by {spec!r}, because of {cause}. "
            "Put the step that lists them first, name columns of a DataFrame, or use "
            "make_column_selector."
        )
