"""The `jaxmc` command."""

from jaxmc.cli.main import main

__all__ = ["main"]
