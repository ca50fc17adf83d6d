"""`jaxmc select`: select columns, then estimate their stability and held-out score."""

import argparse
import collections
import dataclasses
import importlib
import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import f_classif, f_regression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from tqdm import tqdm

import jaxmc
from jaxmc.cli.columns import parse_columns
from jaxmc.cli.features import (
    Features,
    build_features,
    may_be_measurement,
    may_be_sorted_identifier,
)
from jaxmc.cli.messages import CommandError, format_count, print_note, print_output, quote_value
from jaxmc.cli.read import load_table, resolve_column_choices
from jaxmc.cli.target import OUTER_FOLDS, Target, build_target
from jaxmc.cli.write import TABLE_SUFFIXES, check_outputs, check_suffix, write_table
from jaxmc.selection import NestedEstimate

_INNER_FOLDS = 3
_DEFAULT_TREES, _MIN_TREES = 30, 5
_MIN_SEARCH_FITS = 150  # the approximate cost of a search's first result, in fits on all rows
_SEARCH_TIME_FRACTION = 0.4  # of the time limit, for the search on all rows and compilation
# A column that is left out as an ID predicts the target if it passes both bounds.
_MIN_EXPLAINED_VARIANCE, _MAX_P_VALUE = 0.25, 1e-4
_GRACE_SECONDS = 5  # how long after the deadline the first fold may start
_MIN_TIME_LIMIT = 1e-3  # the selector requires a positive time_limit
_MIN_REPORTED_STABILITY = 0.5


@dataclasses.dataclass(frozen=True)
class SelectionProblem:
    selector: Any  # an NRPASelector
    X: Any
    source_columns: list[str]  # for each column of X, the table's column

    def get_selected_names(self, support: np.ndarray) -> list[str]:
        """Return the table's column names, in order, for a mask over those of `X`."""
        return list(dict.fromkeys(self.source_columns[index] for index in np.flatnonzero(support)))


def build_problem(
    features: Features, target: Target, options: argparse.Namespace, time_limit: float | None
) -> SelectionProblem:
    """`time_limit` is the seconds available to one search, which can reduce a forest's size."""
    names = list(features.values)
    max_features = min(options.max_features or len(names), len(names))
    if options.min_features > max_features:
        raise CommandError(
            f"--min-features is too high: at most {max_features} columns can be kept."
        )
    model = _build_model(options.model, target, options.seed)
    if options.model == "forest" and time_limit is not None:
        _limit_tree_count(model, features.to_matrix(), target.y, time_limit)
    steps = [StandardScaler(), model]
    parameters = {
        "cv": build_splitter(target, _INNER_FOLDS, options.seed),
        "scoring": target.metric,
        "random_state": options.seed,
        "progress": True,
    }
    source_columns = [name for name in names for _ in range(features.get_width(name))]
    limits: dict[str, Any] = {"min_features": options.min_features, "max_features": max_features}
    if len(source_columns) > len(names):
        if options.min_features > 1 or max_features < len(names):
            # The selector's limits would count each indicator, so the pipeline adds them.
            encoder = FunctionTransformer(_encode_features, kw_args={"features": features})
            selector = jaxmc.NRPASelector(make_pipeline(encoder, *steps), **parameters, **limits)
            return SelectionProblem(selector, pd.DataFrame(features.values), names)
        ends = np.cumsum([features.get_width(name) for name in names])
        groups = np.split(np.arange(len(source_columns)), ends[:-1])
        limits = {"column_groups": [group for group in groups if len(group) > 1]}
    selector = jaxmc.NRPASelector(make_pipeline(*steps), **parameters, **limits)
    return SelectionProblem(selector, features.to_matrix(), source_columns)


def build_splitter(target: Target, fold_count: int, seed: int) -> Any:
    """Return a shuffling splitter, because tables are often sorted."""
    splitter_class = KFold if target.classes is None else StratifiedKFold
    return splitter_class(fold_count, shuffle=True, random_state=seed)


def _limit_tree_count(forest: Any, X: np.ndarray, y: np.ndarray, time_limit: float) -> None:
    """Reduce `n_estimators` until a search is expected to finish within `time_limit`."""
    start_time = time.perf_counter()
    clone(forest).set_params(n_estimators=_MIN_TREES).fit(X, y)
    tree_count = _MIN_TREES * time_limit / (_MIN_SEARCH_FITS * (time.perf_counter() - start_time))
    if tree_count < _DEFAULT_TREES:
        forest.set_params(n_estimators=max(int(tree_count), _MIN_TREES))
        print_note(
            f"To keep the time limit, the forest has "
            f"{forest.n_estimators} trees, not {_DEFAULT_TREES}."
        )


