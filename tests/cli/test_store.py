import contextlib
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.cli.messages import CommandError
from jaxmc.cli.store import Store

STORE = Path("answers")


@given(st.lists(st.sampled_from(["undo", "reopen", "a1", "a2", "b1", "b2"]), max_size=8))
def test_store_behaves_as_stack_of_answers(steps):
    with tempfile.TemporaryDirectory(dir=".") as directory:
        store, stack = Store(directory / STORE), []
        for step in steps:
            if step == "reopen":
                store = Store(directory / STORE)
            elif step == "undo":
                assert store.undo_answer() == (stack.pop()[0] if stack else None)
            else:
                store.add_answers({step[0]: step[1]})
                stack.append(tuple(step))
        assert store.read_answers() == stack


def test_concurrent_commands_lose_no_answer():
    def add_answers(name):
        store = Store(STORE)
        for number in range(10):
            store.add_answers({f"{name}{number}": name})

    with ThreadPoolExecutor() as executor:
        list(executor.map(add_answers, "abc"))
    first, second = Store(STORE), Store(STORE)
    first.add_answers({"first": "x"})
    second.add_answers({"second": "y", "a0": None})
    assert first.undo_answer() == "first"
    expected = {f"{name}{number}": name for name in "abc" for number in range(10)}
    assert dict(first.read_answers()) == expected | {"second": "y"}


def test_foreign_or_newer_store_is_not_modified():
    Store(STORE)
    Path("text").write_text("my notes\n" * 50)
    for name, change in {STORE: "PRAGMA user_version = 3", "other": "CREATE TABLE t (a)"}.items():
        with contextlib.closing(sqlite3.connect(name)) as database:
            database.execute(change)
    for path, cause in {STORE: "Upgrade", Path("other"): "not a", Path("text"): "not a"}.items():
        before = path.read_bytes()
        with pytest.raises(CommandError, match=cause):
            Store(path)
        assert path.read_bytes() == before
