"""The app's values as plain JSON data."""

import dataclasses
import math
from collections.abc import Mapping, Set
from datetime import date
from enum import Enum
from typing import Any


def to_plain(value: object) -> Any:
    """Dataclasses become objects, sets sorted lists, and numbers that JSON cannot hold null."""
    match value:
        case Enum():
            return value.value
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case date():
            return value.isoformat()
        case Mapping():
            return {str(key): to_plain(item) for key, item in value.items()}
        case Set():
            return sorted(to_plain(item) for item in value)
        case list() | tuple():
            return [to_plain(item) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        case _:
            return str(value)
