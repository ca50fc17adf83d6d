"""Routing of sample weights and other metadata, and their restriction to a fold."""

import inspect
from collections.abc import Container
from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from jaxmc.selection.tables import take_rows
from jaxmc.selection.validation_sets import is_validation_param

Params = dict[str, Any]


def route_params(
    estimator: Any, metric: Any, splitter: Any, groups: Any, params: Params
) -> tuple[Params, Params, Params]:
    """Return the keywords of the estimator's `fit`, of the metric and of the splitter's `split`."""
    if not sklearn.get_config()["enable_metadata_routing"]:
        if isinstance(estimator, Pipeline) and "sample_weight" in params:
            raise ValueError(
                "A Pipeline must be told which step gets sample_weight. Write "
                f"'{_get_final_step_prefix(estimator)}sample_weight' instead, or call "
                "sklearn.set_config(enable_metadata_routing=True) and use set_fit_request on the "
                "steps."
            )
        return dict(params), {}, {"groups": groups}

    router = build_router("cross-validation", estimator, metric, splitter)
    if groups is not None:
        if not np.array_equal(groups, params.get("groups", groups)):
            raise ValueError("groups was given both as an argument and in params, and they differ.")
        if router.consumes("fit", ["groups"]):  # a splitter is free to ignore the argument
            params = params | {"groups": groups}
    routed = process_routing(router, "fit", **params)
    return dict(routed.to_fit.fit), dict(routed.to_score.score), dict(routed.to_split.split)


def build_router(owner: Any, estimator: Any, metric: Any, splitter: Any) -> MetadataRouter:
    """Return a router from `owner.fit` to the estimator, the metric and the splitter."""
    router = MetadataRouter(owner=owner)
    for callee, consumer in {"fit": estimator, "score": metric, "split": splitter}.items():
        mapping = MethodMapping().add(caller="fit", callee=callee)
        router.add(method_mapping=mapping, **{f"to_{callee}": consumer})
    return router


def take_params(
    params: Params, row_count: int, rows: np.ndarray, excluded_keys: Container[str] = ()
) -> Params:
    """Return `params` with per-row values indexed by `rows`.

    A validation set's parameters and `excluded_keys` are not per-row, whatever their length.
    """
    result = dict(params)
    for key, value in params.items():
        if key in excluded_keys or is_validation_param(key):
            continue
        if isinstance(value, list | tuple | range) and len(value) == row_count:
            result[key] = [value[row] for row in rows]
        elif getattr(value, "shape", ())[:1] == (row_count,):
            result[key] = take_rows(value.tocsr() if scipy.sparse.issparse(value) else value, rows)
    return result


def get_child_params(parent: Any, child_name: str, params: Params) -> Params:
    """Return the keywords that the meta-estimator's `fit(X, y, **params)` passes to one child."""
    if params and sklearn.get_config()["enable_metadata_routing"]:
        routed = get_routing_for_object(parent).route_params(caller="fit", params=params)
        methods = routed.get(child_name, {})
        return {**methods.get("fit_transform", {}), **methods.get("fit", {})}
    if not isinstance(parent, Pipeline):
        return params
    prefix = f"{child_name}__"
    return {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}


def find_sample_weight(estimator: Any, params: Params, row_count: int) -> np.ndarray | None:
    """Return the `[rows]` weights among fit `params`: in a pipeline, the last weighted step's."""
    candidates: list[Any]
    if isinstance(estimator, Pipeline):
        candidates = [
            find_sample_weight(step, get_child_params(estimator, name, params), row_count)
            for name, step in estimator.steps
        ]
    else:
        candidates = [v for key, v in params.items() if key.rpartition("__")[2] == "sample_weight"]
    per_row = [value for value in candidates if np.shape(value) == (row_count,)]
    return np.asarray(per_row[-1], float) if per_row else None


def accepts_sample_weight(estimator: Any, scoring: Any, metric: Any) -> bool:
    """Return whether `metric`, or the `score` method if `scoring` is None, takes the keyword."""
    if scoring is None:
        while isinstance(estimator, Pipeline):
            estimator = estimator.steps[-1][1]
        metric = estimator.score
    # The signature of a scikit-learn scorer has the keyword even if its function does not.
    function = getattr(metric, "_score_func", metric)
    return "sample_weight" in inspect.signature(function).parameters


def _get_final_step_prefix(estimator: Any) -> str:
    if not isinstance(estimator, Pipeline):
        return ""
    name, final = estimator.steps[-1]
    return f"{name}__{_get_final_step_prefix(final)}"
