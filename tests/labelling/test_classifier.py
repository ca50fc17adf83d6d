"""`BayesPointClassifier` under scikit-learn's checks, and with its defaults."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxmc
from tests.labelling.pools import make_blobs


@pytest.mark.filterwarnings("ignore")
def test_classifier_passes_estimator_checks():
    results = check_estimator(jaxmc.BayesPointClassifier("linear"))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.optimised
def test_default_classifier_separates_five_classes():
    rows, y = make_blobs(5)
    assert jaxmc.BayesPointClassifier().fit(rows[:50], y[:50]).score(rows, y) > 0.98
