"""Write docs/api.md from the signatures and docstrings:  python -m scripts.write_reference"""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxmc

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
# Each section's guides, and its subpackages.
SECTIONS = {
    "[Nested search](nested-search.md)": ["nested", "problems"],
    "[Feature selection](feature-selection.md) and [scorers](scorers.md)": ["selection"],
    "[Labelling](labelling.md)": ["labelling"],
    "[BAAL](baal.md)": ["active", "gp"],
    "[Billiards](billiards.md)": ["billiards"],
    "[Sweeps](sweeps.md)": ["experiments"],
    "[Pictures](pictures.md)": ["plot"],
    "[Failures](architecture.md#failures)": ["status"],
}
RESULT_TYPES = {"NestedEstimate", "Query", "Run", "SearchResult", "Solution"}


def render_page() -> str:
    lines = [
        "# API reference",
        "",
        "The names that the guides use, with arguments or fields. `help(name)` says more.",
        "`python -m scripts.write_reference` writes this page.",
    ]
    for guides, packages in SECTIONS.items():
        lines += ["", f"## {guides}", ""]
        for package in packages:
            lines += render_package(package)
    return "\n".join(lines) + "\n"


def render_package(package: str) -> Iterator[str]:
    module = getattr(jaxmc, package)
    names = getattr(module, "__all__", [name for name in vars(module) if name in jaxmc.__all__])
    for name in sorted(names, key=lambda name: (name not in jaxmc.__all__, name.lower())):
        value = getattr(module, name)
        if name in jaxmc.__all__:
            yield from render_entry(f"jaxmc.{name}", value)
        elif is_in_guides(name) or name in RESULT_TYPES:
            yield from render_entry(f"{package}.{name}", value)


@functools.cache
def read_guide_identifiers() -> set[str]:
    pages = set(PAGE.parent.glob("*.md")) - {PAGE, PAGE.with_name("architecture.md")}
    text = "\n".join(page.read_text("utf-8") for page in pages)
    code = re.findall(r"```.*?```|`[^`\n]+`", text, re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def is_in_guides(name: str) -> bool:
    """Whether a guide shows `name` as code. Other names are internal."""
    return name in read_guide_identifiers()


def render_entry(name: str, value: Any) -> Iterator[str]:
    yield f"- `{name}{format_signature(value)}`: {get_summary(value)}"
    for member_name, member in sorted(vars(value).items()) if inspect.isclass(value) else ():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        function = getattr(function, "fn", function)  # scikit-learn's `available_if`
        is_own = str(getattr(function, "__module__", "")).startswith("jaxmc")
        if (
            is_own
            and inspect.isroutine(function)
            and function.__doc__
            and is_in_guides(member_name)
        ):
            signature = "" if isinstance(member, property) else format_signature(function)
            yield f"  - `{member_name}{signature}`: {get_summary(function)}"


def format_signature(value: Any) -> str:
    if value is jaxmc.Status or getattr(value, "_is_protocol", False):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=abbreviate_default(parameter.default))
        for name, parameter in inspect.signature(value).parameters.items()
        if name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def abbreviate_default(default: Any) -> Any:
    is_plain = isinstance(default, int | float | str | tuple | type | None)
    return default if is_plain and not hasattr(default, "_fields") else ...


def get_summary(value: Any) -> str:
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
