"""`Kernel`: a hypothesis family with nonlinear boundaries, many classes and label noise."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields, static_field
from jaxmc._validation import (
    as_count,
    as_instances,
    as_non_negative,
    is_non_negative,
    is_traced,
    may_be_positive,
)
from jaxmc.active.labelled import Labelled, round_up_capacity
from jaxmc.gp.acquisition import Objective
from jaxmc.gp.calibration import Calibration
from jaxmc.gp.config import CALIBRATION_CONFIG, INFERENCE_CONFIG, KERNEL_CONFIG, PRIORS
from jaxmc.gp.custom_kernel import CustomCovariance
from jaxmc.gp.hyperparameters import Hyperprior, maximize_evidence
from jaxmc.gp.kernels import Covariance, Hyperparameters, fit_builtin_covariance
from jaxmc.gp.posterior import KernelPosterior
from jaxmc.gp.propagation import Cavities, Design, Observations, predict_in_order, run_propagation
from jaxmc.gp.sampling import sample_by_billiard
from jaxmc.status import Status, get_first_failure

MAX_CLASSES = 100
MAX_SLOTS = 4096
_COMPONENTS_BY_KERNEL = {
    "auto": ("linear", "quadratic", "rbf", "diffusion"),
    "linear": ("linear",),
    "rbf": ("rbf",),
}


@pytree_dataclass
class Kernel:
    """Multinomial probit: a label is `argmax_c(f_c(x) + noise * e_c)`, with Gaussian processes `f`.

    Each `e_c` is standard normal. The kernel, each column's relevance and the noise are selected by
    marginal likelihood.

    Args:
        X: Unlabelled instances, such as the pool, `[rows, dim]`. They centre and scale the kernel,
            and define its diffusion map.
        kernel: `"linear"` with an intercept, `"rbf"`, `"auto"` for both with squares and a
            diffusion map, or a JAX function `kernel(A, B)` that returns `[len(A), len(B)]`.
        classes: The number of classes. Two are labelled -1 and +1, and more are labelled from 1.
        noise: The noise's standard deviation, where scores have a variance of about 1. `None`
            infers it.
        prior: What to expect of the labels. `"pool"` is for real tables, `"simulator"` for inputs
            with no clusters and little noise, and `"search"` for a rare class.
        inference: The posterior's moments come from `"ep"`, expectation propagation, or from the
            `"billiard"`, which `noise=0` always uses.
    """

    covariance: Covariance
    prior: Hyperprior
    objective: Objective
    noise: ArrayLike | None  # []
    class_mask: jax.Array  # [classes], False for the padding that `allow` adds
    classes: tuple[int, ...] = static_field()
    is_noise_free: bool = static_field()
    inference: str = static_field()
    has_staged_calibration: ArrayLike  # []

    def __init__(
        self,
        X: Any,
        kernel: Any = "auto",
        classes: int = 2,
        noise: ArrayLike | None = None,
        *,
        prior: str = "pool",
        inference: str = "ep",
    ) -> None:
        if not (callable(kernel) or (isinstance(kernel, str) and kernel in _COMPONENTS_BY_KERNEL)):
            raise ValueError(
                f"kernel must be 'auto', 'linear', 'rbf' or a function; got {kernel!r}"
            )
        if not (isinstance(prior, str) and prior in PRIORS):
            raise ValueError(f"prior must be one of {list(PRIORS)}; got {prior!r}")
        if inference not in ("ep", "billiard"):
            raise ValueError(f"inference must be 'ep' or 'billiard'; got {inference!r}")
        noise = None if noise is None else as_non_negative("noise", noise)
        is_noise_free = noise is not None and not may_be_positive(noise)
        config, (sample, row_mask) = PRIORS[prior], _sample_padded_rows(X)
        covariance: Covariance
        if callable(kernel):
            covariance = CustomCovariance.from_function(kernel, sample, row_mask)
        else:
            # Compressing the columns would bend a hyperplane.
            is_compressed = kernel != "linear" and prior != "simulator"
            has_diffusion = kernel == "auto" and prior != "simulator"
            covariance = fit_builtin_covariance(sample, row_mask, is_compressed, has_diffusion)
        components = _COMPONENTS_BY_KERNEL["rbf" if callable(kernel) else kernel]
        rows = sample if is_traced(sample) else np.asarray(sample)
        column_count = (rows != rows[:1]).any(axis=0).sum()
        init_fields(
            self,
            covariance=covariance,
            prior=Hyperprior.from_config(config, components, sample.shape[1], column_count),
            objective=Objective.from_config(config),
            noise=noise,
            has_staged_calibration=config.has_staged_calibration,
            is_noise_free=is_noise_free,
            inference="billiard" if is_noise_free else inference,
            **_build_class_fields(classes, classes),
        )

    def allow(self, classes: int, room: int) -> "Kernel":
        """Return a copy with `classes` classes, in arrays padded to `room` classes.

        Copies with equal `room` share their compiled code.
        """
        return replace_fields(self, **_build_class_fields(classes, room))

    def as_regression(self) -> "Kernel":
        """Return a copy whose labels are `f(x) + noise * e`, of variance about 1, and never 0."""
        class_mask = jnp.asarray(np.ones(1, bool))
        return replace_fields(self, classes=(1,), class_mask=class_mask, inference="ep")

    def with_target(self, class_index: int) -> "Kernel":
        """Return a copy whose look-ahead finds instances of `classes[class_index]`.

        With an index of -1, for a class that is not yet known, it covers the space.
        """
        target_index = jnp.asarray(np.int32(class_index))
        return replace_fields(self, objective=self.objective._replace(target_index=target_index))

    def status(self, labelled: Labelled) -> jax.Array:
        is_finite = jnp.isfinite(labelled.instances).all(where=labelled.mask[:, None])
        is_valid_noise = is_non_negative(0.0 if self.noise is None else self.noise)
        return get_first_failure(
            ((labelled.mask & ~self._build_observations(labelled).mask).any(), Status.BAD_LABEL),
            (~is_finite | ~is_valid_noise, Status.NOT_FINITE),
        )

    def posterior(self, key: jax.Array, labelled: Labelled, draws: int = 0) -> KernelPosterior:
        """Return the posterior given `labelled`, with `predict` and `chances`. Ignores `draws`."""
        as_count(
            "labelled.slots, with a Kernel family,", labelled.slots, minimum=0, maximum=MAX_SLOTS
        )
        labelled = labelled if labelled.slots else labelled.padded(1)
        posterior = self.fit_posterior(key, labelled, self.select_hyperparameters(labelled))
        return replace_fields(posterior, calibration=self.fit_calibration(labelled))

    def fit_calibration(self, labelled: Labelled) -> Calibration:
        """Calibrate on each label's prediction from earlier slots, whose order is the queries'.

        A label must not select the hyperparameters that predict it, so they are selected in stages.
        """
        shape = len(self.classes), labelled.slots
        predictions = Cavities(
            jnp.asarray(np.zeros(shape), float), jnp.asarray(np.ones(shape[1]), float)
        )
        for stage in range(CALIBRATION_CONFIG.stage_count):
            earlier = _keep_stages(labelled, stage, self.has_staged_calibration)
            parameters = self.select_hyperparameters(earlier)
            observations, predictions = self._predict_stage(
                labelled, parameters, stage, predictions
            )
        return Calibration.from_predictions(predictions, observations)

    @jax.jit
    def select_hyperparameters(self, labelled: Labelled) -> Hyperparameters:
        """Return the most probable hyperparameters, given up to 512 of the labels."""
        labelled = _move_basis_first(labelled)[0]
        basis = jax.tree.map(lambda leaf: leaf[: INFERENCE_CONFIG.max_evidence_labels], labelled)
        prior = self.prior if self.noise is None else self.prior.fix_noise(jnp.square(self.noise))
        embedded = self.covariance.embed_rows(basis.instances)
        return maximize_evidence(self.covariance, prior, embedded, self._build_observations(basis))

    @jax.jit(static_argnames="basis_size")
    def fit_posterior(
        self,
        key: jax.Array,
        labelled: Labelled,
        parameters: Hyperparameters,
        basis_size: int = INFERENCE_CONFIG.max_basis_size,
    ) -> KernelPosterior:
        """Return the posterior given `labelled` and fixed hyperparameters, uncalibrated.

        Every label counts, but the scores lie in the span of `basis_size` of them.
        """
        labelled = _move_basis_first(labelled)[0]
        observations, basis_slots = self._build_observations(labelled), slice(basis_size)
        if self.inference == "billiard":
            basis_slots = slice(None)
        basis, gram, variances = self._compute_gram(labelled, parameters, basis_slots)
        design = Design.from_gram(gram[:, :basis_size], variances, parameters.noise)
        moments, cavities = run_propagation(design, observations)
        is_symmetric = jnp.abs(gram[basis_slots] - gram[basis_slots].T) <= 0.01 * (1 + gram.max())
        is_valid_kernel = is_symmetric.all() & jnp.isfinite(moments.means).all()
        status = get_first_failure(self.status(labelled), (~is_valid_kernel, Status.BAD_KERNEL))
        if self.inference == "billiard":
            noise = None if self.is_noise_free else parameters.noise
            draws = sample_by_billiard(key, gram, noise, observations)
            moments = draws.compute_moments(self.class_mask)
            status = get_first_failure(status, draws.status)
        return KernelPosterior(
            covariance=self.covariance,
            parameters=parameters,
            objective=self.objective,
            labelled=labelled,
            observations=observations,
            basis=basis,
            moments=moments,
            cavities=cavities,
            calibration=Calibration.create_identity(len(self.classes)),
            classes=jnp.array(self.classes, float),
            status=status,
            is_noise_free=self.is_noise_free,
        )

    @jax.jit
    def _predict_stage(
        self, labelled: Labelled, parameters: Hyperparameters, stage: jax.Array, earlier: Cavities
    ) -> tuple[Observations, Cavities]:
        """Return the observations, and `earlier` with the predictions of the labels of `stage`."""
        labelled, slots = _move_basis_first(labelled)
        observations, size = (
            self._build_observations(labelled),
            INFERENCE_CONFIG.max_evidence_labels,
        )
        _, gram, variances = self._compute_gram(labelled, parameters, slice(size))
        design = Design.from_gram(gram, variances, parameters.noise)
        order = jnp.argsort(jnp.where(observations.mask, slots, labelled.slots))
        start, stop = (_count_staged_labels(labelled, stage + offset) for offset in (0, 1))
        predictions = predict_in_order(design, observations, order, stop)
        is_new = jnp.argsort(order) >= start
        return observations, Cavities(
            jnp.where(is_new[None], predictions.means, earlier.means),
            jnp.where(is_new, predictions.variances, earlier.variances),
        )

    def _compute_gram(
        self, labelled: Labelled, parameters: Hyperparameters, basis_slots: slice
    ) -> tuple[Any, jax.Array, jax.Array]:
        """Return the embedded basis, the slots' covariances with it, and their variances."""
        embedded, mask = self.covariance.embed_rows(labelled.instances), labelled.mask
        basis = jax.tree.map(lambda leaf: leaf[basis_slots], embedded)
        gram = self.covariance.compute_gram(parameters, embedded, basis)
        variances = self.covariance.compute_diagonal(parameters, embedded)
        return (
            basis,
            jnp.where(mask[:, None] & mask[None, basis_slots], gram, 0),
            jnp.where(mask, variances, 0),
        )

    def _build_observations(self, labelled: Labelled) -> Observations:
        """A slot whose label is no class is treated as free."""
        labels = labelled.labels
        if len(self.classes) == 1:
            matches = (labelled.mask & jnp.isfinite(labels))[:, None]
        else:
            matches = (labels[:, None] == jnp.array(self.classes)[None]) & self.class_mask[None]
        class_indices = jnp.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        return Observations(class_indices, labels, self.class_mask)


