"""Reverts a change that a crash or a power cut interrupted."""

from app.changes import journal
from app.core.machine import Layout


def recover(layout: Layout) -> bool:
    """Reverts an interrupted change, and says whether there was one. It writes nothing if there was not."""
    return journal.recover(layout.root)
