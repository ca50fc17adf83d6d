"""Active learning on real tables, with labels from an annotator or a simulator."""

from jaxmc.labelling.classifier import BayesPointClassifier
from jaxmc.labelling.learner import ActiveLearner

__all__ = ["ActiveLearner", "BayesPointClassifier"]