def _encode_features(X: pd.DataFrame, features: Features) -> np.ndarray:
    values = dict(zip(X.columns, X.to_numpy().T, strict=True))
    return dataclasses.replace(features, values=values).to_matrix()


def _build_model(name: str, target: Target, seed: int) -> Any:
    is_classification = target.classes is not None
    if name == "forest":
        forest = RandomForestClassifier if is_classification else RandomForestRegressor
        return forest(_DEFAULT_TREES, random_state=seed)
    if name == "knn":
        return KNeighborsClassifier() if is_classification else KNeighborsRegressor()
    if not is_classification:
        return Ridge()
    if name == "linear":
        return LogisticRegression(max_iter=1000)
    if target.metric in ("neg_log_loss", "roc_auc_ovr"):
        raise CommandError(f"{target.metric} needs probabilities, which ridge does not give.")
    return RidgeClassifier()


def run(options: argparse.Namespace) -> None:
    check_outputs([options.output, options.plot], [options.table])
    check_suffix(options.output, TABLE_SUFFIXES)
    check_suffix(options.plot, (".png", ".svg", ".pdf"))
    plot_module = options.plot and importlib.import_module("jaxmc.cli.plot")  # needs an extra
    table = load_table(options)
    name = table.find_column(options.target)
    choices = resolve_column_choices(table, options)
    if not choices.get(name, True):
        raise CommandError(f"{quote_value(name)} is the target, so it cannot be ignored.")
    columns = parse_columns(
        table, [column for column in table.columns if choices.get(column, True)]
    )
    target = build_target(table, name, columns.pop(name), options.task, options.metric)
    features = build_features(columns, target.rows, choices)
    _check_identifiers(columns, features, target, choices)
    deadline = None if options.time_limit is None else options.start_time + options.time_limit
    problem = build_problem(
        features, target, options, allocate_time(deadline, _SEARCH_TIME_FRACTION)
    )

    selector = clone(problem.selector).set_params(
        time_limit=allocate_time(deadline, _SEARCH_TIME_FRACTION)
    )
    selected = problem.get_selected_names(selector.fit(problem.X, target.y).support_)
    estimate, stability = estimate_performance(problem, target, options.seed, deadline)
    result = {
        "format": 1,
        "selected": selected,
        "stability": stability,
        "estimate": estimate,
        "left_out": features.excluded,
        "gaps_filled": features.missing_counts,
        "text_columns": list(features.level_counts),
        "target": name,
        "task": target.task,
        "classes": target.classes,
        "rows": len(target.rows),
        "model": options.model,
        "metric": target.metric,
        "backend": selector.backend_,
        "cut_short": selector.stopped_ == "time_limit" or estimate["folds"] < OUTER_FOLDS,
        "seed": options.seed,
    }
    lines = [json.dumps(result)] if options.json else format_report(result, features.format_notes())
    try:
        for line in lines:
            print_output(line)
    finally:  # a reader such as `head` may have closed the pipe
        if options.output:
            names = [column for column in table.columns if column in {*selected, name}]
            write_table(
                options.output, table.export_rows(names, range(len(table))), table.delimiter
            )
        if plot_module:
            plot_module.save_plot(selector, problem.source_columns, options.plot)


def _check_identifiers(
    columns: dict[str, np.ndarray], features: Features, target: Target, choices: dict[str, bool]
) -> None:
    """Refuse a column that may be an ID or a measurement, if that decides the result."""
    options = "Give --use COLUMN if it is a measurement, or --ignore COLUMN if it is an ID."
    for name in features.values if target.is_sorted else ():
        if name not in choices and may_be_sorted_identifier(name, columns[name]):
            raise CommandError(
                f"The rows are sorted by both the target and {quote_value(name)}, which may be an "
                f"ID. {options}"
            )
    for name in () if target.is_sorted else features.list_identifiers():
        column = columns[name][target.rows]
        if may_be_measurement(name, column) and _predicts_target(column, target):
            raise CommandError(
                f"{quote_value(name)} looks like an ID, but predicts the target. {options}"
            )


def _predicts_target(column: np.ndarray, target: Target) -> bool:
    """An F-test of `column` against the target, with a bound on the explained variance."""
    values = np.nan_to_num(column - np.nanmean(column))[:, None]
    [statistic], [p_value] = (f_classif if target.classes else f_regression)(values, target.y)
    degrees = len(target.classes) - 1 if target.classes else 1
    explained_variance = 1 - 1 / (1 + statistic * degrees / (len(column) - degrees - 1))
    return bool(explained_variance > _MIN_EXPLAINED_VARIANCE and p_value < _MAX_P_VALUE)


