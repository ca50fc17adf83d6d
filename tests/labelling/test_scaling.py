"""Column scaling, through `ActiveLearner`."""

import pandas as pd

from jaxmc import ActiveLearner
from tests.labelling.pools import compute_error, label_rows, make_blobs

X, Y = make_blobs()


def test_outlier_does_not_dominate_column_scale():
    rows = X.copy()
    rows[7, 0] = -9999
    assert compute_error(label_rows(ActiveLearner(rows), Y, 6), X, Y) < 0.02


def test_unscaled_columns_keep_precision_and_integer_names():
    frame = pd.DataFrame(X + 1e9)
    assert (
        compute_error(label_rows(ActiveLearner(frame, scale=False), Y, 6), frame[[1, 0]], Y) < 0.02
    )
