"""The protocols of a hypothesis family. `Linear` and `jaxmc.gp.Kernel` implement them."""

from typing import NamedTuple, Protocol

import jax

from jaxmc.active.labelled import Labelled


class Candidates(NamedTuple):
    """The instances that one query chooses from, in random order, with labelled ones last.

    A *position* is an index into these arrays, and an *index* is a row of the pool.
    """

    instances: jax.Array  # [candidates, dim]
    indices: jax.Array  # [candidates], rows of the pool, or -1 in a continuous space
    available: jax.Array  # [], the number of leading candidates that may be queried


class LookaheadModel(Protocol):
    """Predicts the effect of labelling each candidate of a shortlist."""

    @property
    def shortlist(self) -> jax.Array:
        """Positions among the candidates, `[shortlist]`."""

    @property
    def is_allowed(self) -> jax.Array:
        """Which entries may be queried, `[shortlist]`."""

    def compute_disagreement(self) -> jax.Array:
        """Return the probability that two hypotheses predict different labels, `[shortlist]`."""

    def compute_gains(self, horizon: jax.Array) -> jax.Array:
        """Return a rating of the error that each label is expected to remove, `[shortlist]`."""


class Proposer(Protocol):
    """Rates the candidates for a new arm of the tree.

    A *path* is the `positions` of the candidates queried since the root, `[max_horizon]` and padded
    with -1, and the class indices of their `answers`.
    """

    @property
    def prior_visits(self) -> int:
        """The weight of a rating, in visits. If it is not 0, a rating is a relative gain."""

    def rate_candidates(
        self, arm: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return some candidates' positions and their ratings, for the arm with ID `arm`."""


class Game(Protocol):
    """What UCT needs of a family. Each walk has a surrogate hypothesis, and an ID from 1."""

    @property
    def candidates(self) -> Candidates:
        """The instances to which positions refer."""

    @property
    def horizon(self) -> jax.Array:
        """The number of labels in a walk."""

    @property
    def max_horizon(self) -> int:
        """A static upper bound of `horizon`."""

    @property
    def proposer(self) -> Proposer:
        """The source of new arms."""

    def query_surrogates(
        self, keys: jax.Array, walk_ids: jax.Array, depths: jax.Array, positions: jax.Array
    ) -> jax.Array:
        """Return the class index that each walk's surrogate gives. All shapes are `[wave]`."""

    def roll_out(
        self, keys: jax.Array, walk_ids: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> jax.Array:
        """Return each path's error at the horizon, `[wave]`. `keys` is `[4, wave]`."""


class Posterior(Protocol):
    """The distribution of hypotheses given the labels."""

    @property
    def status(self) -> jax.Array:
        """The `Status` of the labels and of the sampler."""

    def predict(self, instances: jax.Array) -> jax.Array:
        """Return the Bayes point's labels, `[rows]`, for `[rows, dim]` instances."""

    def compute_margins(self, instances: jax.Array) -> jax.Array:
        """Return the Bayes point's margins, `[rows]`, which are 0 on a decision boundary."""

    def build_lookahead(
        self, key: jax.Array, candidates: Candidates, member_count: int, isotropic: bool
    ) -> LookaheadModel:
        """Use up to `member_count` draws. If `isotropic`, error is the angle between hypotheses."""


class GamePosterior(Posterior, Protocol):
    """A posterior that supplies its own game, as `BAAL` requires of any family but `Linear`."""

    def build_game(
        self, key: jax.Array, candidates: Candidates, horizon: jax.Array, arms: str, walks: int
    ) -> tuple[Game, jax.Array]:
        """Return the game for `BAAL`'s `arms` and `walks`, and the status of its surrogates."""


class Family(Protocol):
    """A prior over hypotheses, and the likelihood of a label. It must be a pytree."""

    @property
    def classes(self) -> tuple[int, ...]:
        """The label of each class. None is 0, which means unlabelled."""

    def status(self, labelled: Labelled) -> jax.Array:
        """Return `Status.OK` if `labelled` and the family's parameters are valid."""

    def posterior(self, key: jax.Array, labelled: Labelled, draws: int) -> Posterior:
        """Return the posterior given `labelled`, with the accuracy of `draws` hypotheses."""
