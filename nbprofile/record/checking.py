"""Checks data from a file or another machine against its declared type."""

import types
from functools import cache
from typing import (
    Any,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec

from ..worker.shared.measurements import Limits
from .schema import Record


@cache
def _for_msgspec(declared: Any) -> Any:
    """The same type with msgspec's constraints in place of `Limits`."""
    origin, arguments = get_origin(declared), get_args(declared)
    if isinstance(declared, Limits):
        return msgspec.Meta(**declared._asdict())
    if is_typeddict(declared):
        keys = {key: _for_msgspec(value) for key, value in get_type_hints(declared, include_extras=True).items()}
        keys.update({key: NotRequired[keys[key]] for key in declared.__optional_keys__})
        return TypedDict(declared.__name__, keys)  # type: ignore[operator]
    if origin is NotRequired:
        return _for_msgspec(arguments[0])
    if origin in (None, Literal):
        return declared
    generic: Any = Union if origin is types.UnionType else origin
    return generic[tuple(map(_for_msgspec, arguments))]


def check(data: Any, declared: Any) -> None:
    """Raises ValueError unless the data has this type. Keys that it does not declare are ignored."""
    try:
        msgspec.convert(data, _for_msgspec(declared))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def validate(record: Any) -> None:
    """Raises ValueError unless this is a sound record."""
    check(record, Record)
    if any(len(kernel["rounds_ms"]) != len(record["rounds"]) for kernel in record["kernels"]):
        raise ValueError("a kernel lacks a round")
