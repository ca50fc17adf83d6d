"""Regression, ordered classes, rare positives, outside examples and other strategies."""

import numpy as np
import pytest

import jaxmc
from jaxmc import ActiveLearner
from tests.labelling.pools import ROWS, compute_error, label_rows, make_blobs

X, TEST_ROWS = np.split(np.random.default_rng(1).normal(size=(ROWS + 500, 3)), [ROWS])


def evaluate_curve(rows):
    return 100 + 10 * (rows[:, 0] + np.sin(rows[:, 1]))


def test_measurements_are_regressed_with_calibrated_deviations(tmp_path):
    noises = 2 * np.random.default_rng(0).normal(size=ROWS + 500)
    y, test_y = evaluate_curve(X) + noises[:ROWS], evaluate_curve(TEST_ROWS) + noises[ROWS:]
    learner = label_rows(ActiveLearner(X), y, 40)
    means, stds = learner.predict(TEST_ROWS, return_std=True)
    error = np.sqrt(np.mean((means - test_y) ** 2))
    assert error < 3.2 and 0.8 < np.mean(np.abs(means - test_y) < 1.645 * stds) < 0.98
    _, (low, high) = learner.estimate_error(return_interval=True)
    assert low < error < high < 3 * low
    with pytest.raises(ValueError, match="no class probabilities"):
        learner.predict_proba(X)
    learner.tell(range(150), y[:150])  # more values than there can be classes
    for _ in range(2):
        learner.save(tmp_path / "run.npz")
    assert len(ActiveLearner.load(tmp_path / "run.npz").labels) >= 150


def test_ordered_classes_are_detected():
    edges = np.quantile(evaluate_curve(X), np.arange(1, 8) / 8)
    y, test_y = (np.digitize(evaluate_curve(rows), edges) for rows in (X, TEST_ROWS))
    errors = {}
    for task in ("auto", "ordinal", "classification"):
        learner = ActiveLearner(X, task=task)
        learner.tell(range(50), y[:50])
        errors[task] = compute_error(learner, TEST_ROWS, test_y)
    assert errors["auto"] == errors["ordinal"] < 0.7 * errors["classification"]


def test_target_label_finds_more_positives():
    y = np.where(np.linalg.norm(X - [1, 0, 0], axis=1) < 0.95, "rare", "common")
    counts = [
        np.sum(label_rows(ActiveLearner(X, 35, target_label=target), y, 35).labels == "rare")
        for target in ("rare", None)
    ]
    assert counts[0] >= 0.7 * np.sum(y == "rare") and counts[0] > counts[1]


def test_outside_examples_are_learned_saved_and_undone(tmp_path):
    learner = ActiveLearner(X)
    learner.tell(5, X[5, 0] > 0)
    learner.add_examples(TEST_ROWS[:40], TEST_ROWS[:40, 0] > 0)
    assert compute_error(learner, X, X[:, 0] > 0) < 0.1
    assert (learner.labelled.tolist(), len(learner.labels)) == ([5], 1)
    learner.save(tmp_path / "run.npz")
    loaded = ActiveLearner.load(tmp_path / "run.npz")
    np.testing.assert_array_equal(loaded.ask(3), learner.ask(3))
    assert len(loaded.undo()) == 0 and len(loaded.classes_) == 1


def test_strategy_chooses_the_queries_and_must_be_passed_to_load(tmp_path):
    learner = ActiveLearner(X, strategy=jaxmc.MarginSampling())
    learner.tell(range(20), X[:20, 0] > 0)
    asked, margins = learner.ask(3), np.abs(learner.predict_proba(X)[:, 0] - 0.5)
    assert len(set(asked)) == 3 and margins[asked].max() < np.quantile(margins[20:], 0.05)
    learner.save(tmp_path / "run.npz")
    with pytest.raises(ValueError, match="strategy MarginSampling"):
        ActiveLearner.load(tmp_path / "run.npz")
    loaded = ActiveLearner.load(tmp_path / "run.npz", strategy=jaxmc.MarginSampling())
    np.testing.assert_array_equal(loaded.ask(3), asked)


def test_tree_search_learns_until_the_pool_is_exhausted():
    rows, y = make_blobs(3)
    learner = label_rows(ActiveLearner(rows, classes=[0, 1, 2], walks=16), y, 6)
    assert compute_error(learner, rows, y) < 0.02
    assert sorted(learner.ask(4, among=[*learner.labelled, 198, 199])) == [198, 199]
