"""The class that a typed label means, and the placeholders that mean no class."""

import re

from jaxmc.cli.cells import is_missing, is_no_answer, is_skip, normalize_text, parse_quantity
from jaxmc.cli.messages import CommandError, escape_controls, quote_value, suggest_choice
from jaxmc.gp.family import MAX_CLASSES

_MAX_LABEL_LENGTH = 200
# These usually mean "no answer", but can be classes, as in +/- or EU/NA.
_POSSIBLE_CLASS = re.compile(
    r"[-._\u2013\u2014\u2026]+|na|n\.a|nan|null|tbd|todo|unsure|not sure|don.?t know|idk|[^#?]+\?+"
)


class ClassNames:
    """The known classes. A label still matches its class after a spreadsheet has retyped it."""

    def __init__(self, classes: list[str], is_declared: bool) -> None:
        self.classes, self.is_declared = classes, is_declared
        self._by_key = {compute_class_key(label): label for label in classes}

    def __contains__(self, text: str) -> bool:
        is_known = compute_class_key(text) in self._by_key
        # Format 1 stored every placeholder as a label.
        return is_known and (
            self.is_declared or is_possible_class(text) or not _is_placeholder(text)
        )

    def is_placeholder(self, text: str) -> bool:
        is_sign = text == "-" and "+" in self
        return _is_placeholder(text) and not (is_sign or text in self)

    def resolve_label(self, text: str) -> str:
        """Return the class that `text` means. Unless classes are declared, a new one is added."""
        if self.is_placeholder(text):
            raise CommandError(
                f"{quote_value(text)} is a placeholder, not a class. Skip the row, or list it in "
                "--classes."
            )
        label = normalize_text(text)
        if label in self:
            return self._by_key[compute_class_key(label)]
        if self.is_declared:
            suggestion = suggest_choice(label, self.classes)
            raise CommandError(f"{quote_value(label)} is not a class. {suggestion}")
        _check_new_class(label, len(self.classes))
        self.classes.append(label)
        self._by_key[compute_class_key(label)] = label
        return label


def parse_classes(listing: str) -> list[str]:
    """Parse the comma-separated value of --classes. An empty list accepts any label."""
    classes = [normalize_text(text) for text in listing.split(",") if text.strip()]
    if len(classes) == 1 or len(set(map(compute_class_key, classes))) < len(classes):
        raise CommandError("--classes needs two or more different labels, as in good,faulty.")
    for class_count, label in enumerate(classes):
        _check_new_class(label, class_count)
    return classes


def compute_class_key(text: str) -> object:
    """Return equal values for "True", "TRUE" and "true.", and for "01", "1" and "1,00"."""
    label = normalize_text(text)
    number = parse_quantity(label, ".") or parse_quantity(label, ",")
    if number and abs(number[0]) < 2**53:
        return number
    return label.casefold().removesuffix(".") or label


def is_possible_class(placeholder: str) -> bool:
    text = normalize_text(placeholder).casefold()
    return _POSSIBLE_CLASS.fullmatch(text) is not None and not is_skip(text)


def _is_placeholder(text: str) -> bool:
    return is_missing(text) or is_no_answer(text) or is_possible_class(text)


def _check_new_class(label: str, class_count: int) -> None:
    if escape_controls(label) != label or len(label) > _MAX_LABEL_LENGTH:
        raise CommandError(f"A label is plain text of up to {_MAX_LABEL_LENGTH} characters.")
    if class_count >= MAX_CLASSES:
        raise CommandError(f"There can be at most {MAX_CLASSES} classes.")
