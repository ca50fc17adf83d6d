"""Host wrappers of the `Kernel` family. They pad to a few shapes, and raise on failure."""

import functools
import hashlib
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from jaxmc._pytree import replace_fields
from jaxmc.active import Labelled
from jaxmc.active.labelled import round_up_capacity
from jaxmc.gp.config import INFERENCE_CONFIG, KERNEL_CONFIG
from jaxmc.gp.custom_kernel import describe_user_kernel
from jaxmc.gp.family import MAX_CLASSES, MAX_SLOTS, Kernel
from jaxmc.gp.kernels import Hyperparameters
from jaxmc.gp.posterior import KernelPosterior
from jaxmc.gp.probit import compute_gaps
from jaxmc.labelling.config import TASK_CONFIG
from jaxmc.status import Status, check

type Task = Literal["auto", "classification", "ordinal", "regression"]
type Purpose = Literal["query", "classes", "probabilities"]
_MIN_SLOTS = 64


class Examples(NamedTuple):
    """Labelled rows, in query order or in random order."""

    instances: np.ndarray  # [rows, dim], scaled
    targets: np.ndarray  # [rows], class indices, or a regression's values
    task: Task  # "auto" is a classification whose classes may be ordered
    class_count: int = 0
    allow_new_classes: bool = False  # pads the classes, so that a new one seldom recompiles
    target_index: int | None = None  # see `Kernel.with_target`


