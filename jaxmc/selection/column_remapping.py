"""Rewrites an estimator's per-column parameters for a subset of the table's columns."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from jaxmc.selection import column_settings, validation_sets
from jaxmc.selection.column_mapping import ColumnMapping
from jaxmc.selection.column_settings import Rule, is_collection
from jaxmc.selection.metadata import Params, get_child_params

# By name, because some of these classes cannot be imported unless the user has enabled them.
_IMPUTERS = {"SimpleImputer", "KNNImputer", "IterativeImputer"}
_ENSEMBLES = {"VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"}
_SEARCHES = {"GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"}
_WRAPPERS = {  # these pass X to their estimator unchanged
    *("AdaBoostClassifier", "AdaBoostRegressor", "CalibratedClassifierCV", "RANSACRegressor"),
    *("FixedThresholdClassifier", "TunedThresholdClassifierCV", "SelfTrainingClassifier"),
    *("MultiOutputClassifier", "MultiOutputRegressor", "OutputCodeClassifier"),
    *("OneVsOneClassifier", "OneVsRestClassifier", "SelectFromModel"),
}


class RemappedFit(NamedTuple):
    """The estimator and the fit parameters for a subset of the columns."""

    model: Any
    params: Params
    non_row_keys: frozenset[str]  # of the per-column and the validation set's parameters


@dataclasses.dataclass
class _FitParam:
    """A fit parameter, which is routed to the steps in place of its value."""

    original: Any
    value: Any
    columns: ColumnMapping | None = None  # the input of the last step that applied a rule

    def apply_rule(self, rule: Rule, name: str, columns: ColumnMapping) -> None:
        value = rule(name, self.original, columns)
        has_other_input = self.columns is not None and self.columns.kept is not columns.kept
        if has_other_input and value is not self.original:
            raise ValueError(
                f"{name} is routed to steps that receive different columns. Give each step its "
                "own parameter, with an alias in set_fit_request."
            )
        self.value, self.columns = value, columns


@dataclasses.dataclass(frozen=True)
class _StepContext:
    """What the enclosing meta-estimators determine for a step."""

    params: dict[str, _FitParam]  # the keywords of the step's `fit`
    tuned_ids: frozenset[int] = frozenset()  # of the steps whose output a search varies

    def for_child(self, parent: Any, name: str) -> "_StepContext":
        return _StepContext(get_child_params(parent, name, self.params), self.tuned_ids)

    def without_params(self, names: Iterable[str]) -> "_StepContext":
        remaining = {name: self.params[name] for name in self.params.keys() - set(names)}
        return _StepContext(remaining, self.tuned_ids)


def remap_columns(estimator: Any, X: Any, mask: np.ndarray) -> Any:
    """Return a clone for `X[:, mask]`, whose column lists refer to the same columns as on `X`.

    A transformer with no column left is skipped. Raises ValueError if a list cannot be traced
    back to the columns of `X`.
    """
    return remap_fit(estimator, X, mask, {}).model


def remap_fit(estimator: Any, X: Any, mask: np.ndarray, params: Params) -> RemappedFit:
    """Return `remap_columns`, with the fit `params` remapped for the steps that receive them."""
    model = clone(estimator)
    routed = {key: _FitParam(value, value) for key, value in params.items() if value is not None}
    _remap_step(model, ColumnMapping.from_table(X, np.asarray(mask, bool)), _StepContext(routed))
    return RemappedFit(
        model,
        params | {key: param.value for key, param in routed.items()},
        frozenset(key for key, param in routed.items() if param.columns is not None),
    )


def remap_score_params(X: Any, mask: np.ndarray, params: Params) -> Params:
    """Return the metric's `params`, with the columns in `mask` of any validation set."""
    if not any(map(validation_sets.is_validation_param, params)):
        return params
    columns = ColumnMapping.from_table(X, np.asarray(mask, bool))
    remap = validation_sets.remap_validation_param
    return {key: remap(key, value, columns) for key, value in params.items()}


