"""Text, missing values and sparse matrices."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from jaxmc import ActiveLearner
from jaxmc.cli.features import build_features
from jaxmc.labelling.inputs import TableEncoder
from tests.labelling.pools import ROWS, compute_error, label_rows, make_blobs

X, Y = make_blobs()


def make_frame():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "color": generator.choice(["red", "green", "blue"], ROWS),
            "size": np.where(np.arange(ROWS) % 7, generator.normal(size=ROWS), np.nan),
            "kind": generator.choice(["a", "b"], ROWS),
            "comment": [f"row {index}" for index in range(ROWS)],
        }
    )


def test_encoding_equals_that_of_the_commands():
    frame = make_frame()
    columns = {name: frame[name].to_numpy(float if name == "size" else object) for name in frame}
    expected = build_features(columns, np.arange(ROWS), {}).to_matrix()
    with pytest.warns(UserWarning, match="'comment'.*ignored"):
        rows = TableEncoder.fit_transform(frame, "none")[1]
    with pytest.raises(ValueError, match="Vectorize"):
        TableEncoder.fit_transform(frame[["comment"]], "none")
    np.testing.assert_allclose(rows[:, rows.std(axis=0) > 0], expected, rtol=1e-6)


def test_text_pool_is_learned_and_saved(tmp_path):
    frame = make_frame().drop(columns="comment")
    answers = (frame.color == "red").to_numpy()
    learner = label_rows(ActiveLearner(frame), answers, 12)
    assert compute_error(learner, frame, answers) < 0.02
    learner.save(tmp_path / "run.npz")
    new_rows = frame[:3].assign(color=["red", "unknown", None], size=np.nan).iloc[:, ::-1]
    probabilities = ActiveLearner.load(tmp_path / "run.npz").predict_proba(new_rows)
    np.testing.assert_array_equal(probabilities, learner.predict_proba(new_rows))
    with pytest.raises(ValueError, match="'size' holds text"):
        learner.predict(frame.assign(size="large"))


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 3, 9], "Int64"),
        np.array([1, None, "3", 9], object),
        pd.to_datetime([1, None, 3, 9], unit="us"),
    ],
)
def test_missing_value_gets_median_and_indicator(column):
    rows = TableEncoder.fit_transform(pd.DataFrame({"a": column}), "none")[1]
    assert rows.tolist() == [[1, 0], [3, 1], [3, 0], [9, 0]]


def test_wide_sparse_pool_is_learned_and_saved(tmp_path):
    is_topic_word = np.arange(600)[None] // 20 == Y[:, None]
    counts = np.random.default_rng(0).poisson(0.01 + 0.4 * is_topic_word)
    pool = scipy.sparse.csr_matrix(counts)
    learner = label_rows(ActiveLearner(pool), Y, 6)
    assert compute_error(learner, pool, Y) < 0.05
    learner.save(tmp_path / "run.npz")
    predictions = ActiveLearner.load(tmp_path / "run.npz").predict(counts)
    np.testing.assert_array_equal(predictions, learner.predict(pool))
    with pytest.raises(ValueError, match="Expected 600 columns"):
        learner.predict(pool[:, 1:])