class Model(NamedTuple):
    """A posterior, with predictions in NumPy. Ordered classes are a regression on their indices."""

    family: Kernel
    labelled: Labelled  # in the examples' order
    posterior: KernelPosterior
    class_count: int  # 0 in a regression
    center: float  # of a regression's targets
    scale: float

    @property
    def is_regression(self) -> bool:
        return len(self.family.classes) == 1

    def predict_values(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a regression's means and standard deviations, each `[rows]`."""
        return self._restore_units(*self._predict_in_chunks(instances).T)

    def predict_probabilities(self, instances: np.ndarray) -> np.ndarray:
        """Return `[rows, classes]`. With one known class, a second column is for all others."""
        if self.is_regression:
            return self._integrate_classes(*self.predict_values(instances))
        return self._normalize_classes(self._predict_in_chunks(instances))

    def predict_left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels' targets, and each one's prediction from the other labels.

        The predictions are `[labels, classes]` probabilities, or in a regression `[labels]` means.
        """
        class_indices, values, _ = jax.device_get(self.posterior.observations)
        mask = class_indices >= 0
        if not self.is_regression:
            probabilities = np.asarray(_compute_left_out_probabilities(self.posterior)).T
            return class_indices[mask], self._normalize_classes(probabilities[mask])
        means, variances = jax.device_get(self.posterior.cavities)
        means, stds = self._restore_units(means[0, mask], variances[mask])
        targets = self.center + self.scale * values[mask]
        if self.class_count:
            return np.rint(targets).astype(int), self._integrate_classes(means, stds)
        return targets, means

    def _predict_in_chunks(self, instances: np.ndarray) -> np.ndarray:
        chunk_size, width = 4096 if len(instances) > 4096 else 512, get_width(self.family)
        chunks = [
            np.asarray(_predict_chunk(self.posterior, pad_rows(chunk, chunk_size, width)), float).T
            for chunk in np.split(instances, range(chunk_size, len(instances), chunk_size))
        ]
        outputs = np.vstack(chunks)[: len(instances)]
        if nan_count := np.count_nonzero(np.isnan(outputs).any(axis=1)):
            raise ValueError(
                f"kernel gives NaN or infinity for {nan_count} of {len(outputs)} rows."
            )
        return outputs

    def _restore_units(
        self, means: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stds = np.sqrt(variances) / float(self.posterior.calibration.inverse_temperature)
        return self.center + self.scale * means, self.scale * stds

    def _normalize_classes(self, probabilities: np.ndarray) -> np.ndarray:
        probabilities = probabilities[:, : max(self.class_count, 2)]
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _integrate_classes(self, means: np.ndarray, stds: np.ndarray) -> np.ndarray:
        """Class `c` is the interval `c ± 0.5`. The first and the last class take the tails."""
        edges = np.r_[-np.inf, np.arange(max(self.class_count, 2) - 1) + 0.5, np.inf]
        masses = np.diff(ndtr((edges[None] - means[:, None]) / stds[:, None]), axis=1)
        return self._normalize_classes(masses + TASK_CONFIG.min_probability)


class ModelFitter:
    """Fits a `Kernel` to `Examples`. A result depends on the examples alone, not on the caches."""

    def __init__(self, rows: np.ndarray, kernel: Any, seed: int, **options: Any) -> None:
        """`rows` are unlabelled and scaled, `[rows, dim]`. `options` go to `Kernel`."""
        width = rows.shape[1] if callable(kernel) else _round_up_width(rows.shape[1])
        sample = rows[np.random.default_rng(0).permutation(len(rows))[: KERNEL_CONFIG.sample_size]]
        self.family = Kernel(pad_rows(sample, len(sample), width), kernel, **options)
        self._seed = seed
        self._examples: Examples | None = None
        self._digest = ""  # of a user's kernel
        self._cached_models: dict[Purpose, Model] = {}
        self._cached_parameters: dict[bool, tuple[Any, Hyperparameters]] = {}

    def fit_model(self, examples: Examples, purpose: Purpose) -> Model:
        """Return the model. It is cached until `examples` or the data of a user's kernel change.

        A query's model has a smaller basis. Calibration is skipped where it changes no result.
        """
        digest, is_complete = describe_user_kernel(self.family.covariance)
        if not is_complete:  # an opaque callback
            self._cached_parameters = {}
        if not (is_complete and examples is self._examples and digest == self._digest):
            self._examples, self._digest, self._cached_models = examples, digest, {}
        models = self._cached_models
        if "query" not in models:
            models["query"] = self._select_model(examples)
        if purpose != "query" and "classes" not in models:
            model = models["query"]
            if model.labelled.slots > TASK_CONFIG.query_basis_size:
                model = self._fit_posterior(
                    examples, INFERENCE_CONFIG.max_basis_size, model.is_regression
                )
            models["classes"] = model
        if purpose == "classes" and models[purpose].is_regression:
            purpose = "probabilities"
        if purpose not in models:
            model = models["classes"]
            calibration = model.family.fit_calibration(model.labelled)
            models[purpose] = model._replace(
                posterior=replace_fields(model.posterior, calibration=calibration)
            )
        return models[purpose]

    def _select_model(self, examples: Examples) -> Model:
        """With `task="auto"`, order the classes if that predicts left-out labels better."""
        fit_posterior = functools.partial(
            self._fit_posterior, examples, TASK_CONFIG.query_basis_size
        )
        model = fit_posterior(is_regression=examples.task in ("ordinal", "regression"))
        if examples.task != "auto" or self.family.is_noise_free or not _confuses_neighbors(model):
            return model
        return max(model, fit_posterior(is_regression=True), key=_score_left_out)

    def _fit_posterior(self, examples: Examples, basis_size: int, is_regression: bool) -> Model:
        label_count, width = len(examples.targets), get_width(self.family)
        slot_count = round_up_capacity(max(label_count, _MIN_SLOTS))
        family = (
            self.family.as_regression()
            if is_regression
            else self._allow_classes(examples, slot_count)
        )

        def build_labelled(count: int) -> Labelled:
            targets = examples.targets[:count]
            if is_regression:
                center, scale = _compute_moments(targets)
                labels = np.asarray((targets - center) / scale, np.float32)
                labels[np.abs(labels) < 1e-20] = 1e-20  # 0 would mean unlabelled
            else:
                labels = np.array(family.classes)[targets]
            return pad_labelled(examples.instances[:count], labels, slot_count, width)

        count = _count_selecting_labels(label_count)
        content = examples.instances[:count].tobytes() + examples.targets[:count].tobytes()
        cache_key = hashlib.sha256(content).digest(), self._digest, slot_count, examples[3:]
        if self._cached_parameters.get(is_regression, [None])[0] != cache_key:
            parameters = family.select_hyperparameters(build_labelled(count))
            self._cached_parameters[is_regression] = cache_key, parameters
        key, parameters = (
            jax.random.key(np.uint32(self._seed)),
            self._cached_parameters[is_regression][1],
        )
        labelled = build_labelled(label_count)
        posterior = family.fit_posterior(key, labelled, parameters, basis_size)
        # Contradictory labels give EMPTY or TOO_THIN, depending on rounding.
        is_empty = family.is_noise_free and int(posterior.status) == Status.TOO_THIN
        check(Status.EMPTY if is_empty else posterior.status)
        # The user's function replaces its snapshot, which cannot be pickled.
        posterior = replace_fields(posterior, covariance=family.covariance)
        return Model(
            family, labelled, posterior, examples.class_count, *_compute_moments(examples.targets)
        )

    def _allow_classes(self, examples: Examples, slot_count: int) -> Kernel:
        capacity = class_count = max(examples.class_count, 2)
        if examples.allow_new_classes:
            # With few labels, padding is cheap, and most classes first appear then.
            minimum = 10 if slot_count == _MIN_SLOTS and not self.family.is_noise_free else 2
            capacities = 2, 4, 10, 32, MAX_CLASSES
            capacity = min(size for size in capacities if size >= max(class_count, minimum))
        family = self.family.allow(class_count, capacity)
        return (
            family if examples.target_index is None else family.with_target(examples.target_index)
        )


def check_size_limits(label_count: int, class_count: int) -> None:
    """Raise a `ValueError` if the model cannot fit this many labels or classes."""
    if label_count > MAX_SLOTS:
        raise ValueError(f"There can be at most {MAX_SLOTS:,} labels; got {label_count:,}.")
    if class_count > MAX_CLASSES:
        raise ValueError(
            f"There can be at most {MAX_CLASSES} classes; got {class_count:,}. For measurements, "
            "give ActiveLearner task='regression'."
        )


def restrict_to_known_classes(probabilities: np.ndarray, class_count: int) -> np.ndarray:
    """With one known class the model still has two, but only the known one can be predicted."""
    return np.ones((len(probabilities), 1)) if class_count == 1 else probabilities


def get_width(family: Kernel) -> int:
    """Return the number of columns of the family's instances."""
    return len(family.prior.medians) - len(Hyperparameters._fields) + 1


def pad_rows(rows: np.ndarray, count: int, width: int) -> np.ndarray:
    """Repeat `rows` up to `count`, and append columns of zeros up to `width`.

    Rows of zeros would not do: the cosine kernel is undefined on them.
    """
    rows = np.resize(rows if len(rows) else np.ones(1, rows.dtype), (count, rows.shape[1]))
    return rows if width == rows.shape[1] else np.pad(rows, [(0, 0), (0, width - rows.shape[1])])


def pad_labelled(
    instances: np.ndarray, labels: np.ndarray, slot_count: int, width: int
) -> Labelled:
    labels = np.pad(labels, (0, slot_count - len(labels)))
    return Labelled(pad_rows(instances, slot_count, width), labels, mask=labels != 0)


def _round_up_width(column_count: int) -> int:
    """Built-in kernels ignore constant columns, so similar tables can share a compilation."""
    return next(
        (size for size in (8, 32, 64) if size >= column_count), -(-column_count // 128) * 128
    )


def _count_selecting_labels(label_count: int) -> int:
    """Return how many of the first labels select the hyperparameters.

    Above 64 the count is rounded down, by under 1/16, so that most queries reuse the selection.
    """
    if label_count <= _MIN_SLOTS:
        return label_count
    return label_count - label_count % 2 ** (label_count.bit_length() - 5)


def _compute_moments(targets: np.ndarray) -> tuple[float, float]:
    return (float(targets.mean()), float(targets.std()) or 1.0) if len(targets) else (0.0, 1.0)


def _confuses_neighbors(model: Model) -> bool:
    """Whether left-out labels are mistaken for classes of nearby indices more than by chance."""
    if model.class_count < TASK_CONFIG.min_ordered_classes:
        return False
    targets, means = jax.device_get(
        (model.posterior.observations.class_indices, model.posterior.cavities.means)
    )
    # The only label of a class cannot be predicted.
    is_repeated = (targets >= 0) & (np.bincount(targets + 1)[targets + 1] > 1)
    distances = np.abs(means[: model.class_count].argmax(axis=0) - targets)[is_repeated]
    if np.count_nonzero(distances) < TASK_CONFIG.min_confusions:
        return False
    chance = (model.class_count + 1) / 3  # the mean distance between two different indices
    return bool(distances[distances > 0].mean() < TASK_CONFIG.max_relative_distance * chance)


def _score_left_out(model: Model) -> float:
    targets, probabilities = model.predict_left_out()
    return float(np.log(probabilities[np.arange(len(targets)), targets]).sum())


@jax.jit
def _predict_chunk(posterior: KernelPosterior, rows: jax.Array) -> jax.Array:
    """Return `[classes, rows]` probabilities, or a regression's means and noisy variances."""
    rows = jnp.asarray(rows, float)
    if not posterior.observations.is_regression:
        return posterior.chances(rows)
    means, variances = posterior.compute_moments(rows)
    return jnp.vstack([means, variances + posterior.parameters.noise])


@jax.jit
def _compute_left_out_probabilities(posterior: KernelPosterior) -> jax.Array:
    gaps = compute_gaps(*posterior.cavities, posterior.observations.class_mask)
    return posterior.calibration.compute_probabilities(gaps)
