from pathlib import Path

import jax

from jaxmc.cli import compilation_cache
from jaxmc.cli.compilation_cache import enable_compilation_cache


def test_small_program_is_cached_in_private_directory(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    enable_compilation_cache()
    jax.jit(lambda x: x + 17)(1.0)
    assert any(Path("cache/jaxmc").iterdir()) and Path("cache/jaxmc").stat().st_mode & 0o077 == 0

    Path("cache").chmod(0o777)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    enable_compilation_cache()
    directory = Path(jax.config.jax_compilation_cache_dir)
    assert directory.parent == Path("cache") and directory.stat().st_mode & 0o077 == 0


def test_unusable_directory_disables_cache(monkeypatch, capsys):
    Path("file").touch()
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "file/cache")
    enable_compilation_cache()
    assert jax.jit(lambda x: x + 18)(1.0) == 19 and "without a cache" in capsys.readouterr().err


def test_existing_uncapped_cache_is_trimmed(monkeypatch):
    directory = Path("cache/jaxmc")
    directory.mkdir(mode=0o700, parents=True)
    for index in range(10):  # an uncapped cache has no access-time files
        (directory / f"old{index}-cache").write_bytes(bytes(50_000))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)
    monkeypatch.setattr(compilation_cache, "_MAX_CACHE_BYTES", 200_000)
    enable_compilation_cache()
    assert jax.jit(lambda x: x + 19)(1.0) == 20
    assert any(directory.glob("jit_*-cache")) and any(directory.glob("old*"))
    assert sum(path.stat().st_size for path in directory.glob("*-cache")) <= 200_000
