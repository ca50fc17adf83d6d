"""A small table with known values, and helpers that read variants of it."""

from pathlib import Path

from jaxmc.cli.arguments import parse_arguments
from jaxmc.cli.columns import parse_columns
from jaxmc.cli.read import load_table

EXPECTED = {
    "size": [1.5, -2.25, 1000.5, 4.0] * 3,
    "count": [float(n * n) for n in range(12)],
    "kind": ["é", "b", "it's", "#4"] * 3,
}
ROWS = [list(EXPECTED), *([a, int(b), c] for a, b, c in zip(*EXPECTED.values(), strict=True))]
CLEAN = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
HEADER, _, BODY = CLEAN.partition("\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read_file(content=None, options="", name="t.csv"):
    """Write `content`, if given, and read the file with the command-line `options`."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_table(parse_arguments(["select", name, "--target", "y", *options.split()]))


def parse_file(content=None, options="", name="t.csv"):
    table = read_file(content, options, name)
    return {name: cells.tolist() for name, cells in parse_columns(table, [*table.columns]).items()}
