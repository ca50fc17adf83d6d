import re

import pytest


@pytest.mark.optimised
def test_demo_reports_held_out_accuracy(run_command, monkeypatch):
    monkeypatch.setattr("jaxmc.cli.demo.RUN_COUNT", 2)
    output, progress = run_command("demo --seed 3")

    def parse_accuracy(name):
        return float(re.search(rf"^  {name} .*?([\d.]+)%( ± [\d.]+%)?$", output, re.MULTILINE)[1])

    assert parse_accuracy("selected features") > parse_accuracy("all features") - 4 > 88
    assert parse_accuracy("active learning") > parse_accuracy("random labelling") > 85
    assert "Selecting features" in progress and "running active" in progress
