import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from jaxmc._digest import JaxprInspector, describe_values


def make_long_array(value, index=2500):
    """The repr of this array omits the element that differs."""
    return np.where(np.arange(5000) == index, value, 0).astype(np.float32)


@pytest.mark.parametrize(
    "build",
    [
        make_long_array,
        lambda n: np.arange(6).reshape([(2, 3), (3, 2)][n]),
        lambda n: np.array([[1, "1"][n], None], object),
        lambda n: np.ma.array([1, 2], mask=[0, n]),
        lambda n: scipy.sparse.csr_array(make_long_array(n)[None]),
        lambda n: pd.DataFrame({"a": [1.0]}, index=[n]),
        lambda n: pd.DataFrame({"ab"[n]: [1.0]}),
        lambda n: pd.Series(pd.Categorical(["a"], [["a", "b"], ["b", "a"]][n])),
        lambda n: {"weights": [0.5, slice(0, n)]},
        lambda n: [[[1], 2], [[1, 2]]][n],
        lambda n: functools.partial(np.round, decimals=n),
        lambda n: FunctionTransformer([np.sin, np.cos][n]),
        lambda n: make_pipeline(OneHotEncoder(categories=[make_long_array(n)]), Ridge()),
        lambda n: GridSearchCV(Ridge(), {"alpha": [1]}, cv=KFold(shuffle=True, random_state=n)),
        lambda n: make_scorer(recall_score, pos_label=n),
        lambda n: make_scorer(recall_score, greater_is_better=bool(n)),
    ],
)
def test_description_covers_data_and_scikit_learn_objects(build):
    assert describe_values(build(0)) == describe_values(build(0)) != describe_values(build(1))
    assert describe_values(build(0)).is_complete


class CustomRidge(Ridge):
    pass


@pytest.mark.parametrize(
    "value",
    [
        make_long_array,
        CustomRidge(),
        FrozenEstimator(Ridge().fit([[0], [1]], [0, 1])),
        make_scorer(lambda y, prediction: 0),
        make_pipeline(FunctionTransformer(lambda X: X), Ridge()),
        functools.partial(make_long_array, 1),
        np.array([object()]),
        [].append,
    ],
)
def test_description_of_opaque_code_is_incomplete(value):
    assert not describe_values(value).is_complete


def test_digest_is_equal_across_processes():
    program = (
        "from sklearn.linear_model import Ridge; from jaxmc._digest import describe_values; "
        "print(describe_values(set('abcdefgh'), Ridge()).digest)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.strip() == describe_values(set("abcdefgh"), Ridge()).digest


@given(st.integers(0, 4999), st.booleans())
def test_jaxpr_digest_covers_every_element_of_large_constants(index, is_nested):
    def compute_digest(value):
        data = make_long_array(value, index)
        function = (jax.jit if is_nested else functools.partial)(lambda x: jnp.sum(x * data))
        return JaxprInspector().compute_digest(jax.make_jaxpr(function)(1.0))

    assert compute_digest(0) == compute_digest(0) != compute_digest(1)


@pytest.mark.parametrize(
    ("function", "is_complete"),
    [
        (lambda x: jax.debug.callback(print, x), True),
        (lambda x: jax.pure_callback(np.sin, x, x), False),
        (jax.jit(lambda x: jax.experimental.io_callback(np.sin, x, x)), False),
    ],
)
def test_only_callbacks_with_results_are_opaque(function, is_complete):
    inspector = JaxprInspector()
    inspector.compute_digest(jax.make_jaxpr(function)(1.0))
    assert inspector.has_callback and inspector.is_complete == is_complete
