import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxmc.cli import main

SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_persistent_cache_min_entry_size_bytes",
)


@pytest.fixture(autouse=True)
def isolate_directory_and_cache(tmp_path, monkeypatch):
    """A command sets JAX's cache for the whole process, which other tests share."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")  # off, as writing it takes time
    saved_settings = {name: getattr(jax.config, name) for name in SETTINGS}
    compilation_cache.reset_cache()
    yield
    for name, value in saved_settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture
def run_command(capsys):
    """Run a command that must succeed, and return its captured output."""

    def run(line):
        code = main(line.split())
        output = capsys.readouterr()
        assert code == 0, output.err
        return output

    return run


@pytest.fixture
def run_failing(capsys):
    """Run a command that must fail, and return its one-line error message."""

    def run(line):
        assert main(line.split()) == 1
        *notes, reason = capsys.readouterr().err.splitlines()
        assert reason.startswith("jaxmc: ") and not any("jaxmc: " in line for line in notes)
        return reason

    return run
