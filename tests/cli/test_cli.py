import contextlib
import importlib.metadata
import re
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest

from jaxmc.cli import main
from jaxmc.cli.arguments import parse_arguments

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "dmeo",
        "demo --seed -1",
        "select t.csv",
        "label t.csv --encoding hex",
        "label t.csv --batch-size 20000",
        "label t.csv --header-row 2-1",
        "label t.csv --footer-rows x",
    ],
)
def test_invalid_arguments_print_one_line(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert re.fullmatch(r"jaxmc.*--help'\.\n", capsys.readouterr().err)


def test_examples_in_help_and_manual_are_valid(capsys):
    text = (ROOT / "docs" / "commands.md").read_text("utf-8")
    text = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for command in ([], ["demo"], ["select"], ["label"]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--help"])
        text += capsys.readouterr().out.partition("examples:")[2]
    examples = re.findall(r"^ *jaxmc ((?:\S ?)+)", text, re.MULTILINE)
    assert len(examples) > 12 and all(parse_arguments(example.split()) for example in examples)


@pytest.mark.parametrize(
    ("error", "code", "reason"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (ModuleNotFoundError(name="duckdb"), 1, "[cli]"),
        (BrokenPipeError(), 141, "closed"),
    ],
)
def test_exception_prints_one_line_and_sets_exit_code(error, code, reason, monkeypatch, capsys):
    monkeypatch.setattr("jaxmc.cli.demo.run", mock.Mock(side_effect=error))
    with open("out", "w") as out, contextlib.redirect_stdout(out):
        assert main(["demo"]) == code
    [line] = capsys.readouterr().err.splitlines()
    assert reason in line


def test_warnings_are_printed_once_each(monkeypatch, capsys):
    def run(options):
        for count in range(3):
            with warnings.catch_warnings():  # resets the registry, as scikit-learn does
                warnings.warn(f"No convergence in {count} steps:\nAdvice", stacklevel=1)
                warnings.warn("Ill-conditioned \x1b[2J", RuntimeWarning, stacklevel=1)
                warnings.warn("Renamed parameter", FutureWarning, stacklevel=1)

    monkeypatch.setattr("jaxmc.cli.demo.run", run)
    monkeypatch.setattr(sys, "warnoptions", [])
    assert main(["demo"]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "Warning: No convergence in 0 steps",
        "Warning: Ill-conditioned \\x1b[2J",
    ]


def test_imports_are_lazy_and_touch_no_device():
    program = """
import sys, jaxmc.cli.arguments
jaxmc.cli.arguments.parse_arguments(["select", "t.csv", "--target", "y"])
assert not {"jax", "numpy", "duckdb"} & set(sys.modules)
import jax
jax.config.update("jax_platforms", "none")  # any use of a device would now raise
jaxmc.BAAL, jaxmc.billiard, jaxmc.nrpa
assert "sklearn" not in sys.modules
assert all(getattr(jaxmc, name) for name in jaxmc.__all__)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=ROOT)
    assert process.returncode == 0, process.stderr


def test_version_matches_installed_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"jaxmc {importlib.metadata.version('jaxmc')}\n"
