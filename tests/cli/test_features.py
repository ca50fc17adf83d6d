import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer

from jaxmc.cli.features import build_features


def test_text_gets_indicators_and_constant_is_excluded():
    columns = {"a": np.array(["x", "y", "y", ""], object), "b": np.ones(4), "c": np.full(4, np.nan)}
    features = build_features(columns, np.arange(4), {})
    assert features.to_matrix().tolist() == [[0, 1, 0], [1, 0, 0], [1, 0, 0], [0, 0, 1]]
    assert features.excluded == dict.fromkeys("bc", "empty or constant")


@given(st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=30), st.integers(5, 30))
def test_missing_values_are_encoded_as_by_simple_imputer(values, missing_count):
    column = np.random.default_rng(0).permutation(values + [np.nan] * missing_count)
    features = build_features({"a": column}, np.arange(len(column)), {"a": True})
    expected = SimpleImputer(strategy="median", add_indicator=True).fit_transform(column[:, None])
    np.testing.assert_allclose(features.to_matrix(), expected)
    assert features.missing_counts == {"a": missing_count}


def test_rare_missing_value_gets_median_only():
    features = build_features({"a": np.append(np.arange(21) / 2, np.nan)}, np.arange(22), {})
    assert features.to_matrix()[-2:].tolist() == [[10], [5]]
