"""Translating a Polars filter into one that a scan can skip files by.

The result must keep every row that the filter keeps. So a part is translated only if both engines
give the same for it on every row, nulls included, and only a term of the outermost `&` is left out.

Polars names its operators only in its serialised form, which it may change. A form that is not
known here is simply not translated.
"""

import json
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import polars

from freshlake._native import Expr, col
from freshlake.errors import InputError

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtEq": operator.le,
    "Gt": operator.gt,
    "GtEq": operator.ge,
}
CONNECTIVES: dict[str, Callable[[Any, Any], Any]] = {
    "And": operator.and_,
    "LogicalAnd": operator.and_,
    "Or": operator.or_,
    "LogicalOr": operator.or_,
}
COMPARABLE_TYPES = (
    polars.Boolean,
    polars.Float32,
    polars.Float64,
    polars.Decimal,
    polars.String,
    polars.Binary,
    polars.Date,
    polars.Datetime,
)
TIMESTAMP = polars.Datetime("us", "UTC")


class Untranslatable(Exception):
    """A part of a filter that is left to Polars."""


def translate(predicate: polars.Expr, schema: polars.Schema) -> Expr | None:
    translated = []
    for term in _terms(predicate):
        try:
            translated.append(_condition(term, schema))
        except (Untranslatable, RecursionError, OverflowError, ValueError):
            continue
    return reduce(operator.and_, translated) if translated else None


def with_times_in_utc(predicate: polars.Expr, schema: polars.Schema) -> polars.Expr:
    """The same filter, with the instants that it compares a `timestamp` column to given in UTC.

    DuckDB gives them in its own time zone, and Polars refuses to compare across time zones.
    """
    if not any(schema[name] == TIMESTAMP for name in predicate.meta.root_names()):
        return predicate
    try:
        return _in_utc(predicate, schema)
    except RecursionError:
        return predicate


def _in_utc(expr: polars.Expr, schema: polars.Schema) -> polars.Expr:
    name, _ = _operator(expr)
    match expr.meta.pop()[::-1]:
        case [left, right] if name in ("And", "Or"):
            return CONNECTIVES[name](_in_utc(left, schema), _in_utc(right, schema))
        case [left, right] if name in COMPARISONS and _is_zoned_constant(right):
            if _operator(left)[0] == "Column" and schema[left.meta.output_name()] == TIMESTAMP:
                _check_unambiguous(right)
                instant = polars.select(right.dt.convert_time_zone("UTC")).to_series()
                constant = polars.lit(instant.to_physical().item()).cast(instant.dtype)
                return COMPARISONS[name](left, constant)
    return expr


def _check_unambiguous(time: polars.Expr) -> None:
    """DuckDB gives an instant as a local time, which a daylight-saving change may repeat."""
    value = polars.select(time).to_series()
    zone = getattr(value.dtype, "time_zone", None)
    local = value.dt.replace_time_zone(None)
    if local.dt.replace_time_zone(zone, ambiguous="null").null_count() > value.null_count():
        raise InputError(
            f"{local.item()} comes twice in {zone}, and the filter does not say which is meant; "
            "in DuckDB, run SET TimeZone = 'UTC' first"
        )


def _is_zoned_constant(expr: polars.Expr) -> bool:
    """Whether it is one instant, in a time zone other than UTC."""
    try:
        dtype = _constant(expr).dtype
    except Untranslatable:
        return False
    return isinstance(dtype, polars.Datetime) and dtype.time_zone not in (None, "UTC")


def _terms(predicate: polars.Expr) -> Iterator[polars.Expr]:
    pending = [predicate]
    while pending:
        expr = pending.pop()
        if CONNECTIVES.get(_operator(expr)[0]) is operator.and_:
            pending.extend(expr.meta.pop())
        else:
            yield expr


def _operator(expr: polars.Expr) -> tuple[str, Any]:
    """The name of the outermost operator, and its options."""
    try:
        node = json.loads(expr.meta.serialize(format="json"))
    except (polars.exceptions.PolarsError, RecursionError):
        return "", None

    match node:
        case {"BinaryExpr": {"op": str(name)}} | {"Function": {"function": {"Boolean": str(name)}}}:
            return name, None
        case {"Function": {"function": {"Boolean": dict(function)}}}:
            return next(iter(function.items()))
        case {"Column": _}:
            return "Column", None
        case {"Literal": _} | {"Cast": {"expr": {"Literal": _}}}:
            return "Literal", None
    return "", None


def _condition(expr: polars.Expr, schema: polars.Schema) -> Expr:
    name, options = _operator(expr)
    match name, options, expr.meta.pop()[::-1]:
        case "Column", _, _ if schema[expr.meta.output_name()] == polars.Boolean:
            return col(expr.meta.output_name())
        case "Not", _, [operand]:
            return ~_condition(operand, schema)
        case "IsNull", _, [operand]:
            return col(_column(operand, schema)).is_null()
        case "IsNotNull", _, [operand]:
            return col(_column(operand, schema)).is_not_null()
        case "IsIn", {"nulls_equal": False}, [operand, values]:
            return _is_in(_column(operand, schema), values, schema)
        case "IsBetween", {"closed": closed}, [operand, low, high]:
            above = _compare("GtEq" if closed in ("Both", "Left") else "Gt", operand, low, schema)
            below = _compare("LtEq" if closed in ("Both", "Right") else "Lt", operand, high, schema)
            return above & below
        case _, _, [left, right] if name in CONNECTIVES:
            return CONNECTIVES[name](_condition(left, schema), _condition(right, schema))
        case _, _, [left, right] if name in COMPARISONS:
            return _compare(name, left, right, schema)
    raise Untranslatable


def _compare(name: str, left: polars.Expr, right: polars.Expr, schema: polars.Schema) -> Expr:
    if _operator(left)[0] == "Literal":
        column = _column(right, schema)
        return COMPARISONS[name](_value(left, schema[column]), col(column))
    column = _column(left, schema)
    return COMPARISONS[name](col(column), _value(right, schema[column]))


def _is_in(column: str, expr: polars.Expr, schema: polars.Schema) -> Expr:
    lists = _constant(expr)
    if not isinstance(lists.dtype, polars.List):
        raise Untranslatable

    # Polars passes over a null in the list, where SQL would give null for every other value.
    values = _in_type_of(lists[0].drop_nulls(), schema[column])
    if not values:
        raise Untranslatable
    return col(column).is_in(values)


def _column(expr: polars.Expr, schema: polars.Schema) -> str:
    if _operator(expr)[0] != "Column":
        raise Untranslatable
    name = expr.meta.output_name()
    if not (schema[name].is_integer() or isinstance(schema[name], COMPARABLE_TYPES)):
        raise Untranslatable
    return name


def _value(expr: polars.Expr, column_type: polars.DataType) -> Any:
    return _in_type_of(_constant(expr), column_type)[0]


def _constant(expr: polars.Expr) -> polars.Series:
    if _operator(expr)[0] != "Literal":
        raise Untranslatable
    values = polars.select(expr).to_series()
    if len(values) != 1 or values.has_nulls():
        raise Untranslatable
    return values


def _in_type_of(values: polars.Series, column_type: polars.DataType) -> list[Any]:
    """Across types, Polars casts one side by rules of its own."""
    given = values.dtype
    if isinstance(given, polars.Decimal) and isinstance(column_type, polars.Decimal):
        is_alike = values.cast(column_type, strict=False).to_list() == values.to_list()
    else:
        is_alike = given == column_type or (given.is_integer() and column_type.is_integer())
    if not is_alike:
        raise Untranslatable
    return values.to_list()
