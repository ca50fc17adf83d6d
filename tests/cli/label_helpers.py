"""Open a table with its label store, without the command or the model."""

from pathlib import Path

from jaxmc.cli.formats import ReadOptions
from jaxmc.cli.labeled_table import LabeledTable
from jaxmc.cli.read import read_table
from jaxmc.cli.store import Store


def open_frame(frame, ignored=(), store_path="table.csv.jaxmc"):
    frame.to_csv("table.csv", index=False)
    table = read_table(Path("table.csv"), ReadOptions())
    return LabeledTable(table, Store(Path(store_path)), dict.fromkeys(ignored, False))


def add_labels(labeled, labels):
    labeled.add_answers({labeled.keys[row]: label for row, label in labels.items()})
