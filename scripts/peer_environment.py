"""Create the Python 3.14 environment of the peers that have no build for Python 3.15.

python -m scripts.peer_environment
"""

import contextlib
import os
import pickle
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PYTHON = ROOT / ".venv-peers/bin/python"
REQUIREMENTS = [
    *("arviz-stats==1.4.0", "cobra==0.33.0", "hopsy==1.7.0"),
    *("abess==0.4.11", "catboost==1.2.10", "lightgbm==4.7.0"),
]


def create_environment() -> None:
    subprocess.run(["python3.14", "-m", "venv", ROOT / ".venv-peers"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", *REQUIREMENTS], check=True)


@contextlib.contextmanager
def start_peer_process() -> Iterator[Callable[..., Any]]:
    """Yield `call("module:function", *arguments)`, which runs in that environment."""
    if not PYTHON.exists():
        sys.exit(f"{PYTHON} does not exist. Run: python -m scripts.peer_environment")
    command = [PYTHON, "-c", f"from {__name__} import serve_calls; serve_calls()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as peer:

        def call(name: str, *arguments: Any) -> Any:
            pickle.dump((name, arguments), peer.stdin)
            peer.stdin.flush()
            return pickle.load(peer.stdout)

        yield call


def serve_calls() -> None:
    """Answer the calls on standard input. What the peers print goes to standard error."""
    with os.fdopen(os.dup(1), "wb") as results, contextlib.suppress(EOFError):
        os.dup2(2, 1)
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(pkgutil.resolve_name(name)(*arguments), results)
            results.flush()


if __name__ == "__main__":
    create_environment()
