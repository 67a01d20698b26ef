"""The app's values as JSON data, and back."""

import base64
import dataclasses
import math
from collections.abc import Mapping, Set
from datetime import date, datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints


def to_json_data(value: object) -> Any:
    """Converts a value to what `json.dumps` takes.

    Dataclasses become objects, sets sorted lists, bytes Base64, and numbers that JSON cannot hold null.
    """
    match value:
        case Enum():
            return value.value
        case None | str() | int():
            return value
        case bytes():
            return base64.b64encode(value).decode()
        case float():
            return value if math.isfinite(value) else None
        case date():
            return value.isoformat()
        case Mapping():
            return {str(key): to_json_data(item) for key, item in value.items()}
        case Set():
            return sorted(to_json_data(item) for item in value)
        case list() | tuple():
            return [to_json_data(item) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return {field.name: to_json_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
        case _:
            return str(value)


def from_json_data(kind: Any, data: Any) -> Any:
    """Rebuilds a value of the annotated type `kind`. Raises ValueError or TypeError if the data does not fit."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if data is None and NoneType in inner else from_json_data(inner[0], data)
    if origin in (tuple, frozenset):
        items = _expect(list, data)
        kinds = [inner[0]] * len(items) if origin is frozenset or inner[-1] is ... else inner
        return origin(from_json_data(*pair) for pair in zip(kinds, items, strict=True))
    if origin is Mapping:
        return {key: from_json_data(inner[1], item) for key, item in _expect(dict, data).items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        return kind(
            **{key: from_json_data(hints[key], item) for key, item in _expect(dict, data).items() if key in hints}
        )
    if kind is bytes:
        return base64.b64decode(_expect(str, data))
    if kind is Any:
        return data
    if kind is datetime:
        return datetime.fromisoformat(data)
    if kind in (str, int, bool, float):
        return _expect(int | float if kind is float else kind, data)
    return data if origin else kind(data)


def _expect(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"expected {kind}, found {data!r}")
    return data
