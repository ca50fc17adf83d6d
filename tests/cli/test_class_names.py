import pytest

from jaxmc.cli.class_names import ClassNames, parse_classes
from jaxmc.cli.messages import CommandError

PLACEHOLDERS = "skip", "SKIP", "?", "???", "n/a", "NA", "-", "#N/A", "#VALUE!", "#DIV/0!", "Err:502"


@pytest.mark.parametrize("text", PLACEHOLDERS)
def test_placeholder_is_class_only_if_declared(text):
    with pytest.raises(CommandError, match="placeholder"):
        ClassNames(["good"], is_declared=False).resolve_label(text)
    assert ClassNames(parse_classes(f"good,{text}"), is_declared=True).resolve_label(text) == text


@pytest.mark.parametrize("text", ["none", "unknown", "0", "-1", "#1", "+", "no"])
def test_ordinary_label_is_not_placeholder(text):
    assert ClassNames([], is_declared=False).resolve_label(text) == text


@pytest.mark.parametrize("listing", ["good", "good,Good,bad", "1,1.0"])
def test_classes_must_differ(listing):
    with pytest.raises(CommandError, match="--classes"):
        parse_classes(listing)


def test_control_characters_and_excess_classes_are_rejected():
    with pytest.raises(CommandError, match="plain text"):
        ClassNames([], is_declared=False).resolve_label("\x1b[A")
    with pytest.raises(CommandError, match="at most 100"):
        ClassNames([*map(str, range(100))], is_declared=False).resolve_label("more")


@pytest.mark.parametrize("text", ["(skip)", "Skip.", "#NV", "#¡VALOR!", "good?", "don't know"])
def test_placeholder_variant_is_not_a_class(text):
    assert ClassNames(["good", "bad"], is_declared=False).is_placeholder(text)


@pytest.mark.parametrize(("classes", "text"), [(["+"], "-"), (["EU", "NA"], "NA")])
def test_possible_class_is_accepted_beside_stored_labels(classes, text):
    assert ClassNames(classes, is_declared=False).resolve_label(text) == text


def test_final_period_does_not_add_a_class():
    assert ClassNames(["good", "bad"], is_declared=False).resolve_label("Good.") == "good"
