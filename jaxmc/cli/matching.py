"""Find stored columns and rows in a table that has changed. An uncertain row stays unmatched."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Mapping

import numpy as np
from scipy.special import bdtrc

from jaxmc.cli.date_formats import may_be_same_time
from jaxmc.cli.row_keys import normalize_cell
from jaxmc.cli.snapshot import EncodedColumn, StoredRows, combine_hashes, encode_columns

# An anchor is a stored row that the columns matched so far identify in both tables. Fewer than
# this many may be a coincidence.
_MIN_CONCLUSIVE_ANCHORS = 3
# The largest probability that an accepted agreement between columns or rows is a coincidence.
_SIGNIFICANCE_LEVEL = 0.02
# With columns missing, a new row may equal a removed one by chance. These bound the fraction of
# the snapshot's distinct rows that the remaining columns must still distinguish: to trust any
# match, and to trust the matches if most stored rows have one.
_CONCLUSIVE_DISTINCT_FRACTION = 0.99
_MIN_DISTINCT_FRACTION = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnPair:
    old_index: int
    name: str  # in the current table
    old_values: np.ndarray  # [stored rows]
    new_values: np.ndarray  # [current rows]
    counts: np.ndarray  # [stored rows], how often each of old_values occurs in new_values
    is_ambiguous: bool = False  # several readings of its dates fit equally well

    @property
    def found_count(self) -> int:
        return int(np.count_nonzero(self.counts))

    @functools.cached_property
    def coverage(self) -> float:
        """The fraction of the distinct stored values that the current column contains."""
        return len(np.unique(self.old_values[self.counts > 0])) / len(np.unique(self.old_values))


def match_columns(stored: StoredRows, current: Mapping[str, EncodedColumn]) -> list[ColumnPair]:
    """Pair columns one to one. A stored column without a pair counts as removed."""
    names = stored.snapshot.names
    by_name = {i: _pair_columns(stored, current, i, n) for i, n in enumerate(names) if n in current}
    pairs = {index: pair for index, pair in by_name.items() if pair.coverage >= 0.5}
    used_names = {pair.name for pair in pairs.values()}
    free_names = [name for name in current if name not in used_names]
    candidates = {
        index: _list_candidates(stored, current, index, free_names)
        for index in range(len(names))
        if index not in pairs
    }
    if all(pair.name == names[index] for index in candidates for pair in candidates[index]):
        return list(by_name.values())

    proposals = [
        _propose_pair(stored, current, options) for options in candidates.values() if options
    ]
    probable = list(filter(None, proposals))
    anchors = _search_anchors(stored, list(pairs.values()), probable)
    is_aligned = len(names) <= len(current)
    if not anchors and is_aligned:
        probable = _pair_by_index(stored, current, pairs.keys())
        anchors = _find_anchors(stored, [*pairs.values(), *probable]) if probable else {}
    has_named_pairs, probable_names = bool(pairs), {pair.old_index: pair.name for pair in probable}
    for index, options in candidates.items() if anchors else ():
        options = [pair for pair in options if pair.name not in used_names]
        aligned_name = next(itertools.islice(current, index, None)) if is_aligned else None
        if pair := _confirm_pair(stored, options, anchors, probable_names.get(index), aligned_name):
            pairs[index] = pair
            used_names.add(pair.name)

    is_name_moved = any(names[i] in current and names[i] != p.name for i, p in pairs.items())
    if is_name_moved and len(anchors) < _MIN_CONCLUSIVE_ANCHORS:
        return list(by_name.values())
    pairs |= {i: p for i, p in by_name.items() if i not in pairs and p.name not in used_names}
    # If columns are left over on both sides, this may be another table with some equal values.
    replaced_count = min(len(names), len(current)) - len(pairs)
    needs_evidence = replaced_count >= (len(pairs) if has_named_pairs else 1)
    if needs_evidence and not _is_significant(stored, list(pairs.values())):
        return list(by_name.values())
    return list(pairs.values())


def find_equal_rows(
    stored: StoredRows, pairs: Collection[ColumnPair]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each stored row, return the rows that equal it in `pairs`: then, and now."""
    old_hashes = stored.snapshot.hash_rows(pair.old_index for pair in pairs)
    new_hashes = combine_hashes(pair.new_values for pair in pairs)
    return (
        find_occurrences(old_hashes, old_hashes[stored.indices]),
        find_occurrences(new_hashes, combine_hashes(pair.old_values for pair in pairs)),
    )


