"""Column types: the parameters for reading a column. Models store them as JSON under these tags and field
names.
"""

from typing import Annotated, Any, Literal

import msgspec

from ncore.core.errors import InputError
from ncore.core.limits import MAX_FEATURES

Names = Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_FEATURES)]


class _Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for field in msgspec.structs.astuple(self):
            if isinstance(field, tuple) and len(set(field)) < len(field):
                raise ValueError("a value is listed twice")


class Number(_Record, tag="number", frozen=True):
    decimal: Literal[".", ",", ""] = ""  # "" if no value showed it
    table_marks: Literal["", ".", ",", ",."] = ""  # the decimal marks that the whole table showed
    units: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=200)] = ("",)  # one per feature


class Money(Number, tag="money", frozen=True):
    """Amounts whose currency, one of the `units`, is named in another column."""

    currency_column: str = ""


class Date(_Record, tag="date", frozen=True):
    day_first: bool | None = None
    years_ahead: Annotated[int, msgspec.Meta(ge=0, le=99)] = 0  # how far a two-digit year may lie ahead


class Duration(_Record, tag="duration", frozen=True):
    pass


class Vector(_Record, tag="vector", frozen=True):
    length: Annotated[int, msgspec.Meta(ge=1, le=MAX_FEATURES)]


class Boolean(_Record, tag="yes/no", frozen=True):
    blanks: bool = False
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None  # fraction of yes; imputes a blank


class Category(_Record, tag="category", frozen=True):
    values: Names
    rare: bool = False  # whether all other values share a feature
    blanks: bool = False


class Tags(_Record, tag="tags", frozen=True):
    separator: Literal["|", ";", ",", "、", "/", " "]
    tags: Names


class Words(_Record, tag="text", frozen=True):
    words: Names


class Excluded(_Record, tag="left out", frozen=True):
    reason: str
    repeats: bool = False  # an identifier that several rows share


ColumnType = Number | Money | Date | Duration | Vector | Boolean | Category | Tags | Words | Excluded


def to_json_value(value: object) -> Any:
    """Convert column types, or dataclasses that contain them, to JSON-compatible values."""
    return msgspec.json.decode(msgspec.json.encode(value))


def validate_json_value[T](value: object, expected: type[T] | Any) -> T:
    """Convert JSON values from a model file to the `expected` type. Raise InputError if they do
    not match it.
    """
    try:
        return msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        raise InputError(f"The model's record of how to read its files is damaged: {error}.") from error
