"""`estimate_error` and the probabilities, against errors that are known."""

import numpy as np

from jaxmc import ActiveLearner
from tests.labelling.pools import ROWS, compute_error, label_rows

X, TEST_ROWS = np.split(np.random.default_rng(2).normal(size=(ROWS + 500, 8)), [ROWS])


def test_random_labels_are_not_reported_as_learned():
    estimates, upper_ends = [], []
    for seed in range(3):
        y = np.random.default_rng(seed).random(ROWS) < 0.5
        learner = label_rows(ActiveLearner(X, classes=[False, True]), y, 50)
        estimate, (_, high) = learner.estimate_error(return_interval=True)
        estimates.append(estimate), upper_ends.append(high)
    assert np.mean(estimates) > 0.3 and np.mean(upper_ends) > 0.47


def test_interval_covers_the_error_and_narrows():
    learner, widths = ActiveLearner(X, classes=[False, True]), []
    for count in (15, 35):
        label_rows(learner, X[:, 0] > X[:, 1], count)
        estimate, (low, high) = learner.estimate_error(return_interval=True)
        assert low < compute_error(learner, TEST_ROWS, TEST_ROWS[:, 0] > TEST_ROWS[:, 1]) < high
        assert estimate == learner.estimate_error()
        widths.append(high - low)
    assert widths[1] < 0.7 * widths[0]


def test_probabilities_follow_the_prevalence_of_a_rare_class():
    learner = ActiveLearner(X, classes=[False, True])
    learner.tell(range(60), X[:60, 0] > 1.5)
    assert 0.03 < learner.predict_proba(TEST_ROWS)[:, 1].mean() < 0.15  # the prevalence is 0.067