def _move_basis_first(labelled: Labelled) -> tuple[Labelled, jax.Array]:
    """Shuffle many slots, with the free ones last, to take a subset. Also return the order."""
    if labelled.slots <= INFERENCE_CONFIG.max_evidence_labels:
        return labelled, jnp.arange(labelled.slots)
    order = jnp.asarray(np.random.default_rng(0).permutation(labelled.slots))
    order = order[jnp.argsort(~labelled.mask[order], stable=True)]
    return jax.tree.map(lambda leaf: leaf[order], labelled), order


def _count_staged_labels(labelled: Labelled, stage_count: jax.Array) -> jax.Array:
    return labelled.count * stage_count // CALIBRATION_CONFIG.stage_count


@jax.jit
def _keep_stages(labelled: Labelled, stage_count: jax.Array, is_staged: jax.Array) -> Labelled:
    """If `is_staged`, free every slot after the labels of the first `stage_count` stages."""
    is_kept = jnp.cumsum(labelled.mask) <= _count_staged_labels(labelled, stage_count)
    return replace_fields(labelled, labels=jnp.where(is_kept | ~is_staged, labelled.labels, 0))


def _build_class_fields(class_count: int, capacity: int) -> dict[str, Any]:
    capacity = as_count("classes", capacity, minimum=2, maximum=MAX_CLASSES)
    return {
        "classes": (-1, 1) if capacity == 2 else tuple(range(1, capacity + 1)),
        "class_mask": jnp.asarray(np.arange(capacity) < class_count),
    }


def _sample_padded_rows(X: Any) -> tuple[jax.Array, jax.Array]:
    """Return random rows of `X`, padded so that similar sizes share a compilation, and a mask."""
    table = X if is_traced(X) else np.asarray(X)  # a large pool stays on the host
    if table.ndim != 2 or len(table) == 0:
        raise ValueError(f"X must have shape [rows, dim], with at least one row; got {table.shape}")
    count = min(len(table), KERNEL_CONFIG.sample_size)
    rows = np.random.default_rng(0).permutation(len(table))[:count]
    rows = np.resize(rows, round_up_capacity(max(count, KERNEL_CONFIG.centering_count)))
    return as_instances("X", table[rows]), jnp.asarray(np.arange(len(rows)) < count)
