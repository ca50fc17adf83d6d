"""JAX's persistent compilation cache, in a directory that only this user can access."""

import os
from pathlib import Path

import jax

from jaxmc.cli.messages import print_note

# JAX evicts the least recently used programs, and scans the directory on every write.
_MAX_CACHE_BYTES = 2**26  # about 3,000 CPU programs


def enable_compilation_cache() -> None:
    """Call before the first compilation. If the directory is unusable, run without a cache."""
    configured = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    try:
        directory = (
            None
            if configured == ""
            else str(_make_private_directory(Path(configured or _get_default_directory())))
        )
    except (OSError, RuntimeError) as error:
        print_note(f"Compiling without a cache: {error}")
        directory = None
    jax.config.update("jax_compilation_cache_dir", directory)
    if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    # By default JAX keeps only programs that took a second to compile, and most here take less.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)


def _get_default_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "jaxmc"


def _make_private_directory(directory: Path) -> Path:
    """Cached programs can contain the table's data, and write access allows code execution."""
    if "://" in os.environ.get("JAX_COMPILATION_CACHE_DIR", ""):
        raise PermissionError("only a local directory can be kept private")
    user_id = os.getuid() if hasattr(os, "getuid") else None  # Windows has no such modes
    for candidate in (directory, directory / f"jaxmc-{user_id}"):
        candidate.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = candidate.stat()
        if user_id is None or (status.st_uid == user_id and not status.st_mode & 0o077):
            return candidate
    raise PermissionError(f"other users can open {candidate}")
