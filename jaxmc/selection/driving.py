"""The settings of a round, and the loop that runs each phase of a fit under its limits."""

import dataclasses
import math
from collections.abc import Callable

from jaxmc.driver import drive
from jaxmc.selection.cached_scorer import FitLimits


@dataclasses.dataclass(frozen=True)
class RoundSettings:
    """The arguments of one round's `stabilized_nrpa`."""

    iterations: int
    playouts: int
    alpha: float
    level: int = 2
    has_user_length: bool = False  # if so, no default limit on scored subsets ends the round

    @property
    def batch_count(self) -> int:
        return self.iterations ** max(0, self.level - 1)


@dataclasses.dataclass(frozen=True)
class StepRunner:
    """Runs steps until `end_time` or the fit's own deadline, with a progress bar if asked."""

    limits: FitLimits
    progress: bool
    label: str = ""
    end_time: float = math.inf

    def start_phase(self, label: str, time_fraction: float = 1.0) -> "StepRunner":
        """Return the runner of a phase that may use `time_fraction` of the remaining time."""
        end_time = self.limits.get_phase_end(time_fraction)
        return dataclasses.replace(self, label=f"Selecting features: {label}", end_time=end_time)

    def should_stop(self) -> bool:
        return self.limits.should_stop(self.end_time)

    def run[State](
        self,
        advance: Callable[[State, int], State],
        state: State,
        step_count: int | None,
        is_done: Callable[[State], bool],
    ) -> State:
        """As `drive`, but Ctrl-C raises `KeyboardInterrupt` once the current chunk has ended."""
        result = drive(
            advance,
            state,
            step_count,
            progress=self.progress,
            label=self.label,
            done=lambda state: is_done(state) or self.should_stop(),
        )
        if result.stopped == "interrupted":
            raise KeyboardInterrupt
        return result.state
