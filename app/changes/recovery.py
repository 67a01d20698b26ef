"""Reverts a change that a crash or a power cut interrupted."""

from app.changes import journal
from app.core.machine import Layout


def recover(layout: Layout) -> bool:
    """Whether there was one. Writes nothing if there was not."""
    return journal.recover(layout.root)
