"""The Bayes point machine as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxmc.labelling import model
from jaxmc.labelling.scaling import ColumnScaler, get_scaling_mode


class BayesPointClassifier(ClassifierMixin, BaseEstimator):
    """Classify by the kernel Bayes point: the posterior mean of the scores.

    Args:
        kernel: `"auto"`, `"linear"`, `"rbf"` or a JAX function, as for `Kernel`.
        noise: The standard deviation of the scores' noise. `None` infers it.
        scale: Whether to standardise the columns.
        random_state: Seeds the order of the rows, and the billiard that `noise=0` uses.

    Attributes:
        classes_: The sorted labels.
        noise_: The noise that `fit` used.
    """

    def __init__(
        self,
        kernel: Any = "auto",
        noise: float | None = None,
        scale: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `[rows, dim]` instances `X` and their `[rows]` labels `y`."""
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        classes, class_indices = np.unique(y, return_inverse=True)
        model.check_size_limits(len(y), len(classes))
        scaler, instances = ColumnScaler.fit_transform(X, get_scaling_mode(self.scale, self.kernel))
        generator = check_random_state(self.random_state)
        seed, order = generator.randint(2**31 - 1), generator.permutation(len(y))
        fitter = model.ModelFitter(instances, self.kernel, seed, noise=self.noise)
        examples = model.Examples(
            instances[order], class_indices[order], "auto", len(classes), allow_new_classes=True
        )
        self.noise_ = float(fitter.fit_model(examples, "classes").posterior.parameters.noise) ** 0.5
        self.classes_, self._scaler = classes, scaler
        self._fitter, self._examples = fitter, examples
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`, `[rows, classes]`."""
        check_is_fitted(self)
        instances = self._scaler.transform(validate_data(self, X, reset=False))
        probabilities = self._fitter.fit_model(
            self._examples, "probabilities"
        ).predict_probabilities(instances)
        return model.restrict_to_known_classes(probabilities, len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row of `X`, `[rows]`."""
        best_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best_indices]