def _remap_step(step: Any, columns: ColumnMapping, context: _StepContext) -> ColumnMapping:
    """Rewrite `step` and its fit parameters in place, and return its output."""
    output = _remap_by_type(step, columns, context)
    if id(step) in context.tuned_ids:
        return output.with_unknown_indices("a step that a parameter search varies")
    return output


def _remap_by_type(step: Any, columns: ColumnMapping, context: _StepContext) -> ColumnMapping:
    if step is None or isinstance(step, str):
        return columns.concatenate([]) if step == "drop" else columns
    unknown = columns.with_unknown_indices(type(step).__name__)
    if isinstance(step, FrozenEstimator) or not hasattr(step, "get_params"):
        return unknown  # a frozen estimator is shared with its clones, so it must not change
    if isinstance(step, Pipeline):
        return _remap_pipeline(step, columns, context)
    if isinstance(step, ColumnTransformer):
        return _remap_transformers(step, columns, context)
    if isinstance(step, FeatureUnion):
        return _remap_members(step, "transformer_list", columns, context)

    class_names = {
        cls.__name__ for cls in type(step).__mro__ if cls.__module__.startswith("sklearn.")
    }
    if class_names & _ENSEMBLES:
        output = _remap_members(step, "estimators", columns, context)
        unknown = output.with_unknown_indices(type(step).__name__)
        final_context = _StepContext({}, context.tuned_ids)
        _remap_step(getattr(step, "final_estimator", None), unknown, final_context)
        return unknown
    if class_names & _SEARCHES:
        params = context.for_child(step, "estimator").params
        tuned_ids = context.tuned_ids | _remap_grid(step, columns)
        return _remap_step(step.estimator, columns, _StepContext(params, tuned_ids))
    if "TransformedTargetRegressor" in class_names:
        return _remap_step(step.regressor, columns, context.for_child(step, "regressor"))
    if class_names & _WRAPPERS:
        output = _remap_step(step.estimator, columns, context.for_child(step, "estimator"))
        return output.with_unknown_indices(type(step).__name__)

    _remap_parameters(step, columns, context)
    if class_names & _IMPUTERS and not step.add_indicator:
        imputers = () if step.keep_empty_features else (step,)
        return dataclasses.replace(columns, imputers=columns.imputers + imputers)
    return columns if _is_one_to_one(step) else unknown


def _remap_parameters(step: Any, columns: ColumnMapping, context: _StepContext) -> None:
    """Rewrite the parameters of a step whose inner estimators, if any, get unknown columns."""
    settings = step.get_params(deep=False)
    inner_estimators = list(_find_estimators(settings))
    fit_params = {name: param.original for name, param in context.params.items()}
    named_columns = column_settings.apply_feature_names(step, fit_params, columns)
    column_settings.remap_settings(step, settings, fit_params, named_columns)

    rules = column_settings.get_fit_rules(step)
    # scikit-learn's meta-estimators forward a validation set, without selecting its columns.
    if not (inner_estimators and type(step).__module__.startswith("sklearn.")):
        names = filter(validation_sets.is_validation_param, context.params)
        rules |= dict.fromkeys(names, validation_sets.remap_validation_param)
    for name in rules.keys() & context.params.keys():
        context.params[name].apply_rule(rules[name], name, named_columns)
    unknown = columns.with_unknown_indices(type(step).__name__)
    for inner in inner_estimators:
        _remap_step(inner, unknown, context.without_params(rules))


def _remap_pipeline(
    pipeline: Pipeline, columns: ColumnMapping, context: _StepContext
) -> ColumnMapping:
    # Routing is resolved first, because remapping may replace an inner step by "drop".
    contexts = [context.for_child(pipeline, name) for name, _ in pipeline.steps]
    output = columns
    for (_, step), step_context in zip(pipeline.steps, contexts, strict=True):
        # The pipeline transforms these parameters, so they have the columns of its own input.
        names = step_context.params.keys() & (pipeline.transform_input or ())
        for name in names:
            step_context.params[name].apply_rule(validation_sets.remap_tables, name, columns)
        output = _remap_step(step, output, step_context.without_params(names))
    return output


