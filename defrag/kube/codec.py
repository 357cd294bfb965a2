"""Converts between JSON and our typed objects."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from defrag.kube.objects import Time
from defrag.kube.quantities import Quantity, quantity

T = TypeVar("T")

YEARS = range(1900, 9000)  # Durations and zones can be added to these without leaving the calendar.


def decode(data: bytes | str | msgspec.Raw, kind: type[T]) -> T:
    """Raises `msgspec.DecodeError`, which is a ValueError, for any input that is not such a value."""
    try:
        return _decode(data, kind)
    except (RecursionError, UnicodeError) as error:
        raise msgspec.DecodeError(str(error)) from error


def _decode(data: bytes | str | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind, dec_hook=_from_json)
    except msgspec.ValidationError:
        # To Kubernetes a null is the same as an absent field. They are rare, so look only now.
        return convert(_without_nulls(msgspec.json.decode(data)), kind)


def convert(plain: object, kind: type[T]) -> T:
    return msgspec.convert(plain, kind, dec_hook=_from_json)


def to_plain(value: object) -> Any:
    return msgspec.json.decode(encode(value))


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_to_json)


def _from_json(kind: type[Any], value: Any) -> Any:
    if kind is Quantity and type(value) in (str, int, float):
        return quantity(value)
    if kind is Time and isinstance(value, str):
        return _time(value)
    raise TypeError(f"Expected a {kind.__name__.lower()}, got {value!r}")


@lru_cache(maxsize=4096)
def _time(text: str) -> Time:
    time = Time.fromisoformat(text)
    if time.year not in YEARS:
        raise ValueError(f"year {time.year} is out of range")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _to_json(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, Quantity):
        return str(value)
    raise NotImplementedError(type(value))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    return value
