import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.selection.feature_groups import build_feature_groups
from tests.selection.estimators import make_index_table, make_recording_spy, make_selector

MODES = ["generalise", "maximise", "plain"]


@pytest.mark.usefixtures("small_forests")
@pytest.mark.parametrize("mode", ["generalise", "plain"])
def test_candidates_respect_size_limits_on_wide_table(mode):
    spy, fits = make_recording_spy(score_columns=sum)
    fitted = make_selector(spy, mode, min_features=3, max_features=5).fit(*make_index_table(2000))
    assert {len(columns) for columns in fits} == {3, 4, 5}
    assert fitted.best_score_ == fitted.get_support(indices=True).sum()


@pytest.mark.usefixtures("small_forests")
@pytest.mark.parametrize("mode", MODES)
def test_candidates_include_forced_columns_and_whole_groups(mode):
    spy, fits = make_recording_spy(
        score_columns=lambda columns: len({2, 3, 9} & set(columns)) - len(columns) / 9
    )
    groups = [[0, 11], [2, 3, 4], [5, 6]]
    limits = {"min_features": 4, "max_features": 7}
    fitted = make_selector(spy, mode, keep=[1, 11], column_groups=groups, **limits).fit(
        *make_index_table()
    )
    for columns in map(set, fits):
        assert {0, 1, 11} <= columns and 4 <= len(columns) <= 7
        assert all(columns >= set(group) or columns.isdisjoint(group) for group in groups)
    assert fitted.get_support()[[2, 3, 4]].all()


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 9), st.integers(0, 2))
def test_size_limits_raise_exactly_when_infeasible(widths, min_size, slack):
    groups = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    totals = {np.dot(widths, kept) for kept in itertools.product([0, 1], repeat=len(widths))}
    arguments = np.zeros((1, sum(widths))), min_size, min_size + slack, None, groups
    if totals & set(range(min_size, min_size + slack + 1)):
        assert build_feature_groups(*arguments).widths.max() <= min_size + slack
    else:
        with pytest.raises(ValueError, match="min_features"):
            build_feature_groups(*arguments)
