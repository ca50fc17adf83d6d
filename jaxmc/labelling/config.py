"""The constants that determine the results of `ActiveLearner`, besides those of its model."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class TaskConfig:
    """How `task="auto"` reads the labels, and what a query looks at. All values are heuristic."""

    # Fractional numbers are measurements if over this many differ, or over half of them.
    max_fractional_classes: int = 10
    # The ordinal model is tried if there are this many classes and left-out errors, and the mean
    # distance between confused classes is below this fraction of that by chance.
    min_ordered_classes: int = 4
    min_confusions: int = 5
    max_relative_distance: float = 0.9
    # The least probability of an ordered class.
    min_probability: float = 1e-3
    # The random rows or points among which a query chooses.
    candidate_count: int = 4096
    # A candidate's cost grows with the square of the labels. Above `many_labels`, a batch of up to
    # `small_batch_size` chooses among fewer, unless it searches for a target class.
    many_labels: int = 256
    small_batch_size: int = 4
    reduced_candidate_count: int = 1024
    # The labels whose scores span the model that chooses a query.
    query_basis_size: int = 512


@dataclasses.dataclass(frozen=True)
class EstimateConfig:
    """The 90% interval of `estimate_error`. Tuned on the tasks that docs/benchmarks.md lists.

    Its half-width is `base + slope / sqrt(labels)`, on a scale that stabilizes the variance.
    """

    # On `arcsin(sqrt(error))`, for classes.
    class_half_width: tuple[float, float] = (0.05, 0.85)
    # On the logarithm of the error, for a regression.
    regression_half_width: tuple[float, float] = (0.1, 2.5)


TASK_CONFIG = TaskConfig()
ESTIMATE_CONFIG = EstimateConfig()
