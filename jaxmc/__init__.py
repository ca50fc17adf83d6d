"""Monte-Carlo search for which columns to use and which rows to label."""

# Imported on first use (PEP 810), so `jaxmc --help` and the kernels do not load scikit-learn.
__lazy_modules__ = [
    "jaxmc",
    "jaxmc.active",
    "jaxmc.billiards",
    "jaxmc.experiments",
    "jaxmc.gp",
    "jaxmc.labelling",
    "jaxmc.nested",
    "jaxmc.selection",
    "jaxmc.status",
]

from jaxmc import (  # noqa: F401
    active,
    billiards,
    experiments,
    gp,
    labelling,
    nested,
    plot,
    problems,
    selection,
    status,
)
from jaxmc.active import (
    BAAL,
    BayesPointLearner,
    ExpectedErrorReduction,
    GibbsLearner,
    Halfspace,
    Labelled,
    Linear,
    MarginSampling,
    OptaxLearner,
    Pool,
    QueryByCommittee,
    RandomSampling,
    Sampled,
    Sphere,
    simulate,
)
from jaxmc.billiards import (
    Body,
    Polytope,
    Region,
    Samples,
    VersionSpace,
    bayes_point,
    billiard,
    rejection,
)
from jaxmc.experiments import Table, sweep
from jaxmc.gp import Kernel
from jaxmc.labelling import ActiveLearner, BayesPointClassifier
from jaxmc.nested import (
    Moves,
    PolicyRow,
    Problem,
    check_problem,
    nmcs,
    nrpa,
    solve,
    stabilized_nrpa,
)
from jaxmc.selection import (
    FeatureSubsets,
    NRPASelector,
    cv_scorer,
    nested_estimate,
    selection_prior,
)
from jaxmc.status import Status, check

__version__ = "0.1.0"
__all__ = [
    "BAAL",
    "ActiveLearner",
    "BayesPointClassifier",
    "BayesPointLearner",
    "Body",
    "ExpectedErrorReduction",
    "FeatureSubsets",
    "GibbsLearner",
    "Halfspace",
    "Kernel",
    "Labelled",
    "Linear",
    "MarginSampling",
    "Moves",
    "NRPASelector",
    "OptaxLearner",
    "PolicyRow",
    "Polytope",
    "Pool",
    "Problem",
    "QueryByCommittee",
    "RandomSampling",
    "Region",
    "Sampled",
    "Samples",
    "Sphere",
    "Status",
    "Table",
    "VersionSpace",
    "bayes_point",
    "billiard",
    "check",
    "check_problem",
    "cv_scorer",
    "nested_estimate",
    "nmcs",
    "nrpa",
    "rejection",
    "selection_prior",
    "simulate",
    "solve",
    "stabilized_nrpa",
    "sweep",
]


def __dir__() -> list[str]:
    """Omit the subpackages, so that `help(jaxmc)` does not import optional dependencies."""
    return sorted(__all__)
