import itertools
import signal
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc import driver
from jaxmc.driver import DriverResult, drive


def add(state, count):
    return state + count


@pytest.fixture
def send_interrupt():
    """Presses Ctrl-C, even if the tests were started with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def drive_with_fake_clock(step_seconds, steps, **settings):
    seconds, chunks, now = itertools.cycle(step_seconds), [], [0.0]

    def advance(state, count):
        chunks.append(count)
        now[0] += sum(itertools.islice(seconds, count))
        return state + count

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
        return drive(advance, 0, steps, **settings), chunks


@given(st.lists(st.floats(0, 2), min_size=1, max_size=5), st.integers(0, 500))
def test_every_step_runs_once_for_any_timing(step_seconds, steps):
    run, chunks = drive_with_fake_clock(step_seconds, steps)
    assert run == DriverResult(steps, steps, "finished")
    assert all(chunk > 0 for chunk in chunks)


def test_only_fast_steps_share_a_chunk():
    assert len(drive_with_fake_clock([1e-5], 10_000)[1]) < 20
    assert drive_with_fake_clock([1.0], 5)[1] == [1] * 5


def test_time_limit_stops_run_within_two_steps():
    run, _ = drive_with_fake_clock([0.001], 10_000, time_limit=1.0)
    assert run.stopped == "time_limit"
    assert 1000 <= run.state == run.steps <= 1002


def test_first_step_always_runs_and_last_step_counts_as_finished():
    assert drive_with_fake_clock([9.0], 5, time_limit=1)[0] == DriverResult(1, 1, "time_limit")
    assert drive_with_fake_clock([9.0], 1, time_limit=1)[0] == DriverResult(1, 1, "finished")


@pytest.mark.parametrize("time_limit", [0, -1, float("nan")])
def test_invalid_time_limit_raises(time_limit):
    with pytest.raises(ValueError, match="time_limit"):
        drive(add, 0, 1, time_limit=time_limit)


@pytest.mark.parametrize(("interrupt_count", "keeps_chunk"), [(1, True), (2, False)])
def test_interrupt_keeps_state(send_interrupt, interrupt_count, keeps_chunk):
    def advance(state, count):
        for _ in range(interrupt_count if state else 0):
            send_interrupt()
        return state + count

    run = drive(advance, 0, 100)
    assert run.stopped == "interrupted"
    assert run.state == run.steps < 100
    assert (run.steps > 1) == keeps_chunk


def test_worker_killed_by_interrupt_keeps_state(send_interrupt):
    def advance(state, count):
        if state:
            send_interrupt()
            raise RuntimeError("a worker died")
        return state + count

    assert drive(advance, 0, 100) == DriverResult(1, 1, "interrupted")


def test_other_exceptions_propagate_and_restore_handler(send_interrupt):
    with pytest.raises(ZeroDivisionError):
        drive(lambda state, count: 1 / 0, 0, 3)


def test_drive_runs_outside_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(drive, add, 0, 7).result() == DriverResult(7, 7, "finished")


def test_progress_is_off_by_default_and_goes_to_standard_error(capsys):
    drive(add, 0, 7)
    assert capsys.readouterr() == ("", "")
    drive(add, 0, 7, progress=True, label="Adding", describe=lambda state: f"sum {state}")
    out, err = capsys.readouterr()
    assert out == "" and all(text in err for text in ("Adding", "7/7", "sum 7"))
