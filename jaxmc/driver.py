"""A loop that runs a compiled kernel in chunks, with progress, a time limit and Ctrl-C."""

import contextlib
import dataclasses
import numbers
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
from tqdm import tqdm

Stopped = Literal["finished", "time_limit", "interrupted"]

# Long enough to amortize a dispatch, and short enough to respond to Ctrl-C.
_CHUNK_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class DriverResult[State]:
    """The result of `drive`."""

    state: State  # after the last complete chunk
    steps: int  # the total taken
    stopped: Stopped


def drive[State](
    advance: Callable[[State, int], State],
    state: State,
    steps: int | None,
    *,
    time_limit: float | None = None,
    progress: bool = False,
    label: str = "",
    describe: Callable[[State], str] | None = None,
    done: Callable[[State], bool] | None = None,
) -> DriverResult[State]:
    """Call `advance(state, count)` until `steps` are taken, `done(state)`, time or Ctrl-C.

    Chunk sizes depend on timing, so `advance` should trace `count`, and its result must not depend
    on how the steps are split. The time limit, in seconds, is checked between chunks, and the first
    step always runs. Ctrl-C ends the run after the current chunk; a second one abandons that chunk.
    With `progress`, a bar on standard error shows `label` and `describe(state)`.
    """
    check_time_limit(time_limit)
    deadline = time.monotonic() + (float("inf") if time_limit is None else time_limit)
    step_count, chunk_size, max_steps = 0, 1, sys.maxsize if steps is None else steps
    with (
        _defer_interrupt() as interrupt,
        tqdm(total=steps, desc=label, disable=not progress) as bar,
    ):
        while step_count < max_steps:
            chunk_size = min(chunk_size, max_steps - step_count)
            start_time = time.monotonic()
            try:
                state, step_count = (
                    jax.block_until_ready(advance(state, chunk_size)),
                    step_count + chunk_size,
                )
            except BaseException as error:
                # Ctrl-C also reaches worker processes, whose death arrives as some other error.
                if not (isinstance(error, KeyboardInterrupt) or interrupt.is_set()):
                    raise
                return DriverResult(state, step_count, "interrupted")
            now = time.monotonic()
            if progress and describe is not None:
                bar.set_postfix_str(describe(state), refresh=False)
            bar.update(chunk_size)
            if interrupt.is_set():
                return DriverResult(state, step_count, "interrupted")
            if done is not None and done(state):
                bar.total = step_count
                break
            if now >= deadline and step_count < max_steps:
                return DriverResult(state, step_count, "time_limit")
            chunk_size = _get_next_chunk_size(
                chunk_size, now - start_time, min(_CHUNK_SECONDS, deadline - now)
            )
    return DriverResult(state, step_count, "finished")


def check_time_limit(time_limit: float | None) -> None:
    """Raise unless `time_limit` is a positive number of seconds, or None."""
    if not (time_limit is None or (isinstance(time_limit, numbers.Real) and time_limit > 0)):
        raise ValueError(f"time_limit must be a positive number of seconds; got {time_limit!r}.")


def _get_next_chunk_size(chunk_size: int, elapsed_seconds: float, target_seconds: float) -> int:
    # Growth is capped, since a few fast steps (cached scores) do not predict the next ones.
    return (
        2 * chunk_size
        if 2 * elapsed_seconds <= target_seconds
        else max(1, int(chunk_size * target_seconds / max(elapsed_seconds, 1e-9)))
    )


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag: raised inside a host callback, it would lose its type."""
    interrupt = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupt  # the application has its own handler
        return

    def handle_signal(*_: Any) -> None:
        if interrupt.is_set():
            raise KeyboardInterrupt
        interrupt.set()

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