def allocate_time(deadline: float | None, fraction: float) -> float | None:
    """Return `fraction` of the seconds until `deadline`, a value of `time.monotonic`."""
    if deadline is None:
        return None
    return max(fraction * (deadline - time.monotonic()), _MIN_TIME_LIMIT)


def estimate_performance(
    problem: SelectionProblem, target: Target, seed: int, deadline: float | None
) -> tuple[dict[str, Any], dict[str, float | None]]:
    """Return the held-out scores, and the fraction of the folds that selected each column."""
    estimates, baseline = _run_folds(problem, target, seed, deadline)
    names = problem.source_columns
    if not estimates:
        return {"selected": None, "all": None, "folds": 0}, dict.fromkeys(names)
    scores = np.concatenate([estimate.scores for estimate in estimates])
    if not np.isfinite(scores + baseline).all():
        raise CommandError(
            f"{target.metric} is undefined on some held-out rows. Give another --metric."
        )
    supports = np.concatenate([estimate.supports for estimate in estimates])
    summary = {
        "selected": _summarize_estimate(NestedEstimate(scores, supports)),
        "all": _summarize_estimate(NestedEstimate(np.array(baseline), np.ones_like(supports))),
        "folds": len(estimates),
    }
    counts = collections.Counter(
        name for [support] in supports for name in problem.get_selected_names(support)
    )
    return summary, {name: counts[name] / len(estimates) for name in names}


def _run_folds(
    problem: SelectionProblem, target: Target, seed: int, deadline: float | None
) -> tuple[list[NestedEstimate], list[np.ndarray]]:
    """Return the estimate and the baseline score of each fold that fits before `deadline`."""
    selector, X, y = clone(problem.selector).set_params(progress=False), problem.X, target.y
    folds = list(build_splitter(target, OUTER_FOLDS, seed).split(X, y))
    scoring = {"scoring": selector.scoring, "error_score": "raise"}
    estimates, baseline = [], []
    required_seconds: float = -_GRACE_SECONDS
    for index, fold in enumerate(tqdm(folds, "Estimating")):
        start_time = time.monotonic()
        if deadline is not None and start_time + required_seconds >= deadline:
            break
        # One more part than folds remain, because a search ends slightly after its limit.
        time_limit = allocate_time(deadline, 1 / (len(folds) - index + 1))
        selector.set_params(time_limit=time_limit)
        baseline.append(cross_val_score(selector.estimator, X, y, cv=[fold], **scoring))
        estimates.append(jaxmc.nested_estimate(selector, X, y, cv=[fold]))
        # The next fold is expected to overrun its limit by as much as this one did.
        required_seconds = max(time.monotonic() - start_time - (time_limit or 0), 0)
    return estimates, baseline


def _summarize_estimate(estimate: NestedEstimate) -> dict[str, float | None]:
    error = estimate.standard_error
    return {"score": estimate.score, "standard_error": None if np.isnan(error) else error}


def format_report(result: dict[str, Any], notes: list[str]) -> Iterator[str]:
    selected, stability, estimate = result["selected"], result["stability"], result["estimate"]
    task = f"{len(result['classes'])} classes" if result["classes"] else "regression"
    yield (
        f"Selected {len(selected):,} of {format_count(len(stability), 'column')} to predict "
        f"{quote_value(result['target'])} ({task}, "
        f"{result['rows']:,} rows, {result['model']} model)."
    )
    yield ""
    if estimate["folds"]:
        yield from _format_stability(selected, stability, estimate["folds"])
        yield ""
        yield f"Held-out estimate of {result['metric']}, on rows that the selection never saw:"
        for key in ("selected", "all"):
            score, error = estimate[key]["score"], estimate[key]["standard_error"]
            error_text = "" if error is None else f" +/- {error:.2g}"
            yield f"  {f'{key} columns':<18}{score:.4g}{error_text}"
    else:
        yield from (f"  {name}" for name in selected)
        notes = [*notes, "No time was left for the stability or the held-out estimate."]
    if result["cut_short"]:
        notes = [*notes, "The time limit was reached. More time may change the result."]
    if notes:
        yield from ["", *notes]


def _format_stability(
    selected: list[str], stability: dict[str, float], fold_count: int
) -> Iterator[str]:
    yield "Stability: how often each was kept again, when selecting on part of the rows."
    for name in sorted(selected, key=lambda name: -stability[name]):
        yield f"  {round(stability[name] * fold_count)} of {fold_count}  {name}"
    if alternatives := [
        name
        for name, fraction in stability.items()
        if fraction > _MIN_REPORTED_STABILITY and name not in selected
    ]:
        yield f"  Not selected, but mostly kept: {', '.join(alternatives)}"
