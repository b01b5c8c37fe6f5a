"""SQL that finds a text in a column, literally and in any letter case.

Neither database folds case beyond ASCII by itself, whatever its locale. So a pattern spells out
the forms of each letter, as in `[mM][üÜ]`.
"""

from typing import Any

from sqlalchemy import ColumnElement, Grouping, Text, func, literal, type_coerce

from litequeue.store.engine.sql import Either, p, to_json


def contains(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Its statement takes the values of `patterns(name, text)`."""
    like, glob, regex = (getattr(p, f"{name}_{kind}") for kind in ("like", "glob", "regex"))
    # LIKE is several times quicker, and lets little through that GLOB then refuses.
    on_sqlite = column.like(like, escape="^") & column.op("GLOB", is_comparison=True)(glob)
    return Either(Grouping(on_sqlite), Grouping(column.op("~")(regex)))


def patterns(name: str, text: str) -> dict[str, str]:
    like, glob, regex = "%", "*", ""
    for character in text:
        if len(forms := _forms(character)) > 1:
            like += character if forms.isascii() else "_"
            glob, regex = f"{glob}[{forms}]", f"{regex}[{forms}]"
        else:
            like += f"^{character}" if character in "%_^" else character
            glob += f"[{character}]" if character in "*?[" else character
            regex += f"\\{character}" if character in r"\^$.|?*+()[]{}" else character
    return {f"{name}_like": f"{like}%", f"{name}_glob": f"{glob}*", f"{name}_regex": regex}


def _forms(character: str) -> str:
    # The first of `lower` is the i of a Turkish İ. Only ς ends a Greek word, and σ never does.  # noqa: RUF003
    forms = {character, character.lower()[0], character.upper(), character.upper().lower()}
    forms |= {"ς"} if "Σ" in forms else set()
    return "".join(sorted(each for each in forms if len(each) == 1))


def starts_with(column: ColumnElement[Any], start: str) -> ColumnElement[bool]:
    return func.substr(column, 1, len(start)) == start


def before(column: ColumnElement[Any], mark: str, first: int = 1) -> ColumnElement[str]:
    """The text from the character number `first` up to a mark, which must be there."""
    on_sqlite = func.substr(column, first, func.instr(column, mark) - first)
    on_postgres = func.substr(func.split_part(column, mark, 1), literal(first))
    return type_coerce(Either(on_sqlite, on_postgres), Text)


def as_in_json(text: str) -> str:
    """A text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


# A stored error is `{"type":"...","message":"...","traceback":...`, and a quote inside a string is
# escaped. Cutting it up as text skips the traceback, and cannot fail on a damaged value.
_START, _AFTER_TYPE, _AFTER_MESSAGE = '{"type":"', '","message":"', '","traceback":'


def error_type(error: ColumnElement[Any]) -> ColumnElement[str]:
    """Still escaped as in JSON."""
    return before(error, _AFTER_TYPE, len(_START) + 1)


def error_headline(error: ColumnElement[Any]) -> ColumnElement[str]:
    """`type: message`, still escaped as in JSON."""
    return func.replace(before(error, _AFTER_MESSAGE, len(_START) + 1), _AFTER_TYPE, ": ")
