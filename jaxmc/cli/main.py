"""The entry point. Heavy modules are imported only after the arguments are parsed."""

import argparse
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence

from jaxmc.cli.arguments import parse_arguments
from jaxmc.cli.messages import CommandError, print_note, report_warnings

_EXTRAS = dict.fromkeys(("clevercsv", "duckdb", "openpyxl", "pandas"), "cli") | {
    "matplotlib": "plot"
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit code."""
    start_time = time.monotonic()
    _configure_streams()
    options = parse_arguments(arguments)
    options.start_time = start_time
    try:
        _run_command(options)
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _report_failure("the output was closed", 141)
    except ModuleNotFoundError as error:
        if (name := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        return _report_failure(
            f"this needs {name}. In jaxmc's directory: pip install '.[{_EXTRAS[name]}]'", 1
        )
    except MemoryError:
        return _report_failure("out of memory. Use a part of the table.", 1)
    except (CommandError, OSError, ValueError) as error:  # ValueError is the library's
        return _report_failure(str(error).strip().partition("\n")[0], 1)
    return 0


def _run_command(options: argparse.Namespace) -> None:
    command = importlib.import_module(f"jaxmc.cli.{options.command}")
    from jaxmc.cli.compilation_cache import enable_compilation_cache

    with report_warnings():
        enable_compilation_cache()
        command.run(options)
    sys.stdout.flush()


def _report_failure(reason: str, exit_code: int) -> int:
    print_note(f"jaxmc: {reason}")
    return exit_code


def _configure_streams() -> None:
    """Escape the characters that the terminal's encoding lacks, instead of raising."""
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper) and stream.errors != errors:
            stream.reconfigure(errors=errors)
