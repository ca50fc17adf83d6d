"""The constants that determine the results of the Gaussian-process family, and their origins.

"Tuned" values were chosen on the development tasks that docs/benchmarks.md lists.
"""

import dataclasses


@dataclasses.dataclass(frozen=True)
class PriorConfig:
    """Independent log-normal priors, and the acquisition, for one kind of input. All are tuned."""

    # The variances of the intercept, linear, quadratic, RBF and diffusion components and of the
    # noise, and the RBF's gamma.
    medians: tuple[float, ...]
    log_stds: tuple[float, ...]
    # A column's log relevance has the standard deviation `base + slope * log(columns)`.
    relevance_std: tuple[float, float]
    # Whether a classification maximizes the herding gain, or else the variance gain.
    uses_herding: bool
    # The exponent of a test row's uncertainty.
    uncertainty_exponent: float
    # The labels that only cover the space.
    initial_label_count: int
    # Later, one label in this many covers it, or none for 0. These test the confident predictions.
    covering_period: int
    # Whether the calibration's hyperparameters come from earlier labels only. With little noise
    # they change so much that the earlier ones make the model seem several times too bad.
    has_staged_calibration: bool


POOL_PRIOR = PriorConfig(
    medians=(0.05, 0.25, 0.05, 0.45, 0.3, 0.05, 1.0),
    log_stds=(2.5, 1, 1, 1, 1, 2, 0.7),
    relevance_std=(0, 0.3),
    uses_herding=True,
    uncertainty_exponent=2.0,
    initial_label_count=0,
    covering_period=4,
    has_staged_calibration=True,
)
SIMULATOR_PRIOR = PriorConfig(
    medians=(0.5, 0.15, 0.15, 0.55, 0, 0.001, 1.0),
    log_stds=(1, 1.5, 1.5, 1.5, 0, 1.5, 1),
    relevance_std=(1.5, 0),
    uses_herding=False,
    uncertainty_exponent=1.0,
    initial_label_count=8,
    covering_period=0,
    has_staged_calibration=False,
)
# A rare class needs a large intercept and a local kernel.
SEARCH_PRIOR = dataclasses.replace(
    POOL_PRIOR,
    medians=(1, 0.1, 0.05, 0.7, 0.2, 0.05, 3.5),
    log_stds=(1.5, 1, 1, 1, 1, 2, 0.7),
    relevance_std=(1, 0),
    covering_period=0,
)
PRIORS = {"pool": POOL_PRIOR, "simulator": SIMULATOR_PRIOR, "search": SEARCH_PRIOR}


@dataclasses.dataclass(frozen=True)
class KernelConfig:
    """The built-in kernels. Values are heuristic unless noted."""

    # The rows that scale a kernel, and those of them that define the diffusion map and center the
    # RBF. Centering on 256 rows measured no better.
    sample_size: int = 2048
    landmark_count: int = 512
    centering_count: int = 64
    neighbor_count: int = 7
    diffusion_dim: int = 64
    # A column is isolated if its squared correlations with the others are less than this many
    # standard errors above chance. All isolated columns have the prior weight of this many others.
    isolation_z_score: float = 3.0
    isolated_column_weight: float = 10.0


@dataclasses.dataclass(frozen=True)
class InferenceConfig:
    """Expectation propagation (EP), its hyperparameters, and the billiard. All are heuristic."""

    # The labels whose scores span the model. A sweep costs the labels times its square.
    max_basis_size: int = 1024
    # The labels that select the hyperparameters and the calibration.
    max_evidence_labels: int = 512
    sweep_count: int = 6
    damping: float = 0.7
    # The most that one label may shrink a variance, as a fraction of it.
    max_curvature: float = 0.98
    # Gradient steps on the hyperparameters. 40 steps, or twice the size, measured no better.
    step_count: int = 20
    step_size: float = 0.25
    momentum: float = 0.5
    square_decay: float = 0.9
    # Added to the noise variance, relative to one plus a row's prior variance, for float32.
    jitter: float = 5e-5
    # With no noise, smaller eigenvalues of a Gram matrix are rounding errors.
    min_relative_eigenvalue: float = 1e-6
    # The billiard uses `ray_budget // walls` rays, clipped to `ray_range`. A draw costs about the
    # square of the walls.
    ray_budget: int = 2**14
    ray_range: tuple[int, int] = (16, 64)
    draws_per_ray: int = 4


@dataclasses.dataclass(frozen=True)
class CalibrationConfig:
    """The calibration of probabilities on each label's prediction from the earlier ones."""

    # Those predictions use hyperparameters selected at this many stages. Heuristic.
    stage_count: int = 3
    # A geometric grid `(first, last, count)` of inverse temperatures, with a log-normal prior. Its
    # median is multiplied by `(classes / 2) ** class_exponent`. Tuned.
    inverse_temperature_grid: tuple[float, float, int] = (0.1, 8.0, 24)
    inverse_temperature_median: float = 1.3
    inverse_temperature_log_std: float = 0.35
    class_exponent: float = 0.3
    # The final hyperparameters overfit, so a regression's standard deviations are multiplied by at
    # least `1 + overfitted_label_count / (labels + 1)`. Heuristic.
    overfitted_label_count: int = 8
    # The candidate fractions of uniformly random labels, and their prior weights. Heuristic.
    lapse_rates: tuple[float, ...] = (0.002, 0.04, 0.2, 0.9)
    lapse_prior: tuple[float, ...] = (0.86, 0.08, 0.02, 0.04)


@dataclasses.dataclass(frozen=True)
class AcquisitionConfig:
    """The look-ahead model and its game. All values are heuristic."""

    shortlist_size: int = 512
    # The shortlist is a mixture of rows sampled by uncertainty and, with this weight, uniformly.
    uniform_weight: float = 0.25
    # The labels before the first periodic one that covers the space.
    covering_delay: int = 8
    # The candidates that the tree may query, and how many of them are the best-rated ones.
    option_count: int = 48
    best_option_count: int = 16
    # Labels per walk. Later ones add variance, and depend little on the first.
    max_depth: int = 8
    # The weight of a look-ahead rating, in visits.
    prior_visits: int = 16
    # The fraction of a walk's error that its best first label is taken to remove.
    relative_gain: float = 0.05
    # Rows closer than this, relative to the candidates' standard deviation, are duplicates.
    duplicate_distance: float = 1e-3


KERNEL_CONFIG = KernelConfig()
INFERENCE_CONFIG = InferenceConfig()
CALIBRATION_CONFIG = CalibrationConfig()
ACQUISITION_CONFIG = AcquisitionConfig()
