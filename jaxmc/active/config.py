"""The constants that determine the result of each algorithm, and their origins."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class UCTConfig:
    """The tree search. The paper has no waves and no shortlist."""

    # The default wave is `walks // min_wave_count`, up to `max_default_wave`. Heuristic; it
    # measures equal to a wave of 1 (docs/benchmarks.md, "Waves").
    min_wave_count: int = 16
    max_default_wave: int = 256
    # The walks of a wave that share a state choose their arms in this many turns. Heuristic.
    selection_turns: int = 8
    # Committee arms: this many members shortlist this many candidates. Heuristic.
    screening_members: int = 128
    shortlist_size: int = 256
    # Random arms: the draws whose mean initializes the reward learner. Heuristic.
    guess_draws: int = 256
    # The instances on which one reward is measured in an anisotropic space. Heuristic.
    error_probes: int = 4096


@dataclasses.dataclass(frozen=True)
class LookaheadConfig:
    """The look-ahead model of the `Linear` family. All are heuristic."""

    # The weight of an arm's rating, in visits. One walk's error varies by some 40%, and the best
    # arms' ratings by under 1%.
    prior_visits: int = 16_384
    # The members that rate the arms below the root.
    tree_members: int = 256
    # This many members shortlist this many candidates.
    screening_members: int = 256
    shortlist_size: int = 128
    # With at most this many candidates, the embedding counts disagreements exactly.
    max_exact_probes: int = 64
    # The candidates on which disagreement is measured, by `ExpectedErrorReduction` too.
    max_probes: int = 2048
    # The dimensions of the embedding that are kept.
    max_axes: int = 64


@dataclasses.dataclass(frozen=True)
class SimulationConfig:
    """How `simulate` measures error. Both are heuristic."""

    # The minimum number of draws whose mean is the Bayes point.
    bayes_point_draws: int = 2048
    # The test instances drawn from a continuous space.
    test_instances: int = 2**15


UCT_CONFIG = UCTConfig()
LOOKAHEAD_CONFIG = LookaheadConfig()
SIMULATION_CONFIG = SimulationConfig()
