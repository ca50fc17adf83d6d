"""The constants that determine the billiard sampler's draws and its status."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class BilliardConfig:
    """Each value is a heuristic, unless its comment gives a derivation or a source."""

    # Trajectories.
    # The maximum displacement along each axis, in standard deviations.
    max_displacement: float = 3
    # Lengths uniform on [L / 2, L] have mean pi / 2, at which the end is orthogonal to the start.
    max_arc_length: float = 2 * math.pi / 3
    # A greater fraction of rejected trajectories gives `Status.TOO_THIN`.
    max_rejection_rate: float = 0.5

    # The float type must resolve the body, or it is refused or gives `Status.TOO_THIN`.
    # From a version space's center to its nearest wall, in units of the machine epsilon.
    min_center_margin: float = 4
    # In a polytope, as a fraction of the distance from its center to a wall.
    max_rounding_error: float = 0.02
    # In a `Body`, in standard deviations: while the rays still spread, and afterwards.
    max_spreading_float_spacing: float = 0.1
    max_float_spacing: float = 0.002

    # Warm-up.
    min_ray_count: int = 32
    max_measured_rays: int = 1024
    max_window_count: int = 64
    # The warm-up ends after this many steps with neither growth factor above its threshold.
    min_stable_steps: int = 4
    max_stable_length_growth: float = 1.25
    max_stable_stretch: float = 2
    # The cost of starting a trajectory, in bounces.
    start_cost: int = 8

    # Preconditioning.
    # The effective sample size of the warm-up's points, as a fraction of their number.
    effective_sample_fraction: float = 0.5
    # Of a stretched version space. The Metropolis test then rejects about 20% of trajectories.
    max_log_density_variance: float = 0.1

    # `Status.NOT_MIXED` needs both thresholds to be exceeded.
    # A between-ray fraction f of the variance is an R-hat of 1 / sqrt(1 - f), here 1.05.
    max_between_variance_fraction: float = 0.1
    # In steps. Chains of n draws with autocorrelation time t have f of about t / n.
    max_autocorrelation_time: int = 8

    # A noisy `GramSpace`, which has no adaptation.
    gram_warm_up_steps: int = 2
    gram_max_bounces_per_row: int = 400


CONFIG = BilliardConfig()
