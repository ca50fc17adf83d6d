"""Format and print the commands' messages, with terminal control characters escaped."""

import contextlib
import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence

# Controls, line separators, bidirectional overrides, surrogates and noncharacters.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)
_DEVELOPER_WARNINGS = (
    *(DeprecationWarning, PendingDeprecationWarning, FutureWarning),
    *(ImportWarning, ResourceWarning, SyntaxWarning),
)
_MAX_LISTED_NAMES = 10
_MAX_QUOTED_LENGTH = 60


class CommandError(Exception):
    """An error that the user can correct. Its one-line message gives the cause and the fix."""


def escape_controls(text: str, keep: str = "") -> str:
    """Escape control characters, as in `\\x1b`, except those in `keep`."""
    return _CONTROL_CHARACTERS.sub(
        lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text
    )


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def quote_value(text: str) -> str:
    return f"'{truncate_text(text, _MAX_QUOTED_LENGTH)}'"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Iterable[str]) -> str:
    names = list(names)
    suffix = (
        f" and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else ""
    )
    return ", ".join(map(quote_value, names[:_MAX_LISTED_NAMES])) + suffix


def suggest_choice(value: str, choices: Sequence[str]) -> str:
    """Return a sentence that names the nearest of `choices`, or else lists them."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(value.casefold(), by_casefold, n=1)
    return (
        f"Did you mean {quote_value(by_casefold[matches[0]])}?"
        if matches
        else f"Choose {format_list(choices)}."
    )


def print_output(line: str = "", end: str = "\n") -> None:
    print(escape_controls(line), end=end, flush=True)


def print_note(line: str) -> None:
    print(escape_controls(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def report_warnings() -> Iterator[None]:
    """Print each kind of warning once, on one line. `-W` and PYTHONWARNINGS turn this off."""
    # The "once" filter is not enough: scikit-learn resets its registry in every fit.
    reported = set()

    def show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
        from tqdm import tqdm

        summary = str(message).strip().partition("\n")[0].removesuffix(":")
        # Repetitions differ in counts and values, or in the random key of a cache entry.
        key = category, re.sub(r"'[^']*'|\S*\d\S*", "", summary)
        if key not in reported:
            reported.add(key)
            with tqdm.external_write_mode(sys.stderr):
                print_note(f"Warning: {summary}")

    with warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.simplefilter("default")
            for category in _DEVELOPER_WARNINGS:
                warnings.simplefilter("ignore", category)
            # openpyxl warns of the styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", "(?!Cell )", module="openpyxl")
            warnings.showwarning = show_warning  # type: ignore[assignment]
        yield
