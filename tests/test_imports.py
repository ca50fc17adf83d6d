"""Imports go one way, as the table in docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

import jaxmc

PACKAGE = Path(__file__).parent.parent / "jaxmc"
SHARED = {
    "_validation",
    "_math",
    "_encoding",
    "_pytree",
    "_tracing",
    "_digest",
    "driver",
    "_serialization",
    "status",
}
MAY_IMPORT = {
    "nested": set(),
    "billiards": set(),
    "experiments": set(),
    "problems": {"nested"},
    "selection": {"nested"},
    "active": {"billiards"},
    "gp": {"active", "billiards"},
    "labelling": {"active", "gp"},
}
PACKAGE_BY_NAME = {name: getattr(jaxmc, name).__module__.split(".")[1] for name in jaxmc.__all__}
FRONT_ENDS = {"plot", "cli"}
SUBPACKAGES = sorted({file.relative_to(PACKAGE).parts[0] for file in PACKAGE.rglob("*.py")})
SUBPACKAGES = [package for package in SUBPACKAGES if not package.startswith("__")]


def list_imports(package):
    """Yield the imports from the rest of jaxmc, each as the components of its dotted name."""
    for file in (
        [PACKAGE / package] if package.endswith(".py") else (PACKAGE / package).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *path in ((module + alias.name).split(".") for alias in node.names):
                    if top == "jaxmc" and path and path[0] != package:
                        yield path
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "jaxmc":
                owner = PACKAGE_BY_NAME.get(node.attr, node.attr)
                if owner not in (package, "__version__"):
                    yield [owner]


@pytest.mark.parametrize(
    "package", [package for package in SUBPACKAGES if package not in FRONT_ENDS]
)
def test_package_imports_only_lower_layers(package):
    allowed = set() if package.endswith(".py") else MAY_IMPORT[package]
    assert {path[0] for path in list_imports(package)} <= SHARED | allowed


@pytest.mark.parametrize("package", sorted(FRONT_ENDS))
def test_front_ends_import_only_public_names_and_limits(package):
    for imported_package, *names in list_imports(package):
        is_inner = names and (PACKAGE / imported_package / f"{names[0]}.py").exists()
        assert not is_inner or names[-1].isupper(), [
            imported_package,
            *names,
        ]  # a limit may be quoted


def test_top_level_names_are_static_imports():
    """Type checkers then see their signatures, which a module `__getattr__` would hide."""
    statements = ast.parse((PACKAGE / "__init__.py").read_text("utf-8")).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    assert {alias.name for node in imports for alias in node.names} >= set(jaxmc.__all__)
    assert {node.module for node in imports} == set(jaxmc.__lazy_modules__)