def _remap_transformers(
    step: ColumnTransformer, columns: ColumnMapping, context: _StepContext
) -> ColumnMapping:
    remainder_context = context.for_child(step, "remainder")
    transformers, outputs, selected_indices = [], [], []
    for name, transformer, spec in step.transformers:
        remaining, selected, indices = columns.select(spec)
        outputs.append(_remap_step(transformer, selected, context.for_child(step, name)))
        selected_indices.append(indices)
        # An empty list, unlike "drop", leaves the transformer's parameters there for a search.
        has_no_output = outputs[-1].is_empty and not selected.is_empty
        transformers.append((name, "drop" if has_no_output else transformer, remaining))
    step.transformers = transformers

    known = [indices for indices in selected_indices if indices is not None]
    if columns.kept is None or len(known) < len(selected_indices):
        remainder = columns.with_unknown_indices(
            "a remainder whose columns are known only when fitting"
        )
    else:
        others = np.setdiff1d(np.arange(len(columns.kept)), np.concatenate([[], *known]))
        names = [columns.names[index] for index in others] if columns.names else None
        remainder = columns.with_columns(columns.kept[others], names)
    outputs.append(_remap_step(step.remainder, remainder, remainder_context))
    if outputs[-1].is_empty and not remainder.is_empty:
        step.remainder = "drop"
    return columns.concatenate(outputs)


def _remap_members(
    step: Any, attribute: str, columns: ColumnMapping, context: _StepContext
) -> ColumnMapping:
    members = getattr(step, attribute)
    outputs = [
        _remap_step(member, columns, context.for_child(step, name)) for name, member in members
    ]
    remaining = [
        (name, "drop" if output.is_empty else member)
        for (name, member), output in zip(members, outputs, strict=True)
    ]
    setattr(step, attribute, remaining)
    return columns.concatenate(outputs)


def _remap_grid(search: Any, columns: ColumnMapping) -> set[int]:
    """Remap a parameter search's candidates. Return the ids of steps whose output it varies."""
    grids = search.param_grid if hasattr(search, "param_grid") else search.param_distributions
    steps = search.estimator.get_params() | {"": search.estimator}
    unknown = columns.with_unknown_indices("a parameter search that swaps steps")
    tuned_ids = set()
    for grid in [grids] if isinstance(grids, dict) else grids:
        for key, values in grid.items():
            owner, _, name = key.rpartition("__")
            owners = [steps.get(owner), *_find_estimators(grid.get(owner))]
            if is_collection(values) and any(
                _refers_to_columns(step, name, value, unknown)
                for step in owners
                for value in values
            ):
                raise ValueError(f"A search over {key!r} cannot follow subsets. Set it once.")
            candidates = list(_find_estimators(values))
            for candidate in candidates:
                _remap_step(candidate, unknown, _StepContext({}))
            if name in ("add_indicator", "keep_empty_features", "func", "remainder", "steps"):
                tuned_ids.add(id(steps.get(owner)))
            elif candidates or hasattr(steps.get(key), "get_params"):
                tuned_ids.add(id(steps.get(key)))
    return tuned_ids


def _refers_to_columns(step: Any, name: str, value: Any, unknown: ColumnMapping) -> bool:
    """Return whether `value`, as the parameter `name` of `step`, would have to be remapped."""
    if isinstance(step, ColumnTransformer):
        return name == "transformers"
    rule = column_settings.get_constructor_rules(step).get(name)
    try:
        return rule is not None and rule(name, value, unknown) is not value
    except ValueError:  # it needs indices
        return True


def _find_estimators(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _find_estimators(entry)
    elif hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type):
        yield value


def _is_one_to_one(step: Any) -> bool:
    if isinstance(step, FunctionTransformer):
        elementwise = step.func is None or isinstance(step.func, np.ufunc)
        return elementwise or step.feature_names_out == "one-to-one"
    if isinstance(step, TargetEncoder):  # it gives one column for each of three or more classes
        return step.target_type in ("binary", "continuous")
    return isinstance(step, OneToOneFeatureMixin)
