import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.compose import (
    ColumnTransformer,
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from jaxmc.selection.column_remapping import remap_columns
from jaxmc.selection.cross_validation import CrossValidation

GENERATOR = np.random.default_rng(0)
X = GENERATOR.integers(3, size=(30, 4)).astype(float)
Y = X @ [1, -2, 3, -4] + GENERATOR.normal(size=30)
FRAME = pd.DataFrame(X, columns=list("abcd"))
SUBSETS = np.array(list(itertools.product([False, True], repeat=4)))[1:]
WITHOUT_COLUMN_0 = np.array([False, True, True, True])


def select_columns(spec, transformer="passthrough", **params):
    return ColumnTransformer([("selected", transformer, spec)], **params)


def make_ridge_pipeline(*steps):
    return make_pipeline(*steps, Ridge())


def assert_same_score(reference, estimator, table, mask):
    columns = table.iloc if isinstance(table, pd.DataFrame) else table
    expected = cross_val_score(reference, columns[:, mask], Y, cv=2, error_score="raise").mean()
    assert CrossValidation(estimator, table, Y, 2, None, None).score(mask, True) == expected


X_EMPTY_COLUMN = np.where(np.arange(4) == 0, np.nan, X)
SCALE_THEN_SELECT = make_ridge_pipeline(StandardScaler(), select_columns([1]))


@pytest.mark.parametrize(
    ("table", "spec", "indices"),
    [
        (X, [3, 1], [3, 1]),
        (X, np.array([-1, 0]), [3, 0]),
        (X, slice(1, -1), [1, 2]),
        (X, [True, False, True, False], [0, 2]),
        (FRAME, pd.Index(["d", "b"]), [3, 1]),
        (FRAME, slice("b", "c"), [1, 2]),
        (FRAME, make_column_selector("[ac]"), [0, 2]),
    ],
)
def test_each_column_spec_type_is_remapped_for_all_subsets(table, spec, indices):
    negating = select_columns(spec, FunctionTransformer(np.negative), remainder="passthrough")
    for mask in SUBSETS:
        selected = [column for column in indices if mask[column]]
        remainder = [column for column in range(4) if mask[column] and column not in indices]
        subset = FRAME.loc[:, mask] if table is FRAME else X[:, mask]
        actual = remap_columns(negating, table, mask).fit_transform(subset)
        np.testing.assert_array_equal(actual, np.c_[-X[:, selected], X[:, remainder]])
    assert negating.transformers[0][2] is spec


@pytest.mark.parametrize(
    "build",
    [
        lambda ct: make_pipeline(
            make_pipeline(SimpleImputer(), StandardScaler()), make_ridge_pipeline(ct)
        ),
        lambda ct: make_ridge_pipeline("passthrough", FunctionTransformer(np.sqrt), ct),
        lambda ct: make_ridge_pipeline(make_union(PCA(1), ct)),
        lambda ct: GridSearchCV(make_ridge_pipeline(ct), {"ridge__alpha": [1, 9]}, cv=2),
        lambda ct: TransformedTargetRegressor(
            make_ridge_pipeline(ct), transformer=StandardScaler()
        ),
        lambda ct: VotingRegressor([("some", make_ridge_pipeline(ct)), ("all", Ridge())]),
        lambda ct: StackingRegressor([("some", make_ridge_pipeline(ct))], Ridge(), cv=2),
    ],
)
def test_indices_are_remapped_inside_meta_estimators(build):
    assert_same_score(
        build(select_columns([1])), build(select_columns([0, 2])), X, WITHOUT_COLUMN_0
    )


def test_indices_are_remapped_through_column_transformers():
    nested = select_columns([3, 0, 1], select_columns([2]))
    assert_same_score(
        make_ridge_pipeline(select_columns([0])), make_ridge_pipeline(nested), X, WITHOUT_COLUMN_0
    )
    moved = make_ridge_pipeline(
        select_columns([3, 0], remainder="passthrough"), select_columns([0, 1, 3])
    )
    assert_same_score(make_ridge_pipeline(select_columns([2, 1])), moved, X, WITHOUT_COLUMN_0)
    remainder = make_ridge_pipeline(select_columns([1], "drop", remainder=select_columns([2])))
    assert_same_score(make_ridge_pipeline(select_columns([2])), remainder, X, WITHOUT_COLUMN_0)


def test_branch_without_columns_is_dropped():
    branch = make_pipeline(select_columns([0]), StandardScaler())
    for estimator in (
        make_ridge_pipeline(make_union(branch, "passthrough")),
        make_ridge_pipeline(
            make_column_transformer((branch, [0, 1]), ("passthrough", slice(None)))
        ),
        VotingRegressor([("none", make_ridge_pipeline(branch)), ("all", Ridge())]),
    ):
        assert_same_score(Ridge(), estimator, X, WITHOUT_COLUMN_0)


def test_grid_search_can_tune_transformer_without_columns():
    model = make_ridge_pipeline(select_columns([0], StandardScaler(), remainder="passthrough"))
    search = GridSearchCV(model, {"columntransformer__selected__with_std": [False]}, cv=2)
    assert_same_score(Ridge(), search, X, WITHOUT_COLUMN_0)


@pytest.mark.parametrize("spec", ["b", 1])
def test_scalar_text_column_stays_one_dimensional(spec):
    table = FRAME.assign(b=np.array(["red fox", "red hen", "owl"])[X[:, 1].astype(int)])
    model = make_ridge_pipeline(select_columns(spec, CountVectorizer(), remainder="passthrough"))
    reference = make_ridge_pipeline(select_columns("b", CountVectorizer(), remainder="passthrough"))
    assert_same_score(reference, model, table, WITHOUT_COLUMN_0)
    assert_same_score(Ridge(), model, table, np.array([True, False, True, False]))


def test_per_column_parameters_are_remapped():
    def make_encoder_pipeline(spec, categories):
        return make_ridge_pipeline(select_columns(spec, OrdinalEncoder(categories=categories)))

    assert_same_score(
        make_encoder_pipeline([1], [range(3)]),
        make_encoder_pipeline([0, 2], [range(9), range(3)]),
        X,
        WITHOUT_COLUMN_0,
    )
    for table, original, reference in [
        (X, ((0, 2), [1, 0, 0, -1], [{0}, {1, 3}]), ([1], [0, 0, -1], [[0, 2]])),
        (FRAME, (["a"], {"a": 0, "d": 1}, None), (None, {"d": 1}, None)),
    ]:
        names = ("categorical_features", "monotonic_cst", "interaction_cst")
        booster = HistGradientBoostingRegressor(
            max_iter=2, **dict(zip(names, original, strict=True))
        )
        model = remap_columns(booster, table, WITHOUT_COLUMN_0)
        assert tuple(getattr(model, name) for name in names) == reference
        model.fit(FRAME.loc[:, WITHOUT_COLUMN_0], Y)


def test_column_empty_in_one_fold_does_not_shift_indices():
    table = X.copy()
    table[:15, 1] = np.nan
    model = make_ridge_pipeline(SimpleImputer(), select_columns([2]))
    reference = make_ridge_pipeline(select_columns([1]))
    assert_same_score(reference, model, table, WITHOUT_COLUMN_0)


def test_frozen_estimator_is_not_modified():
    frozen = FrozenEstimator(select_columns([2]).fit(X))
    assert remap_columns(make_ridge_pipeline(frozen), X, WITHOUT_COLUMN_0)[
        0
    ].estimator.transformers[0][2] == [2]


@pytest.mark.parametrize(
    ("estimator", "table", "message"),
    [
        (make_ridge_pipeline(PCA(), select_columns([1])), X, r"meant by \[1\], because of PCA"),
        (
            make_ridge_pipeline(select_columns([0], OneHotEncoder()), select_columns([1])),
            X,
            "OneHotEncoder",
        ),
        (
            make_ridge_pipeline(SimpleImputer(add_indicator=True), select_columns([1])),
            X,
            "SimpleImputer",
        ),
        *[
            (
                make_ridge_pipeline(SimpleImputer(), select_columns([1])),
                convert(X_EMPTY_COLUMN),
                "no value at all",
            )
            for convert in (np.array, pd.DataFrame, scipy.sparse.csr_array)
        ],
        (
            make_ridge_pipeline(select_columns(make_column_selector(), select_columns([1]))),
            FRAME,
            "a callable",
        ),
        (BaggingRegressor(SCALE_THEN_SELECT), X, "BaggingRegressor"),
        (GridSearchCV(SCALE_THEN_SELECT, {"standardscaler": [PCA()]}), X, "search varies"),
        (
            GridSearchCV(SCALE_THEN_SELECT, {"columntransformer": [select_columns([2])]}),
            X,
            "swaps steps",
        ),
        (
            GridSearchCV(SCALE_THEN_SELECT, {"columntransformer__transformers": [[]]}),
            X,
            "Set it once",
        ),
        (make_ridge_pipeline(select_columns(["z"])), FRAME, "'z', which is not a column of X"),
        (make_ridge_pipeline(select_columns([4])), X, "among 4 columns"),
    ],
)
def test_unmappable_columns_raise_before_scoring(estimator, table, message):
    with pytest.raises(ValueError, match=message):
        CrossValidation(estimator, table, Y, 2, None, None)