def find_occurrences(values: np.ndarray, queries: np.ndarray) -> list[np.ndarray]:
    """Return the ascending indices at which `values` equals each query."""
    order = np.argsort(values, kind="stable")
    starts, stops = (np.searchsorted(values[order], queries, side) for side in ("left", "right"))
    return [order[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _pair_columns(
    stored: StoredRows, current: Mapping[str, EncodedColumn], old_index: int, name: str
) -> ColumnPair:
    """Use the least lossy encoding among those that find the most stored values."""
    column = current[name]
    best_pairs: list[ColumnPair] = []
    for group in encode_columns(stored.columns[old_index], column):
        pairs = []
        for old, new in group:
            ordered = column.sorted_hashes if new is column.hashes else np.sort(new)
            counts = np.searchsorted(ordered, old, "right") - np.searchsorted(ordered, old, "left")
            pairs.append(ColumnPair(old_index, name, old, new, counts))
        pairs.sort(key=lambda pair: pair.found_count, reverse=True)
        if not best_pairs or pairs[0].found_count > best_pairs[0].found_count:
            best_pairs = pairs
    best, *others = best_pairs
    ties = [p for p in others if p.found_count > best.found_count - _MIN_CONCLUSIVE_ANCHORS]
    if any(not np.array_equal(_locate_values(best), _locate_values(tie)) for tie in ties):
        return dataclasses.replace(best, is_ambiguous=True)
    return best


def _locate_values(pair: ColumnPair) -> list[int]:
    return [
        rows[0] if len(rows) else -1 for rows in find_occurrences(pair.new_values, pair.old_values)
    ]


def _list_candidates(
    stored: StoredRows, current: Mapping[str, EncodedColumn], old_index: int, names: list[str]
) -> list[ColumnPair]:
    """Return the pairs with those of `names` that contain a stored value."""
    # When only the header changed, this avoids comparing every two columns.
    if len(names) == len(stored.snapshot.names):
        pair = _pair_columns(stored, current, old_index, names[old_index])
        if np.all(pair.counts == 1) and not stored.snapshot.duplicate_codes[old_index].any():
            return [pair]
    pairs = (_pair_columns(stored, current, old_index, name) for name in names)
    return [pair for pair in pairs if pair.counts.any()]


def _propose_pair(
    stored: StoredRows, current: Mapping[str, EncodedColumn], options: list[ColumnPair]
) -> ColumnPair | None:
    """Choose by name, coverage, the values' frequencies, and then the order of all the rows."""
    similar = [pair for pair in options if _has_similar_name(stored, pair) and pair.coverage >= 0.5]
    if len(similar) == 1:
        return similar[0]
    max_coverage = max(pair.coverage for pair in options)
    options = [pair for pair in options if pair.coverage == max_coverage]
    codes = stored.snapshot.duplicate_codes[options[0].old_index]
    if len(options) > 1:
        old_counts = _count_old_values(stored, options[0].old_index)
        options = [pair for pair in options if np.array_equal(pair.counts, old_counts)]
    if len(options) > 1:
        options = [
            pair
            for pair in options
            if np.array_equal(current[pair.name].duplicate_codes, codes)
            and np.array_equal(pair.new_values[stored.indices], pair.old_values)
        ][:1]
    return options[0] if options else None


def _has_similar_name(stored: StoredRows, pair: ColumnPair) -> bool:
    """Whether the current name has every word of the stored name, ignoring case."""
    old_words, new_words = (
        set(re.findall(r"\d+|[^\W\d_]+", name.casefold()))
        for name in (stored.snapshot.names[pair.old_index], pair.name)
    )
    return bool(old_words) and old_words <= new_words


def _pair_by_index(
    stored: StoredRows, current: Mapping[str, EncodedColumn], matched: Collection[int]
) -> list[ColumnPair]:
    """Assume that no column has moved, unless rows could then match by chance."""
    names = itertools.islice(current, len(stored.snapshot.names))
    pairs = [_pair_columns(stored, current, index, name) for index, name in enumerate(names)]
    if _estimate_random_matches(pairs).mean() > _SIGNIFICANCE_LEVEL:
        return []
    return [pair for pair in pairs if pair.old_index not in matched]


def _estimate_random_matches(pairs: Collection[ColumnPair]) -> np.ndarray:
    """Return how many rows would equal each stored row if the current columns were shuffled."""
    row_count = len(next(iter(pairs)).new_values)
    return row_count * np.prod([pair.counts / row_count for pair in pairs], axis=0)


def _find_anchors(stored: StoredRows, pairs: list[ColumnPair]) -> dict[int, int]:
    """Map each stored row that is unique in both tables, by `pairs`, to its current row."""
    pairs = [pair for pair in pairs if not pair.is_ambiguous]
    groups = zip(*find_equal_rows(stored, pairs), strict=True) if pairs else ()
    return {
        index: int(new[0]) for index, (old, new) in enumerate(groups) if len(old) == len(new) == 1
    }


def _search_anchors(
    stored: StoredRows, pairs: list[ColumnPair], probable: list[ColumnPair]
) -> dict[int, int]:
    """Add `probable` pairs, most selective first, until most stored rows are anchors."""
    anchors = _find_anchors(stored, pairs)
    for pair in sorted(probable, key=lambda pair: (-pair.coverage, pair.counts.sum())):
        if 2 * len(anchors) > len(stored.keys):
            break
        if len(extended := _find_anchors(stored, [*pairs, pair])) >= len(anchors):
            pairs, anchors = [*pairs, pair], extended
    return anchors


def _count_old_values(stored: StoredRows, old_index: int) -> np.ndarray:
    """Return how often each stored row's value occurred in its column of the snapshot."""
    codes = stored.snapshot.duplicate_codes[old_index]
    return np.where(codes[stored.indices] == 0, 1, np.bincount(codes)[codes[stored.indices]])


def _confirm_pair(
    stored: StoredRows,
    options: list[ColumnPair],
    anchors: dict[int, int],
    probable_name: str | None,
    aligned_name: str | None,
) -> ColumnPair | None:
    """Return the one option that agrees best on the anchors, unless that may be a coincidence.

    A few anchors are enough if all agree, and the column has kept its index, which makes it
    `aligned_name`, the words of its name, or its values' frequencies.
    """
    old_rows, new_rows = list(anchors), list(anchors.values())
    agreements = {}
    for pair in options:
        count = int(np.count_nonzero(pair.old_values[old_rows] == pair.new_values[new_rows]))
        base_rate = pair.counts[old_rows].mean() / len(pair.new_values)
        if count / len(anchors) < (1 + base_rate) / 2:  # Cohen's kappa is below 1/2
            continue
        is_unchanged = count == len(anchors) and (
            pair.name == aligned_name
            or _has_similar_name(stored, pair)
            or np.array_equal(pair.counts, _count_old_values(stored, pair.old_index))
        )
        p_value = bdtrc(count - 1, len(anchors), base_rate) * len(options)
        if is_unchanged or p_value < _SIGNIFICANCE_LEVEL:
            agreements[pair] = count
    best = [pair for pair, count in agreements.items() if count == max(agreements.values())]
    if len(best) > 1:
        best = [pair for pair in best if pair.name == probable_name]
    return best[0] if best else None


def _is_significant(stored: StoredRows, pairs: list[ColumnPair]) -> bool:
    """Return whether `pairs` finds most stored rows, and is unlikely to by coincidence."""
    if not pairs:
        return False
    is_found = np.array([len(rows) > 0 for rows in find_equal_rows(stored, pairs)[1]])
    p_value = np.minimum(_estimate_random_matches(pairs)[is_found], 1).prod()
    return bool(is_found.mean() >= 0.5 and p_value < _SIGNIFICANCE_LEVEL)


def match_rows(
    stored: StoredRows,
    current: Mapping[str, EncodedColumn],
    pairs: list[ColumnPair],
    ignored_names: Collection[str],
) -> dict[str, int]:
    """Map stored keys to current rows, one to one.

    A row must agree in every column of `pairs`. If none does, it may differ in `ignored_names`
    and in a column of row numbers. If most rows are still unmatched, dates may differ too.
    """
    pairs = [pair for pair in pairs if not pair.is_ambiguous]
    required = [p for p in pairs if not _may_differ(stored, current[p.name], p, ignored_names)]
    if not required:
        return {}
    matches = _match_on_columns(stored, current, pairs)
    if len(required) < len(pairs):
        used_rows = set(matches.values())
        relaxed = _match_on_columns(stored, current, required)
        matches = {key: row for key, row in relaxed.items() if row not in used_rows} | matches
    if 2 * len(matches) < len(stored.keys):
        used_rows = set(matches.values())
        relaxed = _match_without_dates(stored, current, required)
        matches = {key: row for key, row in relaxed.items() if row not in used_rows} | matches
    return matches


def _match_without_dates(
    stored: StoredRows, current: Mapping[str, EncodedColumn], pairs: list[ColumnPair]
) -> dict[str, int]:
    """Match on the other columns, if the dates may differ only by format or time zone."""
    date_pairs = [p for p in pairs if stored.columns[p.old_index].dates or current[p.name].dates]
    if not 0 < len(date_pairs) < len(pairs):
        return {}
    other_pairs = [pair for pair in pairs if pair not in date_pairs]
    matches = _match_on_columns(stored, current, other_pairs)
    # The order of rows that only their dates distinguished is no evidence.
    groups = zip(stored.keys, stored.cells, find_equal_rows(stored, other_pairs)[0], strict=True)
    cells = {key: row_cells for key, row_cells, equal_rows in groups if len(equal_rows) == 1}
    matches = {
        key: row
        for key, row in matches.items()
        if key in cells
        and all(
            may_be_same_time(cells[key][p.old_index].strip(), current[p.name].cells[row].strip())
            for p in date_pairs
        )
    }
    # A new format or time zone applies to the whole column.
    return matches if 2 * len(matches) >= len(stored.keys) else {}


def _may_differ(
    stored: StoredRows, column: EncodedColumn, pair: ColumnPair, ignored_names: Collection[str]
) -> bool:
    if pair.name in ignored_names:
        # An ignored ID that is otherwise unchanged still distinguishes rows.
        is_distinct = not stored.snapshot.duplicate_codes[pair.old_index].any()
        is_id = is_distinct and not any("." in normalize_cell(cell) for cell in column.cells)
        if not (is_id and pair.coverage >= 0.5):
            return True
    first = column.cells[0].strip()
    return first in ("0", "1") and all(
        cell.strip() == str(number) for number, cell in enumerate(column.cells, int(first))
    )


def _match_on_columns(
    stored: StoredRows, current: Mapping[str, EncodedColumn], pairs: list[ColumnPair]
) -> dict[str, int]:
    snapshot = stored.snapshot
    full_hashes = snapshot.hash_rows(range(len(snapshot.names)))
    duplicates = find_occurrences(full_hashes, full_hashes[stored.indices])
    old_groups, new_groups = find_equal_rows(stored, pairs)
    has_all_columns = len(pairs) == len(snapshot.names)
    is_selective = has_all_columns or _is_selective(stored, pairs, full_hashes, new_groups)
    current_hashes = combine_hashes(column.hashes for column in current.values())

    matches = {}
    for key, index, old_rows, new_rows, identical_rows in zip(
        stored.keys, stored.indices, old_groups, new_groups, duplicates, strict=True
    ):
        occurrence = np.searchsorted(old_rows, index)
        if len(current_hashes) == len(full_hashes) and np.array_equal(old_rows, new_rows):
            is_match = True  # neither the row nor any row like it has moved
        elif len(new_rows) > len(old_rows):
            is_match = has_all_columns and len(np.unique(current_hashes[new_rows])) == 1
        else:  # rows that were identical in every column are interchangeable
            is_match = is_selective and len(old_rows) == len(identical_rows)
        if is_match and occurrence < len(new_rows):
            matches[key] = int(new_rows[occurrence])
    # Rounded timestamps can make two stored rows equal.
    match_counts = np.bincount(np.array(list(matches.values()), int))
    return {key: row for key, row in matches.items() if match_counts[row] == 1}


def _is_selective(
    stored: StoredRows,
    pairs: list[ColumnPair],
    full_hashes: np.ndarray,
    new_groups: list[np.ndarray],
) -> bool:
    hashes = stored.snapshot.hash_rows(pair.old_index for pair in pairs)
    distinct_fraction = len(np.unique(hashes)) / len(np.unique(full_hashes))
    found_fraction = np.mean([len(rows) > 0 for rows in new_groups])
    return bool(
        distinct_fraction >= _CONCLUSIVE_DISTINCT_FRACTION
        or (distinct_fraction >= _MIN_DISTINCT_FRACTION and found_fraction >= 0.5)
    )
