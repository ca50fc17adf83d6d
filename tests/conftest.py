import gc
import signal

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Tracing allocates many long-lived objects, which the default thresholds would scan repeatedly.
gc.set_threshold(100_000, 20, 100)


def pytest_configure(config):
    config.addinivalue_line("markers", "optimised(on=True): compile with XLA's optimizations")


@pytest.fixture(autouse=True, scope="module")
def set_module_optimization(request):
    """Compilation dominates most tests, so XLA optimizes only those marked `optimised`."""
    _set_optimization(request.node)


@pytest.fixture(autouse=True)
def set_test_optimization(request):
    _set_optimization(request.node)


@pytest.fixture
def default_interrupt_handler():
    """Make SIGINT raise KeyboardInterrupt. A shell ignores it for background jobs."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def compilations():
    """The names of the programs that XLA has compiled, since the test last cleared the list."""
    names = []

    def record(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


def _set_optimization(node):
    mark = node.get_closest_marker("optimised")
    is_on = mark is not None and mark.kwargs.get("on", True)
    if is_on and jax.config.read("jax_disable_most_optimizations"):
        jax.clear_caches()  # the option is not part of their keys
    jax.config.update("jax_disable_most_optimizations", not is_on)
