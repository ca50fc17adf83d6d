import matplotlib
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """New axes. The test fails if it changes Matplotlib's rcParams."""
    before = get_rc_params()
    yield Figure().subplots()
    assert get_rc_params() == before


def get_rc_params():
    return {name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"}
