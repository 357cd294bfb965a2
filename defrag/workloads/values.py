"""Reads labels and annotations. No schema checks them, so they may hold anything."""

from typing import Annotated, TypeVar

import msgspec

from defrag.kube import codec

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


def parse_count(text: str) -> int | None:
    """Returns None unless the text is a whole number of at most nine digits."""
    return int(text) if text.isdecimal() and len(text) < 10 else None


def parse_json(text: str, kind: type[T]) -> T:
    """Raises ValueError, and nothing else, whatever is wrong with the text."""
    try:
        return codec.decode(text, kind)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
