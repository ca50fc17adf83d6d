"""`ActiveLearner` through its public methods."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jaxmc
from jaxmc import ActiveLearner
from tests.labelling.pools import ROWS, compute_error, label_rows, make_blobs

X, Y = make_blobs()
GAUSSIAN_POOL, TEST_ROWS = np.split(np.random.default_rng(1).normal(size=(ROWS + 500, 2)), [ROWS])
BinaryLearner = functools.partial(ActiveLearner, classes=[False, True])


@pytest.mark.parametrize("names", [["dog", "cat"], [True, False], [9, 2, 4], [0.5, -1.5]])
def test_label_types_with_indexed_dataframe(names):
    rows, y = make_blobs(len(names))
    index = np.arange(ROWS)[::-1] + 1000
    frame = pd.DataFrame(rows * [1, 1e-3] + [1e8, 0], index, columns=["far", "small"])
    answers = pd.Series(np.array(names)[y], index)
    learner = label_rows(ActiveLearner(frame), answers.iloc, 8)
    assert learner.classes_.tolist() == sorted(names)
    np.testing.assert_array_equal(learner.labels, answers.iloc[learner.labelled])
    predicted = learner.predict(frame.assign(note="text")[["small", "note", "far"]])
    assert predicted.dtype == np.array(names).dtype and np.mean(predicted != answers) < 0.02


def test_prediction_with_fewer_than_two_observed_classes():
    declared, undeclared = ActiveLearner(X, classes=["b", "a"]), ActiveLearner(X)
    np.testing.assert_allclose(declared.predict_proba(X), 0.5, atol=1e-3)
    with pytest.raises(ValueError, match="No class is known"):
        undeclared.predict(X)
    for learner in (declared, undeclared):
        learner.tell(0, "b")
        assert Y[learner.ask()] == 1
    assert compute_error(declared, X, np.array(["b", "a"])[Y]) < 0.05
    assert set(undeclared.predict(X)) == {"b"} and undeclared.estimate_error() > 0.3


@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_first_batch_avoids_near_duplicates(kernel):
    rows = np.repeat(GAUSSIAN_POOL[:40], 5, axis=0) + 1e-4 * GAUSSIAN_POOL
    assert len(set(BinaryLearner(rows, kernel=kernel).ask(20) // 5)) == 20


def test_duplicates_of_skipped_row_are_not_queried():
    learner = ActiveLearner(np.repeat(GAUSSIAN_POOL[:40], 5, axis=0))
    learner.skip(first := learner.ask())
    assert learner.ask() // 5 != first // 5


def test_duplicates_of_labeled_row_are_queried_last():
    rows = np.maximum(np.arange(ROWS) - 190, 0)
    learner = label_rows(ActiveLearner(X[rows]), Y[rows], 10)
    assert sorted(rows[learner.labelled]) == list(range(10))
    assert len(learner.ask(3)) == 3


def test_kernel_and_noise_are_inferred_from_labels():
    def label_by_line(rows):
        return rows @ [1, 2] > 1

    def label_by_circle(rows):
        return np.linalg.norm(rows, axis=1) > 1.1

    for truth, max_error in ((label_by_line, 0.02), (label_by_circle, 0.07)):
        learner = label_rows(BinaryLearner(GAUSSIAN_POOL), truth(GAUSSIAN_POOL), 40)
        assert compute_error(learner, TEST_ROWS, truth(TEST_ROWS)) < max_error
        assert learner.estimate_error() == pytest.approx(
            compute_error(learner, TEST_ROWS, truth(TEST_ROWS)), abs=0.04
        )

    clean, noisy = (BinaryLearner(GAUSSIAN_POOL) for _ in range(2))
    clean.tell(range(64), label_by_line(GAUSSIAN_POOL[:64]))
    noisy.tell(range(64), label_by_line(GAUSSIAN_POOL[:64] + TEST_ROWS[:64]))
    assert (
        noisy._fit_model().posterior.parameters.noise
        > 3 * clean._fit_model().posterior.parameters.noise
    )


def test_flipped_and_contradictory_labels_do_not_stop_learning():
    rows, answers = np.vstack([X[:-2], X[:2]]), np.where(np.arange(ROWS) % 20 > 17, 1 - Y, Y)
    learner = ActiveLearner(rows, classes=[0, 1])
    learner.tell([0, 1, ROWS - 2, ROWS - 1], answers[[0, 1, -2, -1]])
    assert compute_error(label_rows(learner, answers, 40), X, Y) < 0.05


def test_log_loss_is_below_logistic_regression():
    y, test_y = (rows[:, 0] > 0.3 for rows in (GAUSSIAN_POOL, TEST_ROWS))
    learner = label_rows(BinaryLearner(GAUSSIAN_POOL), y, 25)
    peer = LogisticRegression().fit(GAUSSIAN_POOL[learner.labelled], learner.labels)
    loss, peer_loss = (
        log_loss(test_y, model.predict_proba(TEST_ROWS)) for model in (learner, peer)
    )
    assert loss < peer_loss


def test_noise_free_contradiction_raises_until_undone():
    learner = ActiveLearner(np.vstack([X[:-1], X[0]]), classes=[0, 1], noise=0)
    learner.tell([0, 1], [0, 1])
    learner.tell(ROWS - 1, 1)
    with pytest.raises(ValueError, match=r"version space is empty.*noise="):
        learner.predict(X)
    learner.undo()
    assert compute_error(learner, X, Y) < 0.05


def test_undo_restores_query_and_ask_has_no_side_effect():
    learner = label_rows(ActiveLearner(X), Y, 3)
    asked, probabilities = learner.ask(2), learner.predict_proba(X)
    learner.skip(asked)
    assert not set(learner.ask(50)) & set(asked)
    learner.tell(first := learner.labelled[0], 1 - Y[first])
    assert learner.predict_proba(X)[first, Y[first]] < probabilities[first, Y[first]]
    assert learner.undo() == first and (learner.undo() == asked).all()
    np.testing.assert_array_equal(learner.ask(2), asked)
    np.testing.assert_array_equal(learner.predict_proba(X), probabilities)


def test_ask_continues_until_pool_is_exhausted():
    learner = label_rows(ActiveLearner(X, budget=2), Y, 4)
    assert sorted(learner.ask(5, among=[*learner.labelled, 198, 199])) == [198, 199]
    rest = learner.ask(1000)
    assert sorted([*rest, *learner.labelled]) == list(range(ROWS))
    learner.skip(rest)
    with pytest.raises(ValueError, match="No unlabelled row"):
        learner.ask()


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda learner: learner.tell([1, 2], [0]), ValueError, "1 labels for 2"),
        (lambda learner: learner.tell([1, ROWS], [0, 1]), IndexError, "0 to 199; got 200"),
        (lambda learner: learner.tell(-1, 0), IndexError, "got -1"),
        (lambda learner: learner.tell(Y == 1, Y), TypeError, "positions in the pool"),
        (lambda learner: learner.tell([1, 2], [0, np.nan]), ValueError, "use skip"),
        (lambda learner: learner.tell([1, 2], [0, 7]), ValueError, "7 is not among"),
        (lambda learner: learner.skip(0), ValueError, "has a label"),
        (lambda learner: learner.ask(0), ValueError, "n must be at least 1"),
        (lambda learner: learner.predict(X[:, :1]), ValueError, "Expected 2 columns"),
        (lambda _: ActiveLearner(X).tell([0, 1], [1, "1"]), ValueError, "mix text and numbers"),
        (lambda _: ActiveLearner(X).tell(range(ROWS), range(ROWS)), ValueError, "'regression'"),
        (lambda _: ActiveLearner(X).tell([0, 1], ["a", " "]), ValueError, "empty text"),
        (lambda learner: learner.tell([1, 2], [[0, 1], [1, 1]]), ValueError, "Multi-label"),
        (lambda learner: learner.tell([1, 2], [[0, 1], [1]]), ValueError, "Multi-label"),
        (lambda learner: learner.add_examples(X[:2], [0]), ValueError, "1 labels for 2"),
        (lambda learner: learner.predict(X, return_std=True), ValueError, "needs task="),
        (lambda _: ActiveLearner(X, task="rank"), ValueError, "task must be"),
        (lambda _: ActiveLearner(X, task="regression").tell(0, "a"), ValueError, "be numbers"),
        (lambda _: ActiveLearner(X, task="regression").predict(X), ValueError, "two labels"),
        (lambda _: ActiveLearner(X, 9, [0, 1], target_label=2), ValueError, "not among"),
        (lambda _: ActiveLearner(X, target_label=1).tell(0, "1"), ValueError, "mix text"),
        (lambda _: ActiveLearner(X, strategy=jaxmc.BAAL), TypeError, "must be an instance"),
        (lambda _: ActiveLearner(X, walks=9, strategy=jaxmc.BAAL()), ValueError, "not both"),
        (lambda _: ActiveLearner(X).undo(), ValueError, "nothing to undo"),
        (lambda _: ActiveLearner(X, classes=[1, 1]), ValueError, "once each"),
        (lambda _: ActiveLearner(X[:0]), ValueError, "needs a row"),
        (lambda _: ActiveLearner(pd.DataFrame({"a": [1, np.inf]})), ValueError, "'a' hold NaN"),
        (lambda learner: learner.predict([[1, np.nan]]), ValueError, "1 hold NaN"),
    ],
)
def test_invalid_call_raises_and_keeps_labels(call, error_type, message):
    learner = ActiveLearner(X, classes=[0, 1])
    learner.tell(0, 0)
    with pytest.raises(error_type, match=message):
        call(learner)
    assert learner.labelled.tolist() == [0]


@pytest.mark.optimised
def test_default_learner_separates_three_classes():
    rows, y = make_blobs(3)
    assert compute_error(label_rows(ActiveLearner(rows), y, 10), rows, y) < 0.02
