"""How a running job reports progress and hears of Cancel."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from app.core.errors import Cancelled


@dataclass(frozen=True)
class Stage:
    """A new phase of the job has begun."""

    title: str


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int | None
    unit: Literal["bytes", "items"] = "items"


@dataclass(frozen=True)
class Notice:
    text: str
    level: Literal["info", "warning"] = "info"


Event = Stage | Progress | Notice


@dataclass(frozen=True)
class Monitor:
    """Lets long work report its progress and hear of Cancel. `emit` may be called from any thread."""

    emit: Callable[[Event], None] = lambda event: None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled
