import dataclasses

import pytest

from jaxmc.selection import rankings


@pytest.fixture
def small_forests(monkeypatch):
    """For tests that fit many times, and do not depend on an accurate ranking."""
    monkeypatch.setattr(rankings, "CONFIG", dataclasses.replace(rankings.CONFIG, tree_count=5))
